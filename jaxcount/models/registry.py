"""Building a network from its config, and creating or loading its initial weights."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxcount.config.schema import NetworkConfig
from jaxcount.errors import InputError, wrap_read_errors
from jaxcount.models import csrnet, large, light, mmcnn
from jaxcount.models.backbone import BackboneSpec, HubWeights, Params
from jaxcount.models.density_network import DensityNetwork
from jaxcount.models.layers import BATCH_STATS, PRETRAINED
from jaxcount.models.plugin_backbone import PluginEncoder, build_plugin_spec
from jaxcount.ops.dispatch import ComputeConfig
from jaxcount.plugins import PluginRegistry

BACKBONES = {"light": light.BACKBONE, "large": large.BACKBONE, "csrnet": csrnet.BACKBONE, "mmcnn": mmcnn.BACKBONE}
_PLUGINS = PluginRegistry("backbone", "jaxcount.backbones", BACKBONES)
_BATCH_STATS_PREFIX = f"{BATCH_STATS}/"
_HUB_FILENAME = "model.safetensors"
_PLAIN_FLOAT32 = ComputeConfig()


def register_backbone(name: str, factory: Callable[..., nn.Module]) -> None:
    """Make a backbone available in this process, as the entry point group `jaxcount.backbones` does.

    Args:
        name: The value of `network.backbone`. A later call with the same name replaces the backbone.
        factory: A Flax module class, or a function that returns a module, whose keyword arguments are
            `network.options`. The module maps normalised images to features of shape (images, height / stride,
            width / stride, channels). If its `__call__` has a parameter `train`, that is true during training.

    Raises:
        InputError: `name` is that of a built-in backbone, or `factory` is not callable.

    Example:
        >>> register_backbone("patches", lambda channels=16: nn.Conv(channels, (8, 8), strides=8))
    """
    _PLUGINS.register_plugin(name, factory)


def get_backbone_spec(config: NetworkConfig) -> BackboneSpec:
    """Look up `config.backbone`, and raise `InputError` if it is unknown or is an invalid plug-in."""
    if config.backbone not in BACKBONES:
        return build_plugin_spec(_PLUGINS.load_plugin(config.backbone, "network.backbone"), config)
    if config.options:
        raise InputError(f"network.options applies only to a plug-in, but network.backbone is {config.backbone!r}")
    return BACKBONES[config.backbone]


def build_network(config: NetworkConfig, compute: ComputeConfig = _PLAIN_FLOAT32) -> DensityNetwork:
    """Build a network for inference.

    Args:
        config: The architecture.
        compute: The dtype and algorithm. The default supports `jax.jvp`, `jax.vmap` and `jax.hessian`.

    Returns:
        The Flax module. Its parameters do not depend on `compute`.
    """
    return get_backbone_spec(config).build_network(config, compute)


def build_training_network(config: NetworkConfig, compute: ComputeConfig, column: str = "all") -> DensityNetwork:
    """Build the network that a training loss differentiates.

    Args:
        config: The architecture.
        compute: The dtype and algorithm.
        column: The stage's MMCNN column, or "all". Other backbones ignore it.

    Returns:
        The module of `build_network`, with the output activation's training gradient.
    """
    network = build_network(config, compute)
    encoder = network.encoder
    if isinstance(encoder, mmcnn.MultiColumnEncoder):
        encoder = encoder.clone(active_column=column)
    return network.clone(encoder=encoder, training=True)


def set_backbone_training(network: DensityNetwork) -> DensityNetwork:
    """Return `network` with its plug-in backbone, if it has one, in the training mode of BatchNorm and dropout."""
    if not isinstance(network.encoder, PluginEncoder):
        return network
    return network.clone(encoder=network.encoder.clone(train=True))


def is_batch_statistic(path: str) -> bool:
    """Return whether `path` names a running statistic, which a forward pass updates and an optimiser does not."""
    return path.startswith(_BATCH_STATS_PREFIX)


def make_variables(params: dict[str, Any]) -> dict[str, Any]:
    """Nest parameters that are keyed by path into the variables of `network.apply`."""
    variables = {path if is_batch_statistic(path) else f"params/{path}": value for path, value in params.items()}
    return unflatten_dict(variables, sep="/")


def flatten_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `make_variables`. Other collections than "params" and "batch_stats" are dropped."""
    collections = {name: variables[name] for name in ("params", BATCH_STATS) if name in variables}
    flattened = flatten_dict(nn.unbox(collections), sep="/")
    return {path.removeprefix("params/"): value for path, value in flattened.items()}


