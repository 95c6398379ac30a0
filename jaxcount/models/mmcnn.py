"""MCNN (Zhang et al., 2016) and MMCNN: three columns with different kernel sizes, merged by one convolution."""

import flax.linen as nn
import jax.numpy as jnp

from jaxcount.config.schema import NetworkConfig
from jaxcount.errors import InputError
from jaxcount.models.backbone import BackboneSpec
from jaxcount.models.density_network import DensityNetwork, FusionConvSpec
from jaxcount.models.layers import NO_PADDING, ConvBlock, PaddingMask, apply_max_pool, scale_channel_count
from jaxcount.ops.array_types import Features
from jaxcount.ops.dispatch import ComputeConfig

# MCNN's (kernel size, channels) per layer. At width 1.4, the last layers total MMCNN's 42 channels.
COLUMNS = {
    "large": ((9, 16), (7, 32), (7, 16), (7, 8)),
    "medium": ((7, 20), (5, 40), (5, 20), (5, 10)),
    "small": ((5, 24), (3, 48), (3, 24), (3, 12)),
}
_POOLED_LAYER_COUNT = 2


class Column(nn.Module):
    """One column, with output stride 4. `layers` is a value of `COLUMNS`."""

    layers: tuple[tuple[int, int], ...]
    config: NetworkConfig
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> Features:
        for index, (size, channel_count) in enumerate(self.layers):
            features = scale_channel_count(channel_count, self.config.width)
            relu = index < len(self.layers) - 1 or self.config.rectify_columns
            x = ConvBlock(features, size, relu=relu, compute=self.compute, name=f"conv{index}")(x, mask)
            if index < _POOLED_LAYER_COUNT:
                x = apply_max_pool(x, mask, self.compute)
        return x


class MultiColumnEncoder(nn.Module):
    """Concatenates the columns' outputs.

    Attributes:
        active_column: "all", or the one column that a training stage uses. Its output is multiplied by the number
            of columns and the others are zero, so the whole network later starts as the columns' average.
    """

    config: NetworkConfig
    compute: ComputeConfig = ComputeConfig()
    active_column: str = "all"

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> Features:
        outputs = []
        for name in self.config.columns:
            output = Column(COLUMNS[name], self.config, self.compute, name=name)(x, mask)
            if self.active_column == name:
                output = output * len(self.config.columns)
            elif self.active_column != "all":
                output = jnp.zeros_like(output)
            outputs.append(output)
        return jnp.concatenate(outputs, axis=-1)


def build_network(config: NetworkConfig, compute: ComputeConfig) -> DensityNetwork:
    """Implement `BackboneSpec.build_network`."""
    if config.head_sizes:
        raise InputError("network.head_sizes = true requires a backbone with a decoder, which mmcnn lacks")
    channel_count = sum(scale_channel_count(COLUMNS[name][-1][1], config.width) for name in config.columns)
    fusion = FusionConvSpec(channel_count, 1, size=config.merge, relu=False, gain=0.01)
    return DensityNetwork(MultiColumnEncoder(config, compute), None, fusion, config, compute)


BACKBONE = BackboneSpec(build_network, stride=4, size_divisor=4, receptive_radius=48)
