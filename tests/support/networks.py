"""Small networks, and counters with random weights."""

from functools import cache

import pytest

from jaxcount import Counter
from jaxcount.config.schema import NetworkConfig
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.serialization import Model
from tests.support.helpers import make_random_params

NARROW_CONFIGS = [
    NetworkConfig("light", width=0.125),
    NetworkConfig("csrnet", width=0.0625),
    NetworkConfig("mmcnn", width=0.25),
]
# These have enough channels for the CPU backend's Winograd convolutions.
WIDE_CONFIGS = [NetworkConfig("light"), NetworkConfig("csrnet", width=0.125), NetworkConfig("mmcnn", width=1.4)]


def parametrize_configs(configs):
    return pytest.mark.parametrize("config", configs, ids=lambda config: config.backbone)


@cache
def make_random_model(config):
    return Model(config, make_random_params(config))


def make_counter(model, precision="float32"):
    return Counter(DensityPredictor(model, precision))
