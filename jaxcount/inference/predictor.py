"""Runs a network on images of any size, with few compilations and bounded memory."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, UInt8

from jaxcount import geometry
from jaxcount.config.schema import Precision
from jaxcount.geometry import Size
from jaxcount.inference.fork_safety import check_not_forked
from jaxcount.inference.tiling import Tile, plan_tiles
from jaxcount.models.backbone import BackboneSpec
from jaxcount.models.executables import get_kernel_transform, get_network_method
from jaxcount.models.layers import PaddingMask
from jaxcount.models.registry import get_backbone_spec, load_pretrained_variables, make_variables
from jaxcount.models.serialization import Model
from jaxcount.ops.dispatch import ComputeConfig, select_compute_config
from jaxcount.runtime import devices
from jaxcount.runtime.process_settings import configure_allocator

type Pixels = UInt8[np.ndarray, "height width 3"]
type ReferenceFeatures = Float[np.ndarray, "rows columns channels"]

# The first few sizes, typically cameras', are compiled exactly. Later ones are padded to shared shape buckets.
_MAX_EXACT_SIZES = 3
_MIN_BUCKET_STEP = 64
# Batch limits for each accelerator.
_MAX_BATCH_PIXELS = 1 << 22
_MAX_BATCH_SIZE = 16
_ACCELERATOR_DECODER_THREADS = 8


class _Runtime(NamedTuple):
    """A predictor's state that is specific to one process. `variables` are replicated on `mesh`."""

    compute: ComputeConfig
    mesh: jax.sharding.Mesh
    variables: dict[str, Any]
    is_cpu: bool