def initialize_params(config: NetworkConfig, seed: int) -> Params:
    """Return random initial parameters by path, which depend only on `config` and `seed`."""
    # This generator compiles several times faster than the default one.
    key = jax.random.key(seed, impl="unsafe_rbg")
    return jax.device_get(jax.jit(_sample_params, static_argnums=(0, 1))(get_backbone_spec(config), config, key))


def get_param_shapes(config: NetworkConfig) -> dict[str, tuple[int, ...]]:
    """Return each parameter's shape by path, without allocating the parameters."""
    return _infer_param_shapes(get_backbone_spec(config), config)


def check_param_shapes(config: NetworkConfig, params: Params) -> None:
    """Raise `InputError` unless `params` has exactly the paths and the shapes of the network of `config`."""
    expected_shapes = get_param_shapes(config)
    shapes = {path: value.shape for path, value in params.items()}
    for path in sorted(shapes | expected_shapes):
        if shapes.get(path) != expected_shapes.get(path):
            raise InputError(
                f"the weights do not fit the backbone {config.backbone!r}: {path} is "
                f"{shapes.get(path, 'absent')} in the weights, and {expected_shapes.get(path, 'absent')} in the network"
            )


def load_imagenet_params(config: NetworkConfig) -> Params:
    """Return the encoder's ImageNet parameters by path, and raise `InputError` if `config` has none."""
    hub_weights = get_backbone_spec(config).imagenet_weights
    if not hub_weights or config.width != 1 or config.pixels != "imagenet":
        raise InputError(f'this {config.backbone} network has no ImageNet weights; set training.start = "random"')
    params = _load_hub_weights(hub_weights)
    return {path: np.ascontiguousarray(value, np.float32) for path, value in params.items()}


def load_pretrained_variables(config: NetworkConfig) -> dict[str, Any]:
    """Return the frozen collections that `network.apply` needs beside the parameters; empty for most backbones."""
    hub_weights = get_backbone_spec(config).frozen_weights
    if not hub_weights:
        return {}
    if config.pixels != "imagenet":
        raise InputError(f'network.backbone = "{config.backbone}" requires network.pixels = "imagenet"')
    return {PRETRAINED: _load_hub_weights(hub_weights)}


@cache
def _infer_param_shapes(backbone: BackboneSpec, config: NetworkConfig) -> dict[str, tuple[int, ...]]:
    params = jax.eval_shape(lambda: _sample_params(backbone, config, jax.random.key(0)))
    return {path: value.shape for path, value in params.items()}


def _sample_params(backbone: BackboneSpec, config: NetworkConfig, key: jax.Array) -> dict[str, jax.Array]:
    def run_all_layers(network: DensityNetwork) -> None:
        density_maps = network(jnp.zeros((1, 2, 32, 32, 3)), jnp.ones(1))
        if config.count_head:
            network.predict_count(density_maps[0])

    variables = backbone.build_network(config, _PLAIN_FLOAT32).init(key, method=run_all_layers)
    return {path: value.astype(jnp.float32) for path, value in flatten_variables(variables).items()}


def _load_hub_weights(hub_weights: HubWeights) -> dict[str, Any]:
    """Read a repository from the Hugging Face cache, and download it only if it is absent."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors.numpy import load_file

    path = try_to_load_from_cache(hub_weights.repository, _HUB_FILENAME)
    if not isinstance(path, str):
        try:
            path = hf_hub_download(hub_weights.repository, _HUB_FILENAME)
        except OSError as error:
            raise InputError(f"{hub_weights.repository}: cannot be fetched from Hugging Face: {error}") from error
    with wrap_read_errors(path, "pretrained weights"):
        tensors = load_file(path)
    return hub_weights.convert_tensors(tensors)
