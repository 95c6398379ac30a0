"""The large network: the light network, with DINOv2 tokens added to its stride-8 features."""

from collections.abc import Mapping
from typing import Any, cast

import flax.linen as nn
import numpy as np

from jaxcount.config.schema import NetworkConfig
from jaxcount.models import light, vit
from jaxcount.models.backbone import HubWeights
from jaxcount.models.density_network import DensityNetwork
from jaxcount.models.layers import NO_PADDING, PRETRAINED, ConvBlock, PaddingMask
from jaxcount.models.preprocessing import Images, preprocess_images
from jaxcount.ops.array_types import Features
from jaxcount.ops.dispatch import ComputeConfig

# The variable collection that replaces the ViT's output.
_CACHED_TOKENS = "cached_tokens"


class TokenBranch(nn.Module):
    """ViT tokens, projected and pixel-shuffled from stride 16 to `features` channels at stride 8."""

    features: int
    adapter_rank: int
    compute: ComputeConfig = ComputeConfig()

    @nn.compact
    def __call__(self, images: Features, mask: PaddingMask = NO_PADDING) -> Features:
        tokens = self.get_variable(_CACHED_TOKENS, "tokens")
        if tokens is None:
            tokens = vit.VisionTransformer(self.adapter_rank, self.compute, name="vit")(images, mask)
        # With zero initialisation, a large network that starts from a light model's weights gives that model's output.
        projection = ConvBlock(
            4 * self.features,
            size=1,
            relu=False,
            gain=1,
            kernel_init=nn.initializers.zeros,
            compute=self.compute,
            name="projection",
        )
        projected = projection(tokens, mask)
        image_count, rows, columns, _ = projected.shape
        cells = projected.reshape(image_count, rows, columns, 2, 2, self.features).swapaxes(2, 3)
        return cells.reshape(image_count, 2 * rows, 2 * columns, self.features)


def build_network(config: NetworkConfig, compute: ComputeConfig) -> DensityNetwork:
    """Implement `BackboneSpec.build_network`."""
    branch = TokenBranch(light.get_feature_count(config.width), config.adapter_rank, compute)
    return light.build_network(config, compute, branch)


def compute_tokens(pretrained_variables: dict[str, Any], images: Images, compute: ComputeConfig) -> Features:
    """Run the ViT of a network that has no adapters.

    Args:
        pretrained_variables: The result of `load_pretrained_variables`.
        images: RGB values from 0 to 255.
        compute: The dtype and algorithm.

    Returns:
        The tokens, for `make_token_variables`.
    """
    variables = {PRETRAINED: pretrained_variables[PRETRAINED]["encoder"]["branch"]["vit"]}
    tokens = vit.VisionTransformer(compute=compute).apply(variables, preprocess_images(images, "imagenet"))
    return cast(Features, tokens)


def make_token_variables(tokens: Features) -> dict[str, Any]:
    """Return the collection with which the network reads `tokens` and does not run its ViT."""
    return {_CACHED_TOKENS: {"encoder": {"branch": {"tokens": tokens}}}}


def _convert_vit_tensors(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return {"encoder": {"branch": {"vit": {"weights": vit.convert_weights(tensors)}}}}


BACKBONE = light.BACKBONE._replace(
    build_network=build_network, frozen_weights=HubWeights(vit.REPOSITORY, _convert_vit_tensors)
)
