"""The adapter that makes a backbone of a plain Flax module."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxcount.config.schema import NetworkConfig
from jaxcount.errors import InputError
from jaxcount.geometry import compute_grid_size, round_up
from jaxcount.models import light
from jaxcount.models.backbone import BackboneSpec
from jaxcount.models.density_network import DensityNetwork
from jaxcount.models.layers import BATCH_STATS, NO_PADDING, PaddingMask, pad_to_multiple
from jaxcount.models.preprocessing import preprocess_images
from jaxcount.ops.array_types import Features
from jaxcount.ops.dispatch import ComputeConfig
from jaxcount.plugins import Plugin, format_exception

# A module's optional attributes, in pixels, as (default, maximum).
_ATTRIBUTES = {"size_divisor": (32, 64), "receptive_radius": (256, 512)}
# The number of 3x3 convolutions that follow the backbone.
_DECODER_DEPTH = 3
# The conventional names of a module's mode parameter, and their values in training.
_TRAINING_ARGUMENTS = {"train": True, "training": True, "deterministic": False, "use_running_average": False}


class PluginEncoder(nn.Module):
    """Runs `backbone` on inputs that are padded to multiples of `size_divisor`, in training mode if `train`."""

    backbone: nn.Module
    stride: int
    size_divisor: int
    train: bool = False

    def __call__(self, x: Features, mask: PaddingMask = NO_PADDING) -> Features:
        rows, columns = compute_grid_size((x.shape[1], x.shape[2]), self.stride)
        mode_arguments = _get_mode_arguments(self.backbone, self.train)
        features = self.backbone(pad_to_multiple(x, self.size_divisor), **mode_arguments)
        return mask.mask_padding(features[:, :rows, :columns])


@cache
def build_plugin_spec(plugin: Plugin, config: NetworkConfig) -> BackboneSpec:
    """Construct a plug-in's module, and infer its stride and its channel count from abstract evaluation.

    Args:
        plugin: A Flax module class, or a function that returns a module.
        config: Provides the options and the input's preprocessing.

    Returns:
        The spec of the module followed by the light network's decoder.

    Raises:
        InputError: The module fails, or does not meet the requirements in docs/extending.md.
    """
    subject = f"the backbone {plugin.name!r}"
    if isinstance(plugin.function, nn.Module):
        raise InputError(f"{subject} must be a module class or a function that returns a module, not an instance")
    plugin.check_options("network.options", config.options)
    module = _call_plugin(subject, partial(plugin.function, **config.options))
    if not isinstance(module, nn.Module):
        raise InputError(f"{subject} must return a flax.linen.Module, got {type(module).__name__}")
    size_divisor = _get_attribute(subject, module, "size_divisor")
    stride, channel_count = _infer_output_shape(subject, module, size_divisor, config)
    receptive_radius = _get_attribute(subject, module, "receptive_radius") + _DECODER_DEPTH * stride

    def build_network(config: NetworkConfig, compute: ComputeConfig) -> DensityNetwork:
        return light.attach_decoder(PluginEncoder(module, stride, size_divisor), channel_count, config, compute)

    return BackboneSpec(build_network, stride, size_divisor, round_up(receptive_radius, size_divisor), is_plugin=True)


def _get_mode_arguments(module: nn.Module, train: bool) -> dict[str, Any]:
    parameters = inspect.signature(module.__call__).parameters
    return {name: value == train for name, value in _TRAINING_ARGUMENTS.items() if name in parameters}


def _get_attribute(subject: str, module: nn.Module, name: str) -> int:
    default, maximum = _ATTRIBUTES[name]
    value = getattr(module, name, default)
    if not isinstance(value, int) or not 1 <= value <= maximum:
        raise InputError(f"{subject} has {name} = {value!r}, which must be an integer from 1 to {maximum}")
    return value


def _call_plugin(subject: str, function: Callable[[], Any]) -> Any:
    try:
        return function()
    # This is third-party code, which can raise anything.
    except Exception as error:
        raise InputError(f"{subject} raised {format_exception(error)}") from error


def _infer_output_shape(subject: str, module: nn.Module, size_divisor: int, config: NetworkConfig) -> tuple[int, int]:
    """Return the stride and the channel count. Inference on a second size detects size-dependent parameters."""
    height = 5 * size_divisor
    width = 7 * size_divisor

    def initialize_and_apply() -> tuple[Any, Any]:
        x = preprocess_images(jnp.zeros((1, height, width, 3)), config.pixels)
        mode_arguments = _get_mode_arguments(module, train=False)
        variables = module.init(jax.random.key(0), x[:, :size_divisor, :size_divisor], **mode_arguments)
        return variables, module.apply(variables, x, **mode_arguments)

    variables, features = _call_plugin(subject, partial(jax.eval_shape, initialize_and_apply))
    other_collections = sorted(variables.keys() - {"params", BATCH_STATS})
    if other_collections:
        raise InputError(f"{subject} has the collection {other_collections[0]!r}, which a model cannot store")
    shape: tuple[int, ...] = getattr(features, "shape", ())
    stride = height // shape[1] if len(shape) == 4 else 0
    if not stride or size_divisor % stride or shape[:3] != (1, height // stride, width // stride):
        raise InputError(
            f"{subject} must return one array of shape (images, height / stride, width / stride, channels), where "
            f"stride divides size_divisor = {size_divisor}; for {height} x {width} pixels it returned "
            f"{shape or type(features).__name__}"
        )
    return stride, features.shape[3]
