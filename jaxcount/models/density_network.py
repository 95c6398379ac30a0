"""The one-stream and two-stream (Siamese) density network, and its count head."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcount.config.schema import NetworkConfig
from jaxcount.geometry import make_resampling_matrix
from jaxcount.models.layers import NO_PADDING, TRANSFORMED_KERNELS, PaddingMask, get_transformed_kernel
from jaxcount.models.output_activations import apply_output_activation
from jaxcount.models.preprocessing import Images, preprocess_images
from jaxcount.ops.array_types import Features, Kernel
from jaxcount.ops.dispatch import ComputeConfig

type Groups = Float[Array, "groups frames height width 3"]
type DensityMaps = Float[Array, "images rows columns"]
# People per cell and, with `NetworkConfig.head_sizes`, the logarithm of the head size in pixels.
type Outputs = Float[Array, "images rows columns outputs"]

# The head size, in pixels, that an untrained network predicts.
_INITIAL_HEAD_SIZE = 16


class FusionConvSpec(NamedTuple):
    """The convolution that fuses the two streams. `gain` scales its initial kernel."""

    input_channels: int
    output_channels: int
    size: int = 3
    dilation: int = 1
    relu: bool = True
    gain: float = 1.0


class CountHead(nn.Module):
    """An MLP that regresses the count from a density map, which is pooled to a fixed grid so that any size fits."""

    grid_size: int = 8
    widths: tuple[int, ...] = (128, 32)

    @nn.compact
    def __call__(self, density_maps: DensityMaps) -> Float[Array, " images"]:
        image_count, rows, columns = density_maps.shape
        row_pooling = make_resampling_matrix(rows, self.grid_size)
        column_pooling = make_resampling_matrix(columns, self.grid_size)
        pooled = jnp.einsum("ar,nrc,bc->nab", row_pooling, density_maps, column_pooling, precision="highest")
        x = pooled.reshape(image_count, -1)
        for index, width in enumerate(self.widths):
            x = jax.nn.relu(nn.Dense(width, kernel_init=nn.initializers.he_uniform(), name=f"dense{index}")(x))
        return nn.Dense(1, name="output")(x)[:, 0]


class DensityNetwork(nn.Module):
    """`decoder([F, F - R])`, where F is an image's features, and R is the mean of its reference frames' features.

    With one stream, or without references, the difference is omitted.

    Attributes:
        encoder: Any module that is called as `module(x, mask)`.
        decoder: The same, or None if the fusion convolution is the last layer.
        fusion: The first convolution after the encoder. It is split by linearity into `Wa * F + Wb * (F - R)`, so
            that `Wb * R` is computed once per camera. If None, the decoder receives the concatenation.
        config: The network's settings.
        compute: The dtype and algorithm of the fusion convolution.
        training: Whether the output activation uses its training gradient.
    """

    encoder: nn.Module
    decoder: nn.Module | None
    fusion: FusionConvSpec | None = None
    config: NetworkConfig = NetworkConfig()
    compute: ComputeConfig = ComputeConfig()
    training: bool = False

    def setup(self) -> None:
        # The names "entry_*" and "head" are stored in model files.
        if self.fusion:
            shape = (self.fusion.size, self.fusion.size, self.fusion.input_channels, self.fusion.output_channels)
            initializer = nn.initializers.variance_scaling(2 * self.fusion.gain**2, "fan_in", "uniform")
            self.image_kernel = self.param("entry_kernel", initializer, shape)
            self.fusion_bias = self.param("entry_bias", nn.initializers.zeros, shape[3:])
            if self.config.streams == 2:
                self.difference_kernel = self.param("entry_difference", nn.initializers.zeros, shape)
        if self.config.count_head:
            self.count_head = CountHead(name="head")

    def __call__(self, groups: Groups, paired: Float[Array, " groups"]) -> Float[Array, "groups frames rows columns"]:
        """Return the density maps of `predict_groups`, with separate axes for groups and frames."""
        outputs, _ = self.predict_groups(groups, paired)
        return outputs[..., 0].reshape(*groups.shape[:2], *outputs.shape[1:3])

    def predict_groups(self, groups: Groups, paired: Float[Array, " groups"]) -> tuple[Outputs, Features]:
        """Run groups of frames, in which each frame's references are the other frames of its group.

        Args:
            groups: RGB values from 0 to 255.
            paired: 1 for each group whose frames are references of each other, and otherwise 0.

        Returns:
            The outputs and the encoder's features, with groups and frames flattened into one axis.
        """
        group_count, frame_count = groups.shape[:2]
        features = self._encode_images(flatten_groups(groups), NO_PADDING)
        fused = self._project_image_stream(features)
        if self.config.streams == 2 and frame_count > 1:
            grouped = features.reshape(group_count, frame_count, *features.shape[1:])
            # F - mean(other frames) = (F - mean(all frames)) * n / (n - 1).
            scale = (paired * frame_count / (frame_count - 1)).astype(features.dtype).reshape(group_count, 1, 1, 1, 1)
            # A group's differences sum to zero, so the last one needs no convolution.
            differences = (grouped - grouped.mean(axis=1, keepdims=True))[:, :-1] * scale
            projected = self._project_difference_stream(flatten_groups(differences))
            projected = projected.reshape(group_count, frame_count - 1, *projected.shape[1:])
            last_projected = -projected.sum(axis=1, keepdims=True)
            fused += flatten_groups(jnp.concatenate([projected, last_projected], axis=1))
        return self._decode_features(fused, NO_PADDING), features

    def encode_reference(self, images: Images, mask: PaddingMask = NO_PADDING) -> Features:
        """Compute the `reference_features` of `predict_with_reference`.

        Args:
            images: Reference frames, with RGB values from 0 to 255.
            mask: The valid region of `images`.

        Returns:
            `Wb * R` for each frame, in float32. For several references, use the mean.
        """
        return self._project_difference_stream(self._encode_images(images, mask)).astype(jnp.float32)

    def predict_with_reference(
        self,
        images: Images,
        reference_features: Features | None,
        difference_scale: Array | float,
        mask: PaddingMask = NO_PADDING,
    ) -> Outputs:
        """Compute `decoder([F, difference_scale * (F - R)])` at the cost of one stream.

        Args:
            images: RGB values from 0 to 255.
            reference_features: The result of `encode_reference`, or None to omit the difference.
            difference_scale: The weight of the difference.
            mask: The valid region of `images`.

        Returns:
            The float32 outputs, which are zero in the padding.
        """
        features = self._encode_images(images, mask)
        if reference_features is None:
            return self._decode_features(self._project_image_stream(features), mask)
        if self.fusion:
            combined_kernel = self.image_kernel + difference_scale * self.difference_kernel
            fused = self._apply_fusion_kernel(features, "combined", combined_kernel)
        else:
            fused = self._project_image_stream(features) + difference_scale * self._project_difference_stream(features)
        fused = (fused - difference_scale * reference_features).astype(fused.dtype)
        return self._decode_features(fused, mask)

    def predict_count(self, density_maps: DensityMaps) -> Float[Array, " images"]:
        """Regress one count per density map. This requires `network.count_head`."""
        return self.count_head(density_maps)

    def _encode_images(self, images: Images, mask: PaddingMask) -> Features:
        return self.encoder(mask.mask_padding(preprocess_images(images, self.config.pixels)), mask)

    def _apply_fusion_kernel(self, features: Features, name: str, kernel: Kernel) -> Features:
        assert self.fusion
        # A network's last layer is always plain float32.
        compute = self.compute if self.decoder else ComputeConfig()
        kernel = get_transformed_kernel(self, f"transformed_{name}", kernel, compute)
        return compute.backend.convolve(features.astype(compute.dtype), kernel, dilation=self.fusion.dilation)

    def _project_image_stream(self, features: Features) -> Features:
        if self.fusion:
            return self._apply_fusion_kernel(features, "image", self.image_kernel)
        if self.config.streams == 1:
            return features
        return jnp.concatenate([features, jnp.zeros_like(features)], axis=-1)

    def _project_difference_stream(self, features: Features) -> Features:
        if self.fusion:
            return self._apply_fusion_kernel(features, "difference", self.difference_kernel)
        return jnp.concatenate([jnp.zeros_like(features), features], axis=-1)

    def _decode_features(self, x: Features, mask: PaddingMask) -> Outputs:
        if self.fusion:
            x = self.compute.backend.apply_bias_activation(x, self.fusion_bias, None, self.fusion.relu)
        if self.decoder:
            x = self.decoder(mask.mask_padding(x), mask)
        x = x.astype(jnp.float32)
        density = apply_output_activation(x[..., :1], self.config.output, self.training) / self.config.output_scale
        log_head_size = x[..., 1:] + math.log(_INITIAL_HEAD_SIZE)
        return mask.mask_padding(jnp.concatenate([density, log_head_size], axis=-1))


def transform_kernels(network: DensityNetwork, variables: dict[str, Any], difference_scale: Array) -> dict[str, Any]:
    """Precompute the kernels of every inference method, in the form that `network.compute` runs fastest.

    Args:
        network: The network.
        variables: Its parameters and frozen collections.
        difference_scale: The value that `predict_with_reference` will be given. It is folded into a kernel.

    Returns:
        The collection `TRANSFORMED_KERNELS`, to be merged into `variables`.
    """

    def run_inference_methods(network: DensityNetwork) -> None:
        images = jnp.zeros((1, 16, 16, 3))
        network.predict_with_reference(images, None, difference_scale)
        if network.config.streams == 2:
            network.predict_with_reference(images, network.encode_reference(images), difference_scale)

    _, collections = network.apply(variables, method=run_inference_methods, mutable=TRANSFORMED_KERNELS)
    return dict(collections)


def flatten_groups(groups: Any) -> Array:
    """Merge the leading (groups, frames) axes into one."""
    return jnp.reshape(groups, (-1, *groups.shape[2:]))
