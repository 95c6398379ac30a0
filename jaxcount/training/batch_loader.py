"""Training batches, each a pure function of the seed and the step. A batch has groups of frames from one camera."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxcount.config.schema import Config
from jaxcount.data.cameras import Camera
from jaxcount.geometry import Size, compute_grid_size, round_up
from jaxcount.models.registry import get_backbone_spec
from jaxcount.training.augmentation import AugmentationParams, AugmentationSampler
from jaxcount.training.crops import Crop, crop_map, make_rotation_matrix, rotate_map, warp_crop
from jaxcount.training.degradations import Degradation, apply_degradation
from jaxcount.training.frame_cache import FrameCache
from jaxcount.training.loss_targets import pad_point_sets
from jaxcount.training.targets import TargetRenderer, Targets, locate_crop_points

_MIN_SIZE_WEIGHT = 1e-12
# Separates the random numbers of dropout from those of augmentation.
_DROPOUT_STREAM = 1


class Batch(NamedTuple):
    """The inputs and targets of one step.

    Attributes:
        images: The crops, before their colour transforms.
        colour_transforms: Affine maps from (r, g, b, 1) to (r, g, b), which the step applies on the device.
        densities: People per cell.
        valid_fractions: The fraction of each cell that is inside the image and the ROI.
        camera_layer_indices: Each cell's index into the flattened weights of the camera layer.
        is_paired: 1 if the group's frames are each other's references.
        group_weights: 0 for a group that only pads the batch to a multiple of the device count.
        is_labelled: 0 for a group that only a teacher supervises.
        size_weights: With `network.head_sizes`, the density of the heads that have a size label.
        log_sizes: With `network.head_sizes`, the mean logarithm of those heads' sizes in pixels.
        tokens: With `training.cached_batches`, the frozen ViT's output.
        points: With `loss.terms`, `LossTargets.points`.
        point_mask: With `loss.terms`, `LossTargets.point_mask`.
        random_seeds: With a plug-in backbone, seeds for dropout. A microbatch uses that of its first group.
    """

    images: UInt8[np.ndarray, "*groups frames height width 3"]
    colour_transforms: Float[np.ndarray, "*groups frames 4 3"]
    densities: Float[np.ndarray, "*groups frames rows columns"]
    valid_fractions: Float[np.ndarray, "*groups frames rows columns"]
    camera_layer_indices: Int[np.ndarray, "*groups frames rows columns"]
    is_paired: Float[np.ndarray, "*groups"]
    group_weights: Float[np.ndarray, "*groups"]
    is_labelled: Float[np.ndarray, "*groups"]
    size_weights: Float[np.ndarray, "*groups frames rows columns"] | None = None
    log_sizes: Float[np.ndarray, "*groups frames rows columns"] | None = None
    tokens: Float[Array, "*groups frames token_rows token_columns channels"] | None = None
    points: Float[np.ndarray, "*groups frames points 2"] | None = None
    point_mask: Bool[np.ndarray, "*groups frames points"] | None = None
    random_seeds: UInt32[np.ndarray, "*groups"] | None = None


class BatchLoader:
    """Builds batches on the host. It is thread-safe.

    Args:
        cameras: Each has point annotations on every frame, or on none.
        config: The run's config.
    """

    def __init__(self, cameras: Sequence[Camera], config: Config) -> None:
        backbone = get_backbone_spec(config.network)
        crop_height, crop_width = config.sampling.crop
        self.cameras = cameras
        self.stride = backbone.stride
        self.cache = FrameCache(config.kernel, config.data.cache_megabytes * 2**20)
        self._config = config
        self._needs_random_seeds = backbone.is_plugin
        self._crop_size = (round_up(crop_height, backbone.size_divisor), round_up(crop_width, backbone.size_divisor))
        self.grid_size = compute_grid_size(self._crop_size, self.stride)
        self._sampler = AugmentationSampler(cameras, config, self.grid_size, self.stride)
        self._renderer = TargetRenderer(config, self.cache, self.grid_size, self.stride)

    def sample_params(self, step: int) -> AugmentationParams:
        """Return the frames and the augmentation parameters of the batch for `step`."""
        rng = np.random.default_rng([self._config.seed, step])
        return self._sampler.sample_params(rng, self._config.training.batch)

    def load_batch(self, step: int, group_indices: Sequence[int] | None = None) -> Batch:
        """Load a batch, or a shard of it.

        Args:
            step: The training step.
            group_indices: The groups to load; by default, all. An index of `training.batch` or more gives padding.

        Returns:
            A batch with one group for each index.
        """
        params = self.sample_params(step)
        batch_size = self._config.training.batch
        indices = np.arange(batch_size) if group_indices is None else np.array(group_indices)
        is_padding = indices >= batch_size
        indices = np.minimum(indices, batch_size - 1)
        crops = [
            self._build_crop(params, group_index, (output_index, frame_index))
            for output_index, group_index in enumerate(indices.tolist())
            if not is_padding[output_index]
            for frame_index in range(self._config.sampling.frames)
        ]

        shape = (len(indices), self._config.sampling.frames)
        images = np.zeros((*shape, *self._crop_size, 3), np.uint8)
        valid_fractions = np.zeros((*shape, *self.grid_size), np.float32)
        camera_layer_indices = np.zeros(valid_fractions.shape, np.int32)
        colour_transforms = params.colour_transforms[indices].astype(np.float32)
        degradations = params.degradations[indices]
        frame_fractions = [rotate_map(self._compute_valid_fractions(crop), crop) for crop in crops]
        for crop, fractions in zip(crops, frame_fractions, strict=True):
            image = images[crop.batch_index]
            warp_crop(self.cache.load_pixels(crop.frame), crop, self.stride, image)
            degradation = Degradation(*degradations[crop.batch_index].tolist())
            apply_degradation(image, degradation)
            # The colour transform runs later, on the device. Its unscaled offset would clip a dark image to black.
            colour_transforms[crop.batch_index][3] *= degradation.gain
            crop_map(fractions, crop, valid_fractions)
            if self._config.camera_layer.enabled:
                crop_map(self._compute_layer_indices(crop.camera_index, fractions.shape), crop, camera_layer_indices)

        targets = np.zeros((len(Targets._fields), *valid_fractions.shape), np.float32)
        for target_index, frame_maps in enumerate(self._renderer.render_targets(crops, frame_fractions)):
            for crop, frame_map in zip(crops, frame_maps, strict=False):
                crop_map(frame_map, crop, targets[target_index])
        targets[:, params.is_blank[indices]] = 0
        densities, size_weights, log_size_sums = targets

        batch = Batch(
            images=images,
            colour_transforms=colour_transforms,
            densities=densities,
            valid_fractions=valid_fractions,
            camera_layer_indices=camera_layer_indices,
            is_paired=params.is_paired[indices].astype(np.float32),
            group_weights=(~is_padding).astype(np.float32),
            is_labelled=np.array([params.frames[index][0].points is not None for index in indices], np.float32),
        )
        if any(self._config.loss.terms.values()):
            points, point_mask = self._locate_points(params)
            batch = batch._replace(points=points[indices], point_mask=point_mask[indices])
        if self._needs_random_seeds:
            rng = np.random.default_rng([self._config.seed, step, _DROPOUT_STREAM])
            batch = batch._replace(random_seeds=rng.integers(2**32, size=batch_size, dtype=np.uint32)[indices])
        if not self._config.network.head_sizes:
            return batch
        log_sizes = log_size_sums / np.maximum(size_weights, _MIN_SIZE_WEIGHT)
        return batch._replace(size_weights=size_weights, log_sizes=log_sizes)

    def _locate_points(self, params: AugmentationParams) -> tuple[np.ndarray, np.ndarray]:
        """Return the points and the mask of every group, so that all processes pad their shards to one length."""
        shape = params.is_blank.shape
        point_sets = []
        for group_index, frame_index in np.ndindex(shape):
            crop = self._build_crop(params, group_index, (group_index, frame_index))
            points = locate_crop_points(crop, self.grid_size, self.stride)
            point_sets.append(points[:0] if params.is_blank[group_index, frame_index] else points)
        points, point_mask = pad_point_sets(point_sets)
        return points.reshape(*shape, -1, 2), point_mask.reshape(*shape, -1)

    def _build_crop(self, params: AugmentationParams, group_index: int, batch_index: tuple[int, int]) -> Crop:
        frame_index = batch_index[1]
        camera_index = params.camera_indices[group_index]
        scaled_size = tuple(params.scaled_sizes[group_index, frame_index].tolist())
        origin = tuple(params.crop_origins[group_index, frame_index].tolist())
        angle = params.angles[group_index, frame_index]
        return Crop(
            batch_index=batch_index,
            camera_index=camera_index,
            camera=self.cameras[camera_index],
            frame=params.frames[group_index][frame_index],
            scaled_size=scaled_size,
            origin=origin,
            is_flipped=params.is_flipped[group_index, frame_index],
            rotation=make_rotation_matrix(angle, scaled_size, origin, self.grid_size, self.stride) if angle else None,
        )

    def _compute_valid_fractions(self, crop: Crop) -> np.ndarray:
        """Return the fraction of each cell of the resized frame that is inside the ROI."""
        if not crop.camera.roi:
            return np.ones(compute_grid_size(crop.scaled_size, self.stride), np.float32)
        return self.cache.load_roi(crop.camera).mask.compute_cell_fractions(crop.scaled_size, self.stride)

    def _compute_layer_indices(self, camera_index: int, frame_grid_size: Size) -> np.ndarray:
        """Return each cell's index into the flattened weights of the camera layer."""
        row_count, column_count = frame_grid_size
        layer_row_count, layer_column_count = self._config.camera_layer.grid
        layer_rows = camera_index * layer_row_count + np.arange(row_count) * layer_row_count // row_count
        layer_columns = np.arange(column_count) * layer_column_count // column_count
        return layer_rows[:, None] * layer_column_count + layer_columns
