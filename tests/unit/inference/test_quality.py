import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.robustness import darken_image
from jaxcount.inference.quality import compute_image_statistics, find_head_flags, find_image_flags
from jaxcount.inference.scale_selection import HeadStatistics

GRADIENT = np.broadcast_to(np.linspace(20, 230, 128).astype(np.uint8)[None, :, None], (96, 128, 3))


@given(st.floats(2, 12), st.integers(0, 99))
def test_noise_estimate_is_the_standard_deviation_of_the_added_noise(sigma, seed):
    noise = np.random.default_rng(seed).normal(0, sigma, (96, 128, 1))
    pixels = np.clip(np.rint(GRADIENT + noise), 0, 255).astype(np.uint8)
    assert compute_image_statistics(pixels).noise == pytest.approx(sigma, rel=0.15)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (GRADIENT, []),
        (darken_image(GRADIENT, 0.6, 2), []),
        (darken_image(GRADIENT, 0.1, 0), ["too_dark"]),
        (darken_image(GRADIENT, 1, 50), ["too_noisy"]),
        (np.full((96, 128, 3), 128, np.uint8), ["blank"]),
        (np.zeros((1, 1, 3), np.uint8), ["blank", "too_dark"]),
    ],
)
def test_each_condition_has_its_flag(image, expected):
    assert find_image_flags(compute_image_statistics(image)) == expected


def test_only_the_roi_is_assessed():
    pixels = np.concatenate([GRADIENT, GRADIENT // 10], axis=1)
    is_right_half = np.tile(np.arange(32) >= 16, (12, 1))
    assert find_image_flags(compute_image_statistics(pixels, 1.0 * ~is_right_half)) == []
    assert find_image_flags(compute_image_statistics(pixels, 1.0 * is_right_half)) == ["too_dark"]


@pytest.mark.parametrize(
    ("count", "size", "scale", "expected"),
    [(50, 3, 1, ["heads_too_small"]), (50, 6, 2, ["heads_too_small"]), (50, 12, 0.2, []), (0.01, 3, 1, [])],
)
def test_head_sizes_are_assessed_before_upsampling(count, size, scale, expected):
    assert find_head_flags(HeadStatistics(count, size, size), scale) == expected
