"""`BackboneSpec`: the description of a family of networks."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcount.config.schema import NetworkConfig
from jaxcount.models.density_network import DensityNetwork
from jaxcount.ops.dispatch import ComputeConfig

# Parameters by path, such as "encoder/conv0/kernel". The paths of BatchNorm statistics start with "batch_stats/".
type Params = dict[str, np.ndarray]


class HubWeights(NamedTuple):
    """A Hugging Face repository, and the function that converts its tensors."""

    repository: str
    convert_tensors: Callable[[Mapping[str, np.ndarray]], dict[str, Any]]


class BackboneSpec(NamedTuple):
    """A value of `network.backbone`.

    Attributes:
        build_network: Builds the Flax module.
        stride: The side of a density map's cell, in pixels.
        size_divisor: Images are padded to a multiple of this.
        receptive_radius: The overlap of tiles, in pixels. No convolution reaches further from a cell.
        imagenet_weights: The encoder's initial parameters, if it has an ImageNet checkpoint.
        frozen_weights: The collection `PRETRAINED`, which a model directory does not store.
        is_plugin: Whether the encoder is a third party's module. Its output can depend on the padding of an image
            and, in training, on the other images in the batch.
    """

    build_network: Callable[[NetworkConfig, ComputeConfig], DensityNetwork]
    stride: int
    size_divisor: int
    receptive_radius: int
    imagenet_weights: HubWeights | None = None
    frozen_weights: HubWeights | None = None
    is_plugin: bool = False
