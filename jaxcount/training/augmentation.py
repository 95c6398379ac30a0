"""Samples the frames and the augmentation parameters of one batch.

Sampling reads no pixels, so every process samples the whole batch and then loads only its shard. The order of the
calls to the random generator determines every batch: changing it breaks the exact resumption of stored runs.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcount.config.schema import Config
from jaxcount.data.cameras import Camera, Frame
from jaxcount.data.images import compute_brightness
from jaxcount.geometry import Size
from jaxcount.models.preprocessing import LUMA
from jaxcount.training.degradations import sample_degradations
from jaxcount.training.mixture import build_mixture

_BRIGHTNESS_BIN_COUNT = 3
# Wider than [0, 255], so that clipping makes some blank frames pure black or pure white.
_BLANK_LEVEL_RANGE = (-30, 285)
_MID_GREY = 128
# Log factors at strength 1, of saturation, exposure, contrast, and the red, green and blue gains.
_MIN_LOG_COLOUR_FACTORS = (-3, -1, -0.7, -0.3, -0.3, -0.3)
_MAX_LOG_COLOUR_FACTORS = (1, 1, 0.7, 0.3, 0.3, 0.3)


class AugmentationParams(NamedTuple):
    """The random choices of one batch.

    Attributes:
        camera_indices: Each group's camera.
        frames: Each group's frames.
        is_paired: Whether the group's frames share one geometry and are each other's references.
        scaled_sizes: The (height, width) to which each frame is resized.
        crop_origins: The (row, column) of each crop's first cell in the resized frame.
        is_flipped: Whether the crop is mirrored horizontally.
        colour_transforms: Affine maps from (r, g, b, 1) to (r, g, b).
        is_blank: Whether the crop is replaced by a uniform image with count 0.
        angles: Rotations in radians.
        degradations: The fields of `Degradation`.
    """

    camera_indices: list[int]
    frames: list[list[Frame]]
    is_paired: Bool[np.ndarray, " groups"]
    scaled_sizes: Int[np.ndarray, "groups frames 2"]
    crop_origins: Int[np.ndarray, "groups frames 2"]
    is_flipped: Bool[np.ndarray, "groups frames"]
    colour_transforms: Float[np.ndarray, "groups frames 4 3"]
    is_blank: Bool[np.ndarray, "groups frames"]
    angles: Float[np.ndarray, "groups frames"]
    degradations: Float[np.ndarray, "groups frames fields"]


class AugmentationSampler:
    """Samples `AugmentationParams` as `config.sampling` and `config.augmentation` specify.

    Args:
        cameras: The training cameras.
        config: The run's config.
        grid_size: The (rows, columns) of a crop's density map.
        stride: The side of a cell in pixels.
    """

    def __init__(self, cameras: Sequence[Camera], config: Config, grid_size: Size, stride: int) -> None:
        self._cameras = cameras
        self._sampling = config.sampling
        self._augmentation = config.augmentation
        self._grid_size = np.array(grid_size)
        self._stride = stride
        self._mixture = build_mixture(cameras, config.sampling)
        self._get_balanced_probabilities = cache(_compute_balanced_probabilities)

    def sample_params(self, rng: np.random.Generator, group_count: int) -> AugmentationParams:
        """Return the parameters of `group_count` groups, drawn from `rng`."""
        probabilities = self._mixture.probabilities
        mixture_rows = rng.choice(len(probabilities), group_count, p=probabilities)
        camera_indices = self._mixture.camera_indices[mixture_rows].tolist()
        cameras = [self._cameras[index] for index in camera_indices]
        frames = [self._sample_frames(rng, camera) for camera in cameras]
        is_paired = (rng.random(group_count) >= self._sampling.alone) & [camera.fixed for camera in cameras]

        uniform_samples = self._sample_uniform(rng, is_paired, 5)
        scale_ranges = self._mixture.scale_ranges[mixture_rows]
        scaled_sizes = self._compute_scaled_sizes(frames, scale_ranges, uniform_samples[..., :2])
        crop_origins = self._compute_crop_origins(scaled_sizes, uniform_samples[..., 2:4])
        is_flipped = self._sampling.flip & (uniform_samples[..., 4] < 0.5)

        colour_transforms, is_blank = self._sample_colours(rng, group_count)

        uniform_samples = self._sample_uniform(rng, is_paired, 3)
        is_rotated = uniform_samples[..., 0] < self._augmentation.rotation
        angles = is_rotated * (2 * uniform_samples[..., 1] - 1) * np.radians(self._augmentation.max_degrees)
        is_grey = uniform_samples[..., 2] < self._augmentation.grey
        colour_transforms[is_grey] = colour_transforms[is_grey] @ np.outer(LUMA, np.ones(3))

        return AugmentationParams(
            camera_indices=camera_indices,
            frames=frames,
            is_paired=is_paired,
            scaled_sizes=scaled_sizes,
            crop_origins=crop_origins,
            is_flipped=is_flipped,
            colour_transforms=colour_transforms,
            is_blank=is_blank,
            angles=angles,
            degradations=sample_degradations(rng, self._augmentation, is_paired, self._sampling.frames),
        )

    def _sample_frames(self, rng: np.random.Generator, camera: Camera) -> list[Frame]:
        """Sample one group's frames, with replacement only if `camera` has too few."""
        probabilities = None
        if self._sampling.balance_lighting and camera.fixed:
            probabilities = self._get_balanced_probabilities(camera)
        needs_replacement = len(camera.frames) < self._sampling.frames
        indices = rng.choice(len(camera.frames), self._sampling.frames, replace=needs_replacement, p=probabilities)
        return [camera.frames[index] for index in indices]

    def _sample_uniform(self, rng: np.random.Generator, is_paired: np.ndarray, sample_count: int) -> np.ndarray:
        """Return samples of shape (groups, frames, sample_count), equal across the frames of a paired group."""
        samples = rng.random((len(is_paired), self._sampling.frames, sample_count))
        samples[is_paired] = samples[is_paired, :1]
        return samples

    def _compute_scaled_sizes(
        self, frames: list[list[Frame]], scale_ranges: np.ndarray, uniform_samples: np.ndarray
    ) -> np.ndarray:
        """Apply a log-uniform scale and an area-preserving stretch to each frame's size."""
        min_log_scales, max_log_scales = np.log(scale_ranges).T[..., None, None]
        log_scales = min_log_scales + (max_log_scales - min_log_scales) * uniform_samples[..., :1]
        log_stretches = self._sampling.stretch * (uniform_samples[..., 1:] - 0.5) * (1, -1)
        frame_sizes = [[frame.size for frame in group] for group in frames]
        scaled_sizes = np.rint(np.exp(log_scales + log_stretches) * frame_sizes)
        return np.maximum(scaled_sizes, 1).astype(int)

    def _compute_crop_origins(self, scaled_sizes: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
        frame_grid_sizes = np.ceil(scaled_sizes / self._stride)
        max_origins = np.maximum(frame_grid_sizes - self._grid_size, 0)
        # Sampling a wider range and clipping it includes the image's borders nearly as often as its centre.
        origins = np.rint(uniform_samples * (max_origins + self._grid_size / 2) - self._grid_size / 4)
        return origins.clip(0, max_origins).astype(int)

    def _sample_colours(self, rng: np.random.Generator, group_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `colour_transforms` and `is_blank`."""
        shape = (group_count, self._sampling.frames)
        # Colours also differ within a group, so that the network does not count a change of illumination as people.
        frame_jitter = _sample_colour_jitter(rng, self._sampling.colour / 2, shape)
        group_jitter = _sample_colour_jitter(rng, self._sampling.colour, (group_count, 1))
        transforms = (frame_jitter @ group_jitter)[..., :3]
        is_blank = rng.random(shape) < self._sampling.blank
        blank_levels = rng.uniform(*_BLANK_LEVEL_RANGE, (is_blank.sum(), 1, 1))
        transforms[is_blank] = blank_levels * [[0], [0], [0], [1]]
        return transforms, is_blank


def _compute_balanced_probabilities(camera: Camera) -> np.ndarray:
    """Return frame probabilities under which every non-empty brightness bin is equally likely."""
    brightness = np.array([compute_brightness(frame.path) for frame in camera.frames])
    bin_edges = np.linspace(brightness.min(), brightness.max(), _BRIGHTNESS_BIN_COUNT + 1)
    bin_indices = np.digitize(brightness, bin_edges[1:-1])
    weights = 1 / np.bincount(bin_indices)[bin_indices]
    return weights / weights.sum()


def _sample_colour_jitter(
    rng: np.random.Generator, strength: float, shape: tuple[int, int]
) -> Float[np.ndarray, "*shape 4 4"]:
    """Return random changes of saturation, tint, exposure and contrast, as matrices that act on (r, g, b, 1)."""
    factors = np.exp(strength * rng.uniform(_MIN_LOG_COLOUR_FACTORS, _MAX_LOG_COLOUR_FACTORS, (*shape, 1, 6)))
    saturation = factors[..., :1]
    exposure = factors[..., 1:2]
    contrast = factors[..., 2:3]
    tint = factors[..., 3:]
    channel_mixing = saturation * np.eye(3) + (1 - saturation) * np.array(LUMA)[:, None]
    matrices = np.zeros((*shape, 4, 4))
    matrices[..., :3, :3] = channel_mixing * tint * exposure * contrast
    matrices[..., 3:, :3] = _MID_GREY * (1 - contrast)
    matrices[..., 3, 3] = 1
    return matrices
