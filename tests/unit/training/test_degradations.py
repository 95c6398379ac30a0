import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from jaxcount.config.schema import AugmentationConfig
from jaxcount.training.degradations import Degradation, apply_degradation, sample_degradations
from tests.support.helpers import make_random_image


def degrade_image(pixels, **parameters):
    result = pixels.copy()
    apply_degradation(result, Degradation(**parameters))
    return result


def test_degradations_occur_with_their_configured_probabilities():
    config = AugmentationConfig(dark=0.2, blur=0.3, snow=0.05, compression=0.5)
    parameters = sample_degradations(np.random.default_rng(0), config, np.zeros(5000, bool), 2)
    degradations = Degradation(*parameters.reshape(-1, len(Degradation._fields)).T)
    assert np.mean(degradations.gain < 1) == pytest.approx(0.2, abs=0.02)
    assert np.mean(degradations.blur_sigma > 0) == pytest.approx(0.3, abs=0.02)
    assert np.mean(degradations.snowflakes_per_pixel > 0) == pytest.approx(0.05, abs=0.02)
    assert np.mean(degradations.jpeg_quality > 0) == pytest.approx(0.5, abs=0.02)
    assert degradations.noise_sigma[degradations.gain == 1].max() == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_dark_frame_has_the_given_gain_and_noise(seed):
    result = degrade_image(np.full((96, 96, 3), 200, np.uint8), gain=0.25, noise_sigma=8, seed=seed)
    assert result.mean() == pytest.approx(50, abs=0.5)
    # Noise with a coarser grain is interpolated, which lowers its deviation by up to 40%.
    assert 0.6 * 8 < result.std() < 1.05 * 8


def test_blur_matches_scipy():
    pixels = make_random_image((48, 64))
    expected = gaussian_filter(pixels.astype(float), (1.5, 1.5, 0), mode="mirror")
    np.testing.assert_allclose(degrade_image(pixels, blur_sigma=1.5), expected, atol=2)


def test_compression_matches_pillow(tmp_path):
    pixels = make_random_image((48, 64))
    Image.fromarray(pixels).save(tmp_path / "a.jpg", quality=20)
    np.testing.assert_allclose(degrade_image(pixels, jpeg_quality=20), Image.open(tmp_path / "a.jpg"), atol=2)


def test_snow_brightens_part_of_the_frame():
    result = degrade_image(np.full((96, 96, 3), 50, np.uint8), snowflakes_per_pixel=2e-3)
    assert result.min() == 50
    assert 0.005 < np.mean(result > 120) < 0.2
