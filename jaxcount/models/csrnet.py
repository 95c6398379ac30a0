"""CSRNet (Li et al., 2018): the first ten convolutions of VGG-16, and a dilated decoder."""

from collections.abc import Mapping

import flax.linen as nn
import numpy as np

from jaxcount.config.schema import NetworkConfig
from jaxcount.models.backbone import BackboneSpec, HubWeights, Params
from jaxcount.models.density_network import DensityNetwork, FusionConvSpec
from jaxcount.models.layers import (
    NO_PADDING,
    ConvBlock,
    DensityDecoder,
    PaddingMask,
    apply_max_pool,
    scale_channel_count,
)
from jaxcount.ops.array_types import Features
from jaxcount.ops.dispatch import ComputeConfig

_STAGE_CHANNELS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512))
_DECODER_CHANNELS = (512, 512, 256, 128, 64)
_DECODER_DILATION = 2
# The index of each convolution in PyTorch's `nn.Sequential`.
TORCH_LAYER_INDICES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21)


class VGG16(nn.Module):
    """The first four stages of VGG-16, with output stride 8."""

    width: float = 1.0
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> Features:
        layer_index = 0
        for stage_index, channel_counts in enumerate(_STAGE_CHANNELS):
            if stage_index > 0:
                x = apply_max_pool(x, mask, self.compute)
            for channel_count in channel_counts:
                features = scale_channel_count(channel_count, self.width)
                x = ConvBlock(features, compute=self.compute, name=f"conv{layer_index}")(x, mask)
                layer_index += 1
        return x


def build_network(config: NetworkConfig, compute: ComputeConfig) -> DensityNetwork:
    """Implement `BackboneSpec.build_network`."""
    widths = tuple(scale_channel_count(channel_count, config.width) for channel_count in _DECODER_CHANNELS)
    fusion = FusionConvSpec(widths[0], widths[0], dilation=_DECODER_DILATION, gain=0.3)
    decoder = DensityDecoder(widths, _DECODER_DILATION, config.head_sizes, compute)
    return DensityNetwork(VGG16(config.width, compute), decoder, fusion, config, compute)


def _convert_imagenet_tensors(tensors: Mapping[str, np.ndarray]) -> Params:
    params = {}
    for index, torch_index in enumerate(TORCH_LAYER_INDICES):
        params[f"encoder/conv{index}/kernel"] = tensors[f"features.{torch_index}.weight"].transpose(2, 3, 1, 0)
        params[f"encoder/conv{index}/bias"] = tensors[f"features.{torch_index}.bias"]
    return params


BACKBONE = BackboneSpec(
    build_network,
    stride=8,
    size_divisor=8,
    receptive_radius=144,
    imagenet_weights=HubWeights("timm/vgg16.tv_in1k", _convert_imagenet_tensors),
)
