import numpy as np
import pytest

from jaxcount.ops.cpu.toom_cook import compute_transforms


@pytest.mark.parametrize(("tile_size", "kernel_size"), [(2, 3), (4, 3), (4, 5), (4, 7)])
def test_transforms_compute_a_correlation(tile_size, kernel_size):
    rng = np.random.default_rng(0)
    data = rng.normal(size=tile_size + kernel_size - 1)
    kernel = rng.normal(size=kernel_size)

    transforms = compute_transforms(tile_size, kernel_size)
    actual = transforms.output @ ((transforms.kernel @ kernel) * (transforms.input @ data))

    np.testing.assert_allclose(actual, np.correlate(data, kernel), atol=1e-8)