class DensityPredictor:
    """A model's weights on the local devices, and its compiled functions. It is thread-safe, and knows no camera.

    Pickling stores only the model and the precision. The copy starts JAX on first use, not while it is unpickled,
    because an exception during unpickling makes `multiprocessing.Pool` hang.

    Args:
        model: The model.
        precision: "auto", "float32", "bfloat16", or an explicit `ComputeConfig`.

    Attributes:
        model: The model.
    """

    def __init__(self, model: Model, precision: Precision | ComputeConfig = "auto") -> None:
        self.__setstate__((model, precision))
        # Start JAX now, so that an invalid precision or missing pretrained weights fail here.
        _ = self._runtime

    def __getstate__(self) -> tuple[Model, Precision | ComputeConfig]:
        return self.model, self._precision

    def __setstate__(self, state: tuple[Model, Precision | ComputeConfig]) -> None:
        self.model, self._precision = state
        # The difference scale is folded into a kernel. A camera has two: for its references, and for other frames.
        self._get_transformed_variables = lru_cache(4)(self._transform_variables)
        self._exact_sizes: set[Size] = set()

    @cached_property
    def _backbone(self) -> BackboneSpec:
        return get_backbone_spec(self.model.config)

    @property
    def stride(self) -> int:
        """A density cell's side, in input pixels."""
        return self._backbone.stride

    @cached_property
    def _runtime(self) -> _Runtime:
        check_not_forked()
        configure_allocator()
        compute = select_compute_config(self._precision)
        mesh = devices.make_local_mesh()
        variables = make_variables(self.model.weights) | load_pretrained_variables(self.model.config)
        variables = jax.device_put(variables, devices.make_replicated_sharding(mesh))
        return _Runtime(compute, mesh, variables, devices.is_cpu_backend())

    @property
    def compute(self) -> ComputeConfig:
        """The dtype and the algorithm in use."""
        return self._runtime.compute

    @property
    def decoder_thread_count(self) -> int:
        """The number of threads that are needed to keep the devices supplied with images."""
        return 1 if self._runtime.is_cpu else _ACCELERATOR_DECODER_THREADS

    def get_batch_size(self, size: Size) -> int:
        """Return the number of images of `size` that `predict_outputs` takes at once."""
        if self._runtime.is_cpu:
            return self._runtime.mesh.size
        return self._runtime.mesh.size * min(max(_MAX_BATCH_PIXELS // math.prod(size), 1), _MAX_BATCH_SIZE)

    def encode_reference(self, pixels: Pixels) -> ReferenceFeatures:
        """Return a reference frame's features, as the decoder takes them."""
        encode = get_network_method(self._backbone, self.model.config, self.compute, "encode_reference")

        def encode_tile(batch: jax.Array, _: Tile, mask: PaddingMask) -> jax.Array:
            return encode(self._get_transformed_variables(1.0), batch, mask)

        features = self._run_tiled([pixels], encode_tile)[0]
        if self._has_overflowed(features):
            return self._float32_predictor.encode_reference(pixels)
        return features

    def predict_outputs(
        self,
        images: Sequence[Pixels],
        reference_features: Sequence[ReferenceFeatures] = (),
        difference_scale: float = 1,
        roi_fractions: np.ndarray | None = None,
    ) -> Float[np.ndarray, "images rows columns outputs"]:
        """Run the network, with padding and tiling as needed.

        Args:
            images: Up to `get_batch_size` images of one size.
            reference_features: None, one array for all the images, or one for each.
            difference_scale: The factor on the difference between an image's features and its reference features.
            roi_fractions: If given, cells outside the bounding box of its nonzero cells are not computed, and are 0.

        Returns:
            Each cell's density and, if the model predicts it, its log head size.
        """

        def predict_tile(batch: jax.Array, tile: Tile, mask: PaddingMask) -> jax.Array:
            _, height, width, _ = batch.shape
            grid = geometry.compute_grid_size((height, width), self.stride)
            crops = [geometry.crop_or_pad(features[tile.cells], grid) for features in reference_features]
            if len(crops) > 1:
                crops += crops[:1] * (len(batch) - len(crops))
            return self.predict_batch(batch, np.stack(crops) if crops else None, difference_scale, mask)

        outputs = self._run_tiled(images, predict_tile, roi_fractions)
        if self._has_overflowed(outputs):
            return self._float32_predictor.predict_outputs(images, reference_features, difference_scale, roi_fractions)
        return outputs

    def predict_batch(
        self,
        batch: jax.Array,
        reference_features: ArrayLike | None,
        difference_scale: float,
        mask: PaddingMask | None = None,
    ) -> jax.Array:
        """Run the network once, on a batch that is on the device and whose sides are multiples of its size divisor."""
        predict = get_network_method(self._backbone, self.model.config, self.compute, "predict_with_reference")
        variables = self._get_transformed_variables(float(difference_scale))
        return predict(variables, batch, reference_features, np.float32(difference_scale), mask or PaddingMask())

    def _transform_variables(self, difference_scale: float) -> dict[str, Any]:
        transform = get_kernel_transform(self._backbone, self.model.config, self.compute)
        return self._runtime.variables | transform(self._runtime.variables, np.float32(difference_scale))

    def _has_overflowed(self, values: np.ndarray) -> bool:
        return self.compute.dtype == "float16" and not np.isfinite(values).all()

    @cached_property
    def _float32_predictor(self) -> "DensityPredictor":
        return DensityPredictor(self.model, "float32")

    def _run_tiled(
        self,
        images: Sequence[Pixels],
        run_tile: Callable[[jax.Array, Tile, PaddingMask], jax.Array],
        roi_fractions: np.ndarray | None = None,
    ) -> np.ndarray:
        """Call `run_tile` on each tile's zero-padded batch, and stitch the valid cells of its results."""
        check_not_forked()
        size = images[0].shape[:2]
        grid = geometry.compute_grid_size(size, self.stride)
        batch_size = self._runtime.mesh.size if len(images) == 1 else self.get_batch_size(size)
        stitched = None
        for tile in plan_tiles(size, self._backbone, roi_fractions):
            height, width = tile.size
            padded_size = self._select_padded_size(tile.size)
            batch = np.zeros((batch_size, *padded_size, 3), np.uint8)
            for index, image in enumerate(images):
                batch[index, :height, :width] = image[tile.pixels]
            valid_size = None if tile.size == padded_size else np.array(tile.size, np.int32)
            mask = PaddingMask(valid_size, padded_size, self.model.config.partial_cells)
            device_batch = jax.device_put(batch, devices.make_batch_sharding(self._runtime.mesh, 0))
            outputs = np.asarray(run_tile(device_batch, tile, mask))
            if stitched is None:
                stitched = np.zeros((len(images), *grid, *outputs.shape[3:]), np.float32)
            for index in range(len(images)):
                stitched[index][tile.valid_cells] = tile.crop_valid_cells(outputs[index])
        assert stitched is not None
        return stitched

    def _select_padded_size(self, size: Size) -> Size:
        height, width = size
        divisor = self._backbone.size_divisor
        exact_size = geometry.round_up(height, divisor), geometry.round_up(width, divisor)
        if len(self._exact_sizes) < _MAX_EXACT_SIZES:
            self._exact_sizes.add(exact_size)
        # A plug-in does not mask the padding, so a bucket would make its count depend on the earlier images' sizes.
        if exact_size in self._exact_sizes or self._backbone.is_plugin:
            return exact_size
        return _round_up_to_bucket(height), _round_up_to_bucket(width)


def _round_up_to_bucket(side: int) -> int:
    """There are four buckets between consecutive powers of two."""
    next_power_of_two = 1 << side.bit_length()
    return geometry.round_up(side, max(_MIN_BUCKET_STEP, next_power_of_two // 8))
