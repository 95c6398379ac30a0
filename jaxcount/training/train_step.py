"""The training state, and the jitted data-parallel step that updates it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from jaxcount.config.schema import CameraLayerConfig, Config, StageConfig
from jaxcount.errors import InputError
from jaxcount.models.registry import get_backbone_spec, is_batch_statistic
from jaxcount.runtime import devices
from jaxcount.training.batch_loader import Batch
from jaxcount.training.losses import compute_multitask_penalty
from jaxcount.training.objective import CAMERA_LAYER, Constants, ObjectiveConfig, ParamTree, compute_loss_and_statistics
from jaxcount.training.optimizers import OptimizerConfig, make_optimizer
from jaxcount.training.stages import is_trained

# Early in a stage, the moving average spans about `1 / _AVERAGE_WARMUP` of the steps, to forget the initial weights.
_AVERAGE_WARMUP = 10
_MAX_CACHED_STEPS = 16


class TrainState(NamedTuple):
    """The arrays that a step updates.

    Attributes:
        trained: The parameters that the current stage trains.
        frozen: The other parameters, and the BatchNorm statistics, which the optimiser does not update.
        optimizer: The optimiser's state for `trained`.
        average: The exponential moving average of `trained`, or None if `training.average_decay` is 0.
    """

    trained: ParamTree
    frozen: ParamTree
    optimizer: optax.OptState
    average: ParamTree | None = None

    def get_params(self) -> ParamTree:
        """Return every parameter; for the trained ones, the moving average if there is one."""
        return (self.average or self.trained) | self.frozen


type TrainStep = Callable[..., tuple[TrainState, Array]]


@dataclass(frozen=True)
class _StepConfig:
    """Everything that a step depends on, and therefore its cache key."""

    objective: ObjectiveConfig
    optimizer: OptimizerConfig
    average_decay: float
    camera_layer: CameraLayerConfig
    # Divides the camera layer's penalty; None without that layer.
    frame_count: int | None
    # If set, only this many leading groups of each microbatch enter the network; the others are padding.
    unpadded_group_count: int | None


def create_train_state(config: Config, stage: StageConfig, params: ParamTree) -> TrainState:
    """Create the state at the start of a stage.

    Args:
        config: The run's config.
        stage: Selects the frozen parameters.
        params: Every parameter.

    Returns:
        A state with a new optimiser state. It shares no buffers with `params`, so a step may donate it.
    """
    frozen = {name: value for name, value in params.items() if not is_trained(stage, name)}
    trained = {name: value for name, value in params.items() if name not in frozen}
    average = trained if config.training.average_decay else None
    return _initialize_state(OptimizerConfig.from_config(config, stage), trained, frozen, average)


def make_train_step(config: Config, stage: StageConfig, mesh: Mesh, frame_count: int) -> TrainStep:
    """Return the jitted step of a stage. Configs that differ only in settings that it does not read share one step.

    Args:
        config: The run's config.
        stage: The stage to train.
        mesh: The devices over which the batch is sharded.
        frame_count: The number of training frames.

    Returns:
        `step(state, batch, stage_step, constants) -> (state, loss)`. It donates `state`, and the leading axes of
        `batch` are (microbatches, groups).
    """
    step_config = _StepConfig(
        objective=ObjectiveConfig.from_config(config, stage),
        optimizer=OptimizerConfig.from_config(config, stage),
        average_decay=config.training.average_decay,
        camera_layer=config.camera_layer,
        frame_count=frame_count if config.camera_layer.enabled else None,
        unpadded_group_count=get_unpadded_group_count(config),
    )
    return _jit_train_step(step_config, mesh)


def get_unpadded_group_count(config: Config) -> int | None:
    """Return the number of groups in each microbatch, if that must not depend on the device count.

    A plug-in's BatchNorm averages over a whole microbatch, so padding groups must not reach it.

    Raises:
        InputError: The backbone is a plug-in, and the microbatches would differ in size.
    """
    if not get_backbone_spec(config.network).is_plugin:
        return None
    training = config.training
    if training.batch % training.accumulate:
        raise InputError(
            f"with a plug-in backbone, training.batch = {training.batch} must be a multiple of "
            f"training.accumulate = {training.accumulate}"
        )
    return training.batch // training.accumulate


@partial(jax.jit, static_argnums=0)
def _initialize_state(
    config: OptimizerConfig, trained: ParamTree, frozen: ParamTree, average: ParamTree | None
) -> TrainState:
    return TrainState(trained, frozen, make_optimizer(config).init(trained), average)


@lru_cache(maxsize=_MAX_CACHED_STEPS)
def _jit_train_step(config: _StepConfig, mesh: Mesh) -> TrainStep:
    replicated = devices.make_replicated_sharding(mesh)
    return jax.jit(
        partial(_apply_train_step, config),
        in_shardings=(replicated, devices.make_batch_sharding(mesh, 1), replicated, replicated),
        out_shardings=replicated,
        donate_argnums=0,
        compiler_options=config.objective.compute.get_compiler_options(training=True),
    )


def _apply_train_step(
    config: _StepConfig, state: TrainState, batch: Batch, stage_step: Array, constants: Constants
) -> tuple[TrainState, Array]:
    microbatch_count = len(batch.group_weights)

    if config.unpadded_group_count is not None:
        batch = jax.tree.map(lambda array: array[:, : config.unpadded_group_count], batch)

    def compute_loss(trained: ParamTree, statistics: ParamTree, microbatch: Batch) -> tuple[Array, ParamTree]:
        params = trained | state.frozen | statistics
        loss, statistics = compute_loss_and_statistics(params, microbatch, stage_step, config.objective, constants)
        if config.frame_count is not None:
            low_rank_name, sparse_name = CAMERA_LAYER
            penalty = compute_multitask_penalty(params[low_rank_name], params[sparse_name], config.camera_layer)
            # The solver weighs this penalty against a sum over frames, whereas `loss` is a mean.
            loss += penalty / config.frame_count / microbatch_count
        return loss, statistics

    def differentiate_loss(statistics: ParamTree, microbatch: Batch) -> tuple[ParamTree, tuple[Array, ParamTree]]:
        differentiate = jax.value_and_grad(compute_loss, has_aux=True)
        (loss, statistics), gradients = differentiate(state.trained, statistics, microbatch)
        return statistics, (loss, gradients)

    statistics = {name: value for name, value in state.frozen.items() if is_batch_statistic(name)}
    statistics, (loss, gradients) = _sum_over_microbatches(differentiate_loss, statistics, batch)
    updates, optimizer_state = make_optimizer(config.optimizer).update(gradients, state.optimizer, state.trained)
    trained = optax.tree.add(state.trained, updates)
    average = state.average
    if average is not None:
        step_size = jnp.maximum(1 - config.average_decay, _AVERAGE_WARMUP / (stage_step + _AVERAGE_WARMUP))
        average = cast(ParamTree, optax.incremental_update(trained, average, step_size))
    return TrainState(trained, state.frozen | statistics, optimizer_state, average), loss


def _sum_over_microbatches(
    function: Callable[[ParamTree, Batch], tuple[ParamTree, Any]], statistics: ParamTree, batch: Batch
) -> tuple[ParamTree, Any]:
    """Pass `statistics` through `function` for each microbatch in turn, and sum its second results."""
    first_microbatch = jax.tree.map(lambda array: array[0], batch)
    if len(batch.group_weights) == 1:
        return function(statistics, first_microbatch)

    def add_microbatch(carry: tuple[ParamTree, Any], microbatch: Batch) -> tuple[tuple[ParamTree, Any], None]:
        statistics, total = carry
        statistics, result = function(statistics, microbatch)
        return (statistics, optax.tree.add(total, result)), None

    _, result_shapes = jax.eval_shape(function, statistics, first_microbatch)
    carry, _ = jax.lax.scan(add_microbatch, (statistics, optax.tree.zeros_like(result_shapes)), batch)
    return carry
