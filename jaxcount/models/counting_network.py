"""Any model as a plain Flax module, for a user's own JAX code."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxcount.errors import InputError, expand_user
from jaxcount.geometry import compute_grid_size
from jaxcount.models.backbone import BackboneSpec
from jaxcount.models.density_network import DensityNetwork, Outputs
from jaxcount.models.layers import BATCH_STATS, PaddingMask, pad_to_multiple
from jaxcount.models.registry import (
    build_network,
    check_param_shapes,
    flatten_variables,
    get_backbone_spec,
    load_pretrained_variables,
    make_variables,
    set_backbone_training,
)
from jaxcount.models.serialization import Model, load_model, save_model


@dataclass(frozen=True, eq=False)
class _Architecture:
    """A model without weights, and its unbound networks, which Flax does not adopt from inside this class."""

    model: Model
    backbone: BackboneSpec
    inference_network: DensityNetwork
    training_network: DensityNetwork


class CountingNetwork(nn.Module):
    """A Flax module from RGB images of any size to density maps, which `load_network` returns.

    It computes in float32 with plain `lax` operations, so every JAX transformation applies to it.
    """

    architecture: _Architecture

    @property
    def stride(self) -> int:
        """The side of a density map's cell, in pixels."""
        return self.architecture.backbone.stride

    def __call__(
        self, images: ArrayLike, references: ArrayLike | None = None, *, train: bool = False
    ) -> Float[Array, "*images rows columns"]:
        """Predict density maps.

        Args:
            images: RGB values from 0 to 255, of shape (images, height, width, 3). The first axis is optional.
            references: Other frames of the same camera and size: (frames, height, width, 3), which all images share,
                or (images, frames, height, width, 3). A one-stream model ignores them.
            train: Whether a plug-in backbone's BatchNorm and dropout layers are in training mode.

        Returns:
            People per cell, of shape (images, ceil(height / stride), ceil(width / stride)).

        Raises:
            InputError: An argument has an invalid shape.
        """
        return self._predict_outputs(images, references, train)[..., 0]

    def predict_head_sizes(
        self, images: ArrayLike, references: ArrayLike | None = None, *, train: bool = False
    ) -> Float[Array, "*images rows columns"]:
        """As `__call__`, but return the head size at each cell, in pixels. This requires `network.head_sizes`."""
        if not self.architecture.model.config.head_sizes:
            raise InputError("this model predicts no head sizes, because its network.head_sizes is false")
        return jnp.exp(self._predict_outputs(images, references, train)[..., 1])

    @nn.nowrap
    def _predict_outputs(self, images: ArrayLike, references: ArrayLike | None, train: bool) -> Array:
        images = jnp.asarray(images)
        if images.ndim not in (3, 4) or images.shape[-1] != 3 or not images.size:
            raise InputError(f"images must have shape (images, height, width, 3), got {images.shape}")
        batch = images if images.ndim == 4 else images[None]
        reference_sets = None
        if references is not None and self.architecture.model.config.streams == 2:
            reference_sets = _reshape_references(jnp.asarray(references), batch.shape)

        network = self.architecture.training_network if train else self.architecture.inference_network
        predict = partial(_predict_batch, backbone=self.architecture.backbone)
        if jax.typeof(batch).sharding.mesh.explicit_axes and not self.is_initializing():
            outputs = self._apply_with_auto_axes(network, predict, batch, reference_sets)
        else:
            # The network shares this module's scope, so the variables have the paths of the model file.
            outputs = predict(network.copy(parent=self.scope), batch, reference_sets)
        return outputs if images.ndim == 4 else outputs[0]

    @nn.nowrap
    def _apply_with_auto_axes(
        self, network: DensityNetwork, method: Callable[..., Array], batch: Array, reference_sets: Array | None
    ) -> Array:
        """Let the compiler partition the network. Explicit mesh axes have no rule for a convolution's gradient."""
        assert self.scope
        rngs = {name: rng.as_jax_rng() for name, rng in self.scope.rngs.items()}
        mutable = [BATCH_STATS] if self.is_mutable_collection(BATCH_STATS) else []

        def apply_network(variables: Any, rngs: Any, *inputs: Array | None) -> Any:
            return network.apply(variables, *inputs, method=method, rngs=rngs, mutable=mutable)

        sharding = jax.typeof(batch).sharding
        output_shardings = (sharding.update(spec=sharding.spec[:1]), sharding.update(spec=()))
        apply = jax.sharding.auto_axes(apply_network, axes=sharding.mesh.explicit_axes, out_sharding=output_shardings)
        outputs, collections = jax.jit(apply)(self.variables, rngs, batch, reference_sets)
        for name, statistics in collections.get(BATCH_STATS, {}).items():
            self.put_variable(BATCH_STATS, name, statistics)
        return outputs


