import numpy as np
import pytest

from jaxcount import Counter
from tests.support.counting import load_sample_image


@pytest.fixture(scope="package")
def counter(tiny_model_directory):
    return Counter.load(tiny_model_directory)


@pytest.fixture(scope="package")
def pixels():
    return np.asarray(load_sample_image())
