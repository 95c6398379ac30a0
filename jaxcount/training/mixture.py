"""The sampling probability and scale range of each training camera."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcount.config.schema import SamplingConfig, SourceConfig
from jaxcount.data.cameras import Camera
from jaxcount.errors import InputError, format_suggestion


class Mixture(NamedTuple):
    """One row per camera and source that includes it."""

    camera_indices: Int[np.ndarray, " rows"]
    probabilities: Float[np.ndarray, " rows"]
    scale_ranges: Float[np.ndarray, "rows 2"]


def build_mixture(cameras: Sequence[Camera], config: SamplingConfig) -> Mixture:
    """Divide each source's weight among its cameras, in proportion to `frame_count ** config.camera_weight`.

    Args:
        cameras: The training cameras. Those that no source names form one more source, of weight 1.
        config: Provides the sources, and the default scale range.

    Returns:
        The distribution from which each group's camera and scale range are sampled.
    """
    camera_weights = np.array([len(camera.frames) for camera in cameras]) ** config.camera_weight
    camera_weights *= [1 if camera.fixed else config.photo_weight for camera in cameras]
    source_members = [(source, _match_cameras(source, cameras)) for source in config.sources]
    unmatched_indices = set(range(len(cameras))).difference(*(indices for _, indices in source_members))
    if unmatched_indices:
        source_members.append((SourceConfig(("*",)), sorted(unmatched_indices)))

    camera_indices = []
    weights = []
    scale_ranges = []
    for source, indices in source_members:
        camera_indices += indices
        weights.extend(source.weight * camera_weights[indices] / camera_weights[indices].sum())
        scale_ranges += [sorted(source.scale or config.scale)] * len(indices)
    return Mixture(np.array(camera_indices), np.divide(weights, sum(weights)), np.array(scale_ranges))


def _match_cameras(source: SourceConfig, cameras: Sequence[Camera]) -> list[int]:
    names = [camera.name for camera in cameras]
    if len(source.scale) not in (0, 2):
        raise InputError(f"sampling.sources: scale must be [minimum, maximum], got {list(source.scale)}")
    indices = set()
    for pattern in source.cameras:
        matches = {index for index, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)}
        if not matches:
            raise InputError(
                f"sampling.sources: {pattern!r} matches no training camera; {format_suggestion(pattern, names)}"
            )
        indices |= matches
    return sorted(indices)
