"""`LossTargets`: the ground truth that a loss receives."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jaxcount.config.schema import KernelConfig
from jaxcount.data.density import density_map, validate_points
from jaxcount.errors import InputError
from jaxcount.geometry import Size

# The point axis has a length of 16, 64, 256, ..., because each new length compiles again.
_MIN_POINT_CAPACITY = 16
_POINT_CAPACITY_GROWTH = 4


@struct.dataclass
class LossTargets:
    """The ground truth of a batch of images. It is a pytree, so it can be an argument of a jitted function.

    Attributes:
        densities: People per cell, as a sum of Gaussians.
        points: Each head's (x, y) in the image's pixels, followed by rows of padding.
        point_mask: True for the rows of `points` that are heads.
        valid_fractions: The fraction of each cell that is inside the image and the ROI.
        stride: The side of a cell, in pixels.
    """

    densities: Float[Array | np.ndarray, "images rows columns"]
    points: Float[Array | np.ndarray, "images points 2"]
    point_mask: Bool[Array | np.ndarray, "images points"]
    valid_fractions: Float[Array | np.ndarray, "images rows columns"]
    stride: int = struct.field(pytree_node=False)

    @property
    def counts(self) -> Float[Array, " images"]:
        """Each image's number of heads."""
        return jnp.sum(self.point_mask, axis=1, dtype=jnp.float32)

    @property
    def cell_centres(self) -> Float[np.ndarray, "rows columns 2"]:
        """Each cell's centre as (x, y), in the coordinates of `points`."""
        rows, columns = np.indices(self.densities.shape[1:], np.float32)
        return (np.stack([columns, rows], axis=-1) + 0.5) * self.stride - 0.5


def make_loss_targets(
    point_sets: Sequence[ArrayLike], shape: Size, stride: int, *, sigma: float = KernelConfig.sigma
) -> LossTargets:
    """Build the targets of a batch from its point annotations, outside `jax.jit`.

    Args:
        point_sets: For each image, rows of (x, y) in pixels. A point outside the image is moved to the nearest pixel.
        shape: The images' (height, width).
        stride: The side of a cell, such as `module.stride`.
        sigma: The standard deviation of each head's Gaussian, in pixels.

    Returns:
        The targets, in which every cell is valid.

    Raises:
        InputError: An argument has an invalid shape or value.

    Example:
        >>> targets = make_loss_targets([[(3, 4), (20, 9)], []], (16, 24), stride=8)
        >>> targets.densities.shape, targets.counts.tolist()
        ((2, 2, 3), [2.0, 0.0])
    """
    if not len(point_sets):
        raise InputError("point_sets must have an item for each image, and is empty")
    head_sets = [validate_points(points, f"point_sets[{index}]") for index, points in enumerate(point_sets)]
    densities = np.stack([density_map(heads, shape, stride, sigma=sigma) for heads in head_sets])
    points, point_mask = pad_point_sets([heads.clip(0, np.flip(shape) - 1) for heads in head_sets])
    return LossTargets(densities, points, point_mask, np.ones_like(densities), stride)


def pad_point_sets(
    point_sets: Sequence[np.ndarray],
) -> tuple[Float[np.ndarray, "images points 2"], Bool[np.ndarray, "images points"]]:
    """Return `LossTargets.points` and `LossTargets.point_mask`. No point is dropped."""
    point_counts = np.array([len(points) for points in point_sets])
    capacity = _MIN_POINT_CAPACITY
    while capacity < point_counts.max():
        capacity *= _POINT_CAPACITY_GROWTH
    point_mask = np.arange(capacity) < point_counts[:, None]
    padded_points = np.zeros((*point_mask.shape, 2), np.float32)
    padded_points[point_mask] = np.concatenate(point_sets)
    return padded_points, point_mask
