"""Ground-truth density and head-size maps for training crops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcount.config.schema import Config
from jaxcount.data.cameras import Frame
from jaxcount.data.density import compute_head_sigmas, compute_kernel_radii, splat_gaussian_batch
from jaxcount.geometry import Size
from jaxcount.training.crops import Crop
from jaxcount.training.frame_cache import FrameCache, get_head_points


class Targets(NamedTuple):
    """One map per crop, on the grid of its resized and rotated frame. Without `network.head_sizes`, only `densities`.

    Attributes:
        densities: People per cell.
        size_weights: The density of the heads that have a size label.
        log_size_sums: That density, with each head weighted by the logarithm of its size in pixels.
    """

    densities: list[np.ndarray]
    size_weights: list[np.ndarray]
    log_size_sums: list[np.ndarray]


class TargetRenderer:
    """Renders the targets of all the crops in a batch in one vectorised pass.

    Args:
        config: The run's config.
        cache: Provides the heads' kernel widths.
        grid_size: The (rows, columns) of a crop's density map.
        stride: The side of a cell in pixels.
    """

    def __init__(self, config: Config, cache: FrameCache, grid_size: Size, stride: int) -> None:
        self._kernel = config.kernel
        self._has_head_sizes = config.network.head_sizes
        self._cache = cache
        self._half_crop_xy = np.flip(grid_size) / 2
        self._stride = stride

    def render_targets(self, crops: Sequence[Crop], valid_fractions: Sequence[np.ndarray]) -> Targets:
        """Render the heads whose kernels overlap each crop.

        Args:
            crops: The crops of a batch.
            valid_fractions: For each crop, the fraction of each of its frame's cells that is in the image and the ROI.

        Returns:
            Maps of whole frames, which are complete only inside the crops.
        """
        if not crops:
            return Targets([], [], [])
        point_sets = [get_head_points(crop.frame) for crop in crops]
        crop_indices = np.repeat(np.arange(len(crops)), [len(points) for points in point_sets])
        scaled_sizes_xy = np.fliplr([crop.scaled_size for crop in crops])
        frame_sizes_xy = np.fliplr([crop.frame.size for crop in crops])
        origins_xy = np.fliplr([crop.origin for crop in crops])
        cells_per_pixel = (scaled_sizes_xy / frame_sizes_xy / self._stride)[crop_indices]
        centres = (np.concatenate(point_sets) + 0.5) * cells_per_pixel
        is_visible = _rotate_centres(centres, crop_indices, crops, scaled_sizes_xy / self._stride)
        sigmas = self._compute_sigmas(crops, centres, cells_per_pixel)

        distances = np.abs(centres - origins_xy[crop_indices] - self._half_crop_xy)
        max_distances = self._half_crop_xy + compute_kernel_radii(sigmas)[:, None] + 1
        is_rendered = is_visible & (distances < max_distances).all(axis=1)
        needs_masks = any(crop.camera.roi or crop.rotation is not None for crop in crops)
        masks = valid_fractions if needs_masks else None
        grid_sizes = [fractions.shape for fractions in valid_fractions]

        def splat_heads(is_selected: np.ndarray, masses: np.ndarray | None = None) -> list[np.ndarray]:
            return splat_gaussian_batch(
                centres[is_selected], sigmas[is_selected], crop_indices[is_selected], grid_sizes, masks, masses
            )

        densities = splat_heads(is_rendered)
        if not self._has_head_sizes:
            return Targets(densities, [], [])
        head_sizes = np.concatenate([_get_head_sizes(crop.frame) for crop in crops])
        log_sizes = np.log(head_sizes * self._stride * np.sqrt(cells_per_pixel.prod(axis=1)))
        has_size = is_rendered & np.isfinite(log_sizes)
        return Targets(densities, splat_heads(has_size), splat_heads(has_size, log_sizes[has_size]))

    def _compute_sigmas(self, crops: Sequence[Crop], centres: np.ndarray, cells_per_pixel: np.ndarray) -> np.ndarray:
        """Return sigmas in cells. A fixed kernel is constant in network input pixels; the others scale with a head."""
        if self._kernel.kind == "fixed":
            return compute_head_sigmas(centres, self._kernel, None) / self._stride
        frame_sigmas = [self._cache.load_sigmas(crop.camera, crop.frame) for crop in crops]
        return np.concatenate(frame_sigmas) * cells_per_pixel


def locate_crop_points(crop: Crop, grid_size: Size, stride: int) -> np.ndarray:
    """Return the (x, y) of the heads inside a crop of `grid_size` cells, in the pixels of its image."""
    frame_bounds_xy = np.flip(crop.scaled_size) / stride
    centres = (get_head_points(crop.frame) + 0.5) * frame_bounds_xy / np.flip(crop.frame.size)
    is_visible = _rotate_centres(centres, np.zeros(len(centres), int), [crop], frame_bounds_xy[None])
    centres -= np.flip(crop.origin)
    centres = centres[is_visible & ((centres >= 0) & (centres < np.flip(grid_size))).all(axis=1)]
    if crop.is_flipped:
        centres[:, 0] = grid_size[1] - centres[:, 0]
    return centres * stride - 0.5


def _rotate_centres(
    centres: np.ndarray, crop_indices: np.ndarray, crops: Sequence[Crop], bounds_xy: np.ndarray
) -> np.ndarray:
    """Rotate `centres` in place, and return which of them remain inside their frames."""
    is_visible = np.ones(len(centres), bool)
    for index, crop in enumerate(crops):
        if crop.rotation is None:
            continue
        is_in_crop = crop_indices == index
        rotated = centres[is_in_crop] @ crop.rotation[:2, :2].T + crop.rotation[:2, 2]
        centres[is_in_crop] = rotated
        is_visible[is_in_crop] = ((rotated >= 0) & (rotated < bounds_xy[index])).all(axis=1)
    return is_visible


def _get_head_sizes(frame: Frame) -> np.ndarray:
    if frame.head_sizes is None:
        return np.full(len(get_head_points(frame)), np.nan)
    return frame.head_sizes
