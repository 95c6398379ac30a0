"""The light network: the first three stages of ResNet-18, fused at stride 8, and a narrow decoder."""

from collections.abc import Mapping
from functools import partial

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

_STAGE_CHANNELS = (64, 128, 256)
_ENCODER_CHANNELS = 128
_DECODER_CHANNELS = (64, 32)
_BATCH_NORM_EPSILON = 1e-5


class ResidualBlock(nn.Module):
    """ResNet's basic block."""

    features: int
    stride: int = 1
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> Features:
        make_conv = partial(ConvBlock, self.features, compute=self.compute)
        hidden = make_conv(stride=self.stride, gain=1, name="conv1")(x, mask)
        shortcut = x
        if self.stride > 1:
            shortcut = make_conv(size=1, stride=self.stride, relu=False, gain=0.7, name="shortcut")(x, mask)
        return make_conv(gain=0.2, name="conv2")(hidden, mask, shortcut)


class ResNet18(nn.Module):
    """Returns three stages' outputs, at strides 4, 8 and 16. Frozen batch norms are folded into the convolutions."""

    width: float = 1.0
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> list[Features]:
        stage_widths = [scale_channel_count(channel_count, self.width) for channel_count in _STAGE_CHANNELS]
        x = ConvBlock(stage_widths[0], size=7, stride=2, gain=1, compute=self.compute, name="stem")(x, mask)
        x = apply_max_pool(x, mask, self.compute, size=3)
        outputs = []
        for stage, features in enumerate(stage_widths, start=1):
            stride = 1 if stage == 1 else 2
            x = ResidualBlock(features, stride, self.compute, name=f"stage{stage}_0")(x, mask)
            x = ResidualBlock(features, 1, self.compute, name=f"stage{stage}_1")(x, mask)
            outputs.append(x)
        return outputs


class Encoder(nn.Module):
    """Sums the last two stages at stride 8, and the output of `branch` if there is one."""

    width: float = 1.0
    branch: nn.Module | None = None
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> Features:
        _, fine, coarse = ResNet18(self.width, self.compute, name="resnet")(x, mask)
        make_projection = partial(ConvBlock, get_feature_count(self.width), size=1, compute=self.compute)
        coarse = make_projection(relu=False, name="coarse")(coarse, mask)
        shortcut = coarse.repeat(2, axis=1).repeat(2, axis=2)
        if self.branch:
            shortcut += self.branch(x, mask)
        return make_projection(name="fine")(fine, mask, shortcut)


def get_feature_count(width: float) -> int:
    """Return the encoder's number of output channels at the width multiplier `width`."""
    return scale_channel_count(_ENCODER_CHANNELS, width)


def build_network(config: NetworkConfig, compute: ComputeConfig, branch: nn.Module | None = None) -> DensityNetwork:
    """Implement `BackboneSpec.build_network`. The output of `branch` is added to the stride-8 features."""
    encoder = Encoder(config.width, branch, compute)
    return attach_decoder(encoder, get_feature_count(config.width), config, compute)


def attach_decoder(
    encoder: nn.Module, feature_count: int, config: NetworkConfig, compute: ComputeConfig
) -> DensityNetwork:
    """Return `encoder`, which has `feature_count` output channels, followed by the light network's decoder."""
    widths = tuple(scale_channel_count(channel_count, config.width) for channel_count in _DECODER_CHANNELS)
    decoder = DensityDecoder(widths, head_sizes=config.head_sizes, compute=compute)
    return DensityNetwork(encoder, decoder, FusionConvSpec(feature_count, widths[0]), config, compute)


def _list_torch_layers() -> dict[str, tuple[str, str]]:
    """Map each `ConvBlock` of `ResNet18` to the names of its convolution and batch norm in timm."""
    layers = {"stem": ("conv1", "bn1")}
    for stage in (1, 2, 3):
        for block in (0, 1):
            name = f"stage{stage}_{block}"
            torch_name = f"layer{stage}.{block}"
            layers[f"{name}/conv1"] = (f"{torch_name}.conv1", f"{torch_name}.bn1")
            layers[f"{name}/conv2"] = (f"{torch_name}.conv2", f"{torch_name}.bn2")
            if stage > 1 and block == 0:
                layers[f"{name}/shortcut"] = (f"{torch_name}.downsample.0", f"{torch_name}.downsample.1")
    return layers


def _convert_imagenet_tensors(tensors: Mapping[str, np.ndarray]) -> Params:
    params = {}
    for name, (conv, batch_norm) in _list_torch_layers().items():
        kernel = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
        scale = tensors[f"{batch_norm}.weight"] / np.sqrt(tensors[f"{batch_norm}.running_var"] + _BATCH_NORM_EPSILON)
        bias = tensors[f"{batch_norm}.bias"] - scale * tensors[f"{batch_norm}.running_mean"]
        # Each filter is normalised to the norm of He initialisation, so that one learning rate suits every layer.
        relative_norm = np.maximum(np.sqrt((kernel**2).sum(axis=(0, 1, 2)) / 2), 1e-12)
        params[f"encoder/resnet/{name}/kernel"] = kernel / relative_norm
        params[f"encoder/resnet/{name}/gain"] = scale * relative_norm
        params[f"encoder/resnet/{name}/bias"] = bias
    return params


BACKBONE = BackboneSpec(
    build_network,
    stride=8,
    size_divisor=16,
    receptive_radius=144,
    imagenet_weights=HubWeights("timm/resnet18.a1_in1k", _convert_imagenet_tensors),
)
