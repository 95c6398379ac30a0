"""Reference frames, whose mean features a two-stream (Siamese) network subtracts from each frame's."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxcount.data.cameras import sample_evenly
from jaxcount.inference.predictor import DensityPredictor, Pixels, ReferenceFeatures


@dataclass(frozen=True, eq=False)
class References:
    """Encoded reference frames.

    Attributes:
        features: The mean of the frames' features, as the decoder takes it.
        checksums: One for each frame at the working resolution. Empty after blending.
    """

    features: ReferenceFeatures
    checksums: tuple[int, ...]

    def blend(self, features: ReferenceFeatures, weight: float) -> "References":
        """Return references with the features `(1 - weight) * self.features + weight * features`."""
        return References((1 - weight) * self.features + weight * features, ())

    def compute_difference_scale(self, pixels: Pixels) -> float:
        """Return the factor on `F - mean(references)`, where F is the features of `pixels`.

        If `pixels` equals m of the n references, the factor `n / (n - m)` gives `F - mean(other references)`.
        """
        if not self.checksums:
            return 1
        other_count = len(self.checksums) - self.checksums.count(compute_checksum(pixels))
        return len(self.checksums) / other_count if other_count else 1


def encode_references(predictor: DensityPredictor, frames: Sequence[Pixels]) -> References:
    """Encode reference frames, with one encoder pass each.

    Args:
        predictor: A two-stream model's predictor.
        frames: At least one frame, at the working resolution.

    Returns:
        The frames' mean features and their checksums.
    """
    feature_sum = predictor.encode_reference(frames[0])
    for frame in frames[1:]:
        feature_sum = feature_sum + predictor.encode_reference(frame)
    return References(feature_sum / len(frames), tuple(map(compute_checksum, frames)))


def select_reference_frames[T](frames: Sequence[T], frame_count: int) -> list[T]:
    """Return `frame_count` evenly spaced items of the first `max(len(frames) // 3, frame_count)` of `frames`."""
    return sample_evenly(frames[: max(len(frames) // 3, frame_count)], frame_count)


def compute_checksum(pixels: np.ndarray) -> int:
    """Return the CRC-32 of `pixels`. Calibration files store it."""
    return zlib.crc32(np.ascontiguousarray(pixels))
