"""The learning rate schedule, the Optax chain, and Muon."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxcount.config.schema import Config, StageConfig
from jaxcount.runtime.devices import get_float32_matmul_precision
from jaxcount.training.objective import CAMERA_LAYER
from jaxcount.training.stages import compute_stage_steps

_MAX_WARMUP_STEPS = 100
_SGD_MOMENTUM = 0.9
_MUON_MOMENTUM = 0.95
# Five Newton-Schulz iterations of this odd quintic map every singular value in [0.002, 1] to approximately 1.
_NEWTON_SCHULZ_ITERATIONS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
# The typical RMS of Adam's updates, so that one learning rate suits both optimisers.
_MUON_UPDATE_RMS = 0.2


@dataclass(frozen=True)
class OptimizerConfig:
    """The settings that determine one stage's optimiser. `decay_steps` is None for a constant learning rate."""

    name: str
    learning_rate: float
    decay_steps: int | None
    max_gradient_norm: float
    weight_decay: float
    camera_layer_factor: float

    @classmethod
    def from_config(cls, config: Config, stage: StageConfig) -> Self:
        training = config.training
        return cls(
            name=training.optimizer,
            learning_rate=training.learning_rate * stage.learning_rate_factor,
            decay_steps=compute_stage_steps(config, stage) if training.schedule == "cosine" else None,
            max_gradient_norm=training.clip,
            weight_decay=training.weight_decay,
            camera_layer_factor=config.camera_layer.learning_rate_factor,
        )


def make_optimizer(config: OptimizerConfig) -> optax.GradientTransformation:
    """Return the optimiser for a flat dict of parameters. The order of the chain is part of the checkpoint format."""
    preconditioners = {"adam": optax.scale_by_adam, "muon": scale_by_muon, "sgd": partial(optax.trace, _SGD_MOMENTUM)}
    return optax.chain(
        optax.clip_by_global_norm(config.max_gradient_norm),
        preconditioners[config.name](),
        optax.add_decayed_weights(config.weight_decay, _make_kernel_mask),
        optax.masked(optax.scale(config.camera_layer_factor), _make_camera_layer_mask),
        optax.scale_by_learning_rate(_make_schedule(config)),
    )


def scale_by_muon() -> optax.GradientTransformation:
    """Return Muon (Jordan et al., 2024) for convolution kernels, and Adam for all other parameters.

    Muon's update is the orthogonalised Nesterov momentum. The labels "kernel" and "other" are stored in checkpoints.
    """
    orthogonalize = optax.stateless(lambda updates, _: jax.tree.map(orthogonalize_update, updates))
    muon = optax.chain(optax.trace(_MUON_MOMENTUM, nesterov=True), orthogonalize)
    return optax.partition({"kernel": muon, "other": optax.scale_by_adam()}, _make_muon_labels)


def orthogonalize_update(update: Array) -> Array:
    """Approximate `U V^T`, where `U S V^T` is the SVD of `update` as an (inputs, output channels) matrix.

    Each Newton-Schulz iteration is `X <- X (a I + b G + c G^2)`, with `G = X^T X`. Optax iterates on `X`. This
    iterates on the much smaller `G` and multiplies `X` once, which is faster on a CPU.

    Args:
        update: The momentum of a convolution kernel.

    Returns:
        An array of the same shape, with an RMS of approximately 0.2.
    """
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = update.reshape(-1, update.shape[-1])
    is_wide = matrix.shape[0] < matrix.shape[1]
    if is_wide:
        matrix = matrix.T
    with jax.default_matmul_precision(get_float32_matmul_precision()):
        gram = matrix.T @ matrix
        squared_norm = jnp.trace(gram) + 1e-20
        identity = jnp.eye(len(gram))
        gram /= squared_norm
        factor_product = identity
        for _ in range(_NEWTON_SCHULZ_ITERATIONS):
            factor = linear * identity + cubic * gram + quintic * (gram @ gram)
            gram = factor @ gram @ factor
            factor_product @= factor
        matrix @= factor_product * (_MUON_UPDATE_RMS * jnp.sqrt(len(matrix) / squared_norm))
    if is_wide:
        matrix = matrix.T
    return matrix.reshape(update.shape)


def _make_schedule(config: OptimizerConfig) -> optax.ScalarOrSchedule:
    if config.decay_steps is None:
        return config.learning_rate
    return optax.warmup_cosine_decay_schedule(
        init_value=config.learning_rate / 20,
        peak_value=config.learning_rate,
        warmup_steps=min(_MAX_WARMUP_STEPS, config.decay_steps // 10),
        decay_steps=config.decay_steps,
        end_value=config.learning_rate / 100,
    )


def _make_kernel_mask(params: Any) -> dict[str, bool]:
    return {name: "kernel" in name for name in params}


def _make_camera_layer_mask(params: Any) -> dict[str, bool]:
    return {name: name in CAMERA_LAYER for name in params}


def _make_muon_labels(params: Any) -> Any:
    return jax.tree.map(lambda value: "kernel" if value.ndim == 4 else "other", params)
