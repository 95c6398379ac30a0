"""The layers that every network is built from."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int

from jaxcount.geometry import Size, round_up
from jaxcount.ops.array_types import Features, Kernel
from jaxcount.ops.dispatch import ComputeConfig, TransformedKernel
from jaxcount.runtime.devices import get_float32_matmul_precision

# Variable collections: kernels that inference transforms once, and frozen weights that a model does not store.
TRANSFORMED_KERNELS = "transformed_kernels"
PRETRAINED = "pretrained"
# The running statistics of a plug-in backbone's BatchNorm layers.
BATCH_STATS = "batch_stats"

_HE_UNIFORM = nn.initializers.variance_scaling(2, "fan_in", "uniform")
# A count sums thousands of cells, so the output layer starts small.
_OUTPUT_INITIALIZER = nn.initializers.normal(0.003)


@struct.dataclass
class PaddingMask:
    """The valid region of a batch that is padded at the bottom and on the right.

    Every layer zeroes the padding, which equals the next layer's own zero padding, so no valid output changes.

    Attributes:
        valid_size: The images' (height, width), or None if they are not padded.
        padded_size: The batch's (height, width).
        partial_cells: Whether a cell that is only partly inside the image is valid.
    """

    valid_size: Int[Array | np.ndarray, "2"] | None = None
    padded_size: Size = struct.field(pytree_node=False, default=(0, 0))
    partial_cells: bool = struct.field(pytree_node=False, default=True)

    def mask_padding(self, x: Features) -> Features:
        """Zero the padding of `x`, a feature map of the batch at any stride."""
        if self.valid_size is None:
            return x
        stride = self.padded_size[0] // x.shape[1]
        rows, columns = (self.valid_size + (stride - 1) * self.partial_cells) // stride
        is_valid = (jnp.arange(x.shape[1]) < rows)[:, None] & (jnp.arange(x.shape[2]) < columns)[None]
        return jnp.where(is_valid[None, :, :, None], x, 0)


NO_PADDING = PaddingMask()


def pad_to_multiple(x: Features, divisor: int) -> Features:
    """Pad `x` with zeros at the bottom and on the right, so that its height and width are multiples of `divisor`."""
    padding = [(0, round_up(side, divisor) - side) for side in x.shape[1:3]]
    return jnp.pad(x, [(0, 0), *padding, (0, 0)])


def get_transformed_kernel(
    module: nn.Module, name: str, kernel: Kernel, compute: ComputeConfig, stride: int = 1
) -> Kernel | TransformedKernel:
    """Look up a kernel in the collection `TRANSFORMED_KERNELS`, which is filled while it is mutable.

    Args:
        module: The module that owns the kernel.
        name: The variable's name in the collection.
        kernel: The untransformed kernel.
        compute: The config of the convolution.
        stride: The stride of the convolution.

    Returns:
        The transformed kernel, or `kernel` if the collection is absent, as it is in training.
    """
    if module.has_variable(TRANSFORMED_KERNELS, name):
        return module.get_variable(TRANSFORMED_KERNELS, name)
    if module.is_initializing() or not module.is_mutable_collection(TRANSFORMED_KERNELS):
        return kernel
    transformed_kernel = compute.backend.transform_kernel(kernel, compute.dtype, stride)
    module.put_variable(TRANSFORMED_KERNELS, name, transformed_kernel)
    return transformed_kernel


class ConvBlock(nn.Module):
    """`relu(conv(x, kernel * gain) + bias + shortcut)`.

    Attributes:
        gain: The initial value of a per-channel scale, which replaces a frozen batch norm. None omits it.
    """

    features: int
    size: int = 3
    stride: int = 1
    dilation: int = 1
    relu: bool = True
    gain: float | None = None
    kernel_init: nn.initializers.Initializer = _HE_UNIFORM
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING, shortcut: Features | None = None) -> Features:
        backend = self.compute.backend
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, x.shape[-1], self.features))
        if self.gain is not None:
            gain = self.param("gain", nn.initializers.constant(self.gain), (self.features,))
            kernel = kernel * gain[None, None, None]
        kernel = get_transformed_kernel(self, "transformed_kernel", kernel, self.compute, self.stride)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))

        def apply_epilogue(output: Features, shortcut: Features | None) -> Features:
            return backend.apply_bias_activation(output, bias, shortcut, self.relu)

        x = x.astype(self.compute.dtype)
        return mask.mask_padding(backend.convolve(x, kernel, self.stride, self.dilation, apply_epilogue, shortcut))


class DensityDecoder(nn.Module):
    """3x3 convolutions, then a float32 1x1 convolution to a density channel and, with `head_sizes`, a size channel."""

    widths: tuple[int, ...]
    dilation: int = 1
    head_sizes: bool = False
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> Features:
        for index, width in enumerate(self.widths):
            x = ConvBlock(width, dilation=self.dilation, compute=self.compute, name=f"conv{index}")(x, mask)
        outputs = []
        for name in ("output", "size") if self.head_sizes else ("output",):
            layer = nn.Dense(1, kernel_init=_OUTPUT_INITIALIZER, precision=get_float32_matmul_precision(), name=name)
            outputs.append(layer(x.astype(jnp.float32)))
        return jnp.concatenate(outputs, axis=-1)


def apply_max_pool(x: Features, mask: PaddingMask, compute: ComputeConfig, size: int = 2) -> Features:
    """Halve the height and width of `x` with a `size` x `size` max pool, and zero the padding."""
    return mask.mask_padding(compute.backend.apply_max_pool(x, size))


def scale_channel_count(channel_count: int, width: float) -> int:
    """Apply the width multiplier `network.width` to a layer's `channel_count`."""
    return max(1, round(channel_count * width))
