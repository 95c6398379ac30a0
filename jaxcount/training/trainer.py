"""The trainer: runs each stage until its last step or until early stopping."""

import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self, SupportsFloat

import jax
import numpy as np
from jax.sharding import Mesh

from jaxcount.config.schema import Config, StageConfig
from jaxcount.data.cameras import Camera
from jaxcount.errors import DivergedError
from jaxcount.geometry import round_up
from jaxcount.models.backbone import Params
from jaxcount.models.serialization import load_model
from jaxcount.runtime import devices
from jaxcount.runtime.prefetch import map_with_prefetch
from jaxcount.training.batch_loader import Batch, BatchLoader
from jaxcount.training.loss_terms import check_loss_terms
from jaxcount.training.objective import CAMERA_LAYER, FEATURE_PROJECTION, load_constants
from jaxcount.training.stages import check_stage, compute_stage_steps, get_stage
from jaxcount.training.token_cache import TokenCache
from jaxcount.training.train_step import TrainState, create_train_state, get_unpadded_group_count, make_train_step

# Early stopping counts a window as stale unless it lowers the best mean loss by this fraction.
_MIN_RELATIVE_IMPROVEMENT = 0.01
_LOADER_THREADS_PER_DEVICE = 8


@dataclass
class TrainingProgress:
    """A run's counters. A window is `training.log_every` consecutive steps.

    Attributes:
        step: The number of completed steps.
        stage_index: The current stage; the number of stages once training has finished.
        stage_step: The number of completed steps in the current stage.
        window_losses: The losses of the current window.
        best_loss: The best mean loss of a window in the current stage.
        stale_window_count: The number of windows since `best_loss` improved.
    """

    step: int = 0
    stage_index: int = 0
    stage_step: int = 0
    window_losses: list[SupportsFloat] = field(default_factory=list)
    best_loss: float | None = None
    stale_window_count: int = 0


class Checkpoint(NamedTuple):
    """Everything from which training continues, given the config and the data."""

    state: TrainState
    progress: TrainingProgress


class StepResult(NamedTuple):
    """A completed step's stage, and the mean loss of the window that it ended, if any."""

    stage: StageConfig
    mean_loss: float | None


