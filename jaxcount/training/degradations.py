"""Photometric augmentation that imitates poor cameras: blur, snow, low light, sensor noise and compression."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8

from jaxcount.config.schema import AugmentationConfig

_BLUR_SIGMA_RANGE = (0.4, 1.8)
_SNOWFLAKES_PER_PIXEL_RANGE = (3e-4, 6e-3)
_DARK_GAIN_RANGE = (0.15, 0.65)
# In grey levels.
_NOISE_SIGMA_RANGE = (1.0, 12.0)
_JPEG_QUALITY_RANGE = (15, 70)
# The fraction of dark frames that also have sensor noise.
_DARK_NOISE_FRACTION = 0.8
# The fraction of paired frames whose degradation differs from the rest of their group's, as at dusk.
_INDEPENDENT_FRACTION = 0.1

type Pixels = UInt8[np.ndarray, "height width 3"]


class Degradation(NamedTuple):
    """The parameters for one frame. The defaults leave it unchanged."""

    blur_sigma: float = 0
    snowflakes_per_pixel: float = 0
    gain: float = 1
    noise_sigma: float = 0
    jpeg_quality: float = 0
    seed: float = 0


def sample_degradations(
    rng: np.random.Generator, config: AugmentationConfig, is_paired: np.ndarray, frame_count: int
) -> np.ndarray:
    """Sample a `Degradation` for each frame of a batch.

    Args:
        rng: The batch's random generator.
        config: The probability of each degradation.
        is_paired: For each group, whether its frames usually share their parameters.
        frame_count: The number of frames per group.

    Returns:
        The fields of `Degradation`, as an array of shape (groups, frames, fields).
    """
    shape = (len(is_paired), frame_count)
    uniform_samples = rng.random((2, 5, *shape))
    is_shared = is_paired[:, None] & (rng.random(shape) >= _INDEPENDENT_FRACTION)
    selectors, strengths = np.where(is_shared, uniform_samples[..., :1], uniform_samples)

    def sample_parameter(index: int, probability: np.ndarray | float, bounds: tuple[float, float]) -> np.ndarray:
        return (selectors[index] < probability) * np.interp(strengths[index], (0, 1), bounds)

    dark_gain = sample_parameter(0, config.dark, _DARK_GAIN_RANGE)
    is_dark = dark_gain > 0
    parameters = [
        sample_parameter(1, config.blur, _BLUR_SIGMA_RANGE),
        sample_parameter(2, config.snow, _SNOWFLAKES_PER_PIXEL_RANGE),
        np.where(is_dark, dark_gain, 1),
        sample_parameter(3, np.where(is_dark, _DARK_NOISE_FRACTION, config.noise), _NOISE_SIGMA_RANGE),
        sample_parameter(4, config.compression, _JPEG_QUALITY_RANGE),
        rng.integers(2**32, size=shape),
    ]
    return np.stack(parameters, axis=-1)


def apply_degradation(pixels: Pixels, degradation: Degradation) -> None:
    """Degrade `pixels` in place, in the order of a camera's signal path."""
    if degradation.blur_sigma:
        cv2.GaussianBlur(pixels, (0, 0), degradation.blur_sigma, pixels)
    if degradation.snowflakes_per_pixel:
        _add_snow(pixels, degradation)
    if degradation.gain != 1:
        cv2.convertScaleAbs(pixels, pixels, degradation.gain)
    if degradation.noise_sigma:
        _add_sensor_noise(pixels, degradation)
    if degradation.jpeg_quality:
        options = [cv2.IMWRITE_JPEG_QUALITY, round(degradation.jpeg_quality)]
        _, encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)
        pixels[:] = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def _add_snow(pixels: Pixels, degradation: Degradation) -> None:
    rng = np.random.default_rng([int(degradation.seed), 0])
    height, width = pixels.shape[:2]
    flake_count = rng.poisson(degradation.snowflakes_per_pixel * height * width)
    sigma_x = rng.uniform(0.6, 1.6)
    sigma_y = sigma_x * rng.uniform(1, 3)
    impulses = np.zeros((height, width), np.float32)
    impulses.flat[rng.integers(impulses.size, size=flake_count)] = rng.uniform(0.3, 1.5, flake_count)
    flakes = cv2.GaussianBlur(impulses, (0, 0), sigma_x, sigmaY=sigma_y)
    opacity = np.minimum(flakes * 2 * np.pi * sigma_x * sigma_y, 1)
    cv2.blendLinear(pixels, np.full_like(pixels, 255), 1 - opacity, opacity, pixels)


def _add_sensor_noise(pixels: Pixels, degradation: Degradation) -> None:
    """Add Gaussian noise: monochrome or per channel, and per pixel or with a grain of up to two pixels."""
    rng = np.random.default_rng([int(degradation.seed), 1])
    height, width = pixels.shape[:2]
    grain = max(1, rng.uniform(0, 2))
    channel_count = 1 + 2 * rng.integers(2)
    noise = rng.standard_normal((round(height / grain), round(width / grain), channel_count), np.float32)
    noise = cv2.resize(noise, (width, height))
    if channel_count == 1:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    cv2.addWeighted(pixels, 1, noise, degradation.noise_sigma, 0, pixels, cv2.CV_8U)