def load_network(model: str | os.PathLike[str] | None = None) -> tuple[CountingNetwork, dict[str, Any]]:
    """Load a model as a Flax module and its variables.

    The module runs the network at the images' own resolution, without scale selection or calibration.

    Args:
        model: A bundled model's name, a model or run directory, or a published weights file. The default is "light".

    Returns:
        The module, and its variables: "params", and also "batch_stats" for a backbone with BatchNorm, or
        "pretrained" for the large model's frozen ViT.

    Raises:
        InputError: `model` is not a valid model, or its backbone's plug-in is not installed.

    Example:
        >>> module, variables = load_network("light")
        >>> jax.eval_shape(module.apply, variables, np.zeros((2, 100, 75, 3))).shape
        (2, 13, 10)
    """
    loaded_model = load_model(model)
    network = build_network(loaded_model.config)
    architecture = _Architecture(
        model=replace(loaded_model, weights={}, directory=None),
        backbone=get_backbone_spec(loaded_model.config),
        inference_network=network,
        training_network=set_backbone_training(network),
    )
    variables = make_variables(loaded_model.weights) | load_pretrained_variables(loaded_model.config)
    return CountingNetwork(architecture), jax.tree.map(jnp.asarray, variables)


def save_network(module: CountingNetwork, variables: dict[str, Any], directory: str | os.PathLike[str]) -> None:
    """Write a model directory, which every command and `Counter.load` accept.

    Args:
        module: A module that `load_network` returned.
        variables: Its variables, typically after training. The collection "pretrained" is not stored.
        directory: The directory to create.

    Raises:
        InputError: `directory` exists, or `variables` do not fit `module` or are not finite.
    """
    path = expand_user(os.fspath(directory))
    if path.exists():
        raise InputError(f"{path}: already exists; choose another directory")
    model = module.architecture.model
    weights = {name: np.array(value, np.float32) for name, value in flatten_variables(variables).items()}
    check_param_shapes(model.config, weights)
    for name, value in weights.items():
        if not np.isfinite(value).all():
            raise InputError(f"parameter {name} contains values that are not finite")
    save_model(replace(model, weights=weights), {}, path)


def _predict_batch(
    network: DensityNetwork, batch: Array, reference_sets: Array | None, backbone: BackboneSpec
) -> Outputs:
    """Pad `batch`, run the bound `network` on it, and crop the outputs."""
    size = (batch.shape[1], batch.shape[2])
    batch = pad_to_multiple(batch, backbone.size_divisor)
    padded_size = (batch.shape[1], batch.shape[2])
    mask = PaddingMask(None if size == padded_size else np.array(size), padded_size, network.config.partial_cells)
    reference_features = None
    if reference_sets is not None:
        frames = pad_to_multiple(reference_sets.reshape(-1, *size, 3), backbone.size_divisor)
        features = network.encode_reference(frames, mask)
        reference_features = features.reshape(*reference_sets.shape[:2], *features.shape[1:]).mean(axis=1)
    rows, columns = compute_grid_size(size, backbone.stride)
    return network.predict_with_reference(batch, reference_features, 1.0, mask)[:, :rows, :columns]


def _reshape_references(references: Array, batch_shape: tuple[int, ...]) -> Array:
    """Return `references` with the shape (1 or images, frames, height, width, 3)."""
    image_count, height, width, _ = batch_shape
    has_valid_axes = references.shape[:-4] in ((), (image_count,))
    if references.shape[-3:] != (height, width, 3) or not has_valid_axes or not references.size:
        raise InputError(
            f"references must have shape (frames, {height}, {width}, 3) or ({image_count}, frames, {height}, "
            f"{width}, 3), got {references.shape}"
        )
    return jnp.expand_dims(references, range(5 - references.ndim))