class Trainer:
    """Trains a network from a checkpoint. `from_params` starts a new run.

    Args:
        config: The run's config.
        cameras: The training cameras, as `BatchLoader` requires them.
        checkpoint: The state to continue from. The trainer takes ownership of it.
        mesh: The devices; by default, all.

    Attributes:
        data_wait_seconds: The total time for which `run_steps` has waited for batches.
    """

    def __init__(
        self, config: Config, cameras: Sequence[Camera], checkpoint: Checkpoint, mesh: Mesh | None = None
    ) -> None:
        self.config = config
        self.mesh = mesh or devices.make_data_mesh()
        self.loader = BatchLoader(cameras, config)
        check_loss_terms(config.loss, self.loader.grid_size, self.loader.stride)
        self._group_indices = _arrange_groups(config, self.mesh.size)
        self._replicated = devices.make_replicated_sharding(self.mesh)
        self.constants = jax.device_put(load_constants(config), self._replicated)
        self.state: TrainState = jax.device_put(checkpoint.state, self._replicated)
        self.progress = checkpoint.progress
        self.data_wait_seconds = 0.0
        self._frame_count = sum(len(camera.frames) for camera in cameras)
        self._token_cache = None
        if config.training.cached_batches:
            self._token_cache = TokenCache(config, self.constants.pretrained_variables)

    @classmethod
    def from_params(cls, config: Config, cameras: Sequence[Camera], params: Params, mesh: Mesh | None = None) -> Self:
        """Return a trainer at step 0, whose network has the initial parameters `params`."""
        params = params | _initialize_auxiliary_params(config, len(cameras), params)
        for stage in config.stages:
            check_stage(config, stage, params.keys())
        # On the host, from where every process can replicate it over a mesh that spans processes.
        state = jax.tree.map(np.array, create_train_state(config, config.stages[0], params))
        return cls(config, cameras, Checkpoint(state, TrainingProgress()), mesh)

    @property
    def is_finished(self) -> bool:
        return self.progress.stage_index == len(self.config.stages)

    def export_params(self) -> Params:
        """Return a host copy of the network's parameters. Raise `DivergedError` if any parameter is not finite."""
        self.check_finite_params()
        auxiliary_names = (*CAMERA_LAYER, FEATURE_PROJECTION)
        # Copies, because the next step reuses the device's buffers, which on a CPU are host memory.
        return {name: np.array(value) for name, value in self.state.get_params().items() if name not in auxiliary_names}

    def check_finite_params(self) -> None:
        """Raise `DivergedError` if any parameter is NaN or infinite."""
        if not all(np.isfinite(np.array(value)).all() for value in self.state.get_params().values()):
            raise self._make_diverged_error("weights")

    def load_sharded_batch(self, step: int) -> Batch:
        """Return the batch for `step` on the mesh, with the leading axes (microbatches, groups).

        Each process loads only the groups of its own devices.
        """
        microbatch_count = self.config.training.accumulate
        is_local = [device.process_index == jax.process_index() for device in self.mesh.devices]
        local_indices = self._group_indices[:, is_local].ravel().tolist()
        local_batch = self.loader.load_batch(self._get_batch_index(step), local_indices)
        local_batch = jax.tree.map(lambda array: array.reshape(microbatch_count, -1, *array.shape[1:]), local_batch)
        return jax.make_array_from_process_local_data(devices.make_batch_sharding(self.mesh, 1), local_batch)

    def run_steps(self) -> Iterator[StepResult]:
        """Train until the last stage ends, and yield after each step. Raise `DivergedError` on a non-finite loss."""
        batches = map_with_prefetch(
            self.load_sharded_batch, itertools.count(self.progress.step), _get_loader_thread_count()
        )
        while not self.is_finished:
            start_time = time.monotonic()
            batch = next(batches)
            self.data_wait_seconds += time.monotonic() - start_time
            yield self._run_step(batch)

    def _run_step(self, batch: Batch) -> StepResult:
        progress = self.progress
        stage = get_stage(self.config, progress.stage_index)
        if self._token_cache:
            batch = self._token_cache.attach_tokens(batch, self._get_batch_index(progress.step))
        train_step = make_train_step(self.config, stage, self.mesh, self._frame_count)
        self.state, loss = train_step(self.state, batch, np.int32(progress.stage_step), self.constants)
        progress.step += 1
        progress.stage_step += 1
        # Losses stay on the device until their window ends, so that dispatch remains asynchronous.
        progress.window_losses.append(loss)

        is_last_step = progress.stage_step == compute_stage_steps(self.config, stage)
        mean_loss = None
        if is_last_step or len(progress.window_losses) == self.config.training.log_every:
            mean_loss = self._close_window()
        should_stop_early = 0 < stage.patience <= progress.stale_window_count
        if is_last_step or should_stop_early:
            self._start_next_stage()
        return StepResult(stage, mean_loss)

    def _close_window(self) -> float:
        """Update the early stopping counters, and return the window's mean loss."""
        progress = self.progress
        mean_loss = float(np.mean([float(loss) for loss in progress.window_losses]))
        if not math.isfinite(mean_loss):
            raise self._make_diverged_error("loss")
        progress.window_losses = []
        if progress.best_loss is None or mean_loss < (1 - _MIN_RELATIVE_IMPROVEMENT) * progress.best_loss:
            progress.best_loss = mean_loss
            progress.stale_window_count = 0
        else:
            progress.stale_window_count += 1
        return mean_loss

    def _start_next_stage(self) -> None:
        self.progress = TrainingProgress(self.progress.step, self.progress.stage_index + 1)
        if not self.is_finished:
            stage = get_stage(self.config, self.progress.stage_index)
            state = create_train_state(self.config, stage, self.state.get_params())
            self.state = jax.device_put(state, self._replicated)

    def _get_batch_index(self, step: int) -> int:
        """With `training.cached_batches`, that many batches repeat in order."""
        period = self.config.training.cached_batches
        return step % period if period else step

    def _make_diverged_error(self, quantity: str) -> DivergedError:
        return DivergedError(
            f"the {quantity} became NaN or infinite by step {self.progress.step}; try a lower training.learning_rate"
        )


def _arrange_groups(config: Config, device_count: int) -> np.ndarray:
    """Return group indices of shape (microbatches, devices, groups). From `training.batch` up, they are padding."""
    batch_size = config.training.batch
    microbatch_count = config.training.accumulate
    group_count = get_unpadded_group_count(config)
    if group_count is None:
        indices = np.arange(round_up(batch_size, microbatch_count * device_count))
    else:
        indices = np.full((microbatch_count, round_up(group_count, device_count)), batch_size)
        indices[:, :group_count] = np.arange(batch_size).reshape(microbatch_count, group_count)
    return indices.reshape(microbatch_count, device_count, -1)


def _initialize_auxiliary_params(config: Config, camera_count: int, params: Params) -> Params:
    """Return the camera layer and the feature projection, if `config` uses them."""
    auxiliary_params = {}
    if config.camera_layer.enabled:
        shape = (camera_count, math.prod(config.camera_layer.grid))
        auxiliary_params |= {name: np.zeros(shape, np.float32) for name in CAMERA_LAYER}
    if config.distillation.teacher:
        student_channel_count = params["entry_kernel"].shape[2]
        teacher_channel_count = load_model(config.distillation.teacher).weights["entry_kernel"].shape[2]
        auxiliary_params[FEATURE_PROJECTION] = np.eye(student_channel_count, teacher_channel_count, dtype=np.float32)
    return auxiliary_params


def _get_loader_thread_count() -> int:
    if devices.is_cpu_backend():
        return 1
    return min(os.cpu_count() or 1, _LOADER_THREADS_PER_DEVICE * jax.local_device_count())
