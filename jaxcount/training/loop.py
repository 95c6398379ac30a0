"""The loop around the trainer's steps: logging, validation, checkpoints and preemption."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing

from jaxcount.config.schema import Config
from jaxcount.data.cameras import Camera
from jaxcount.errors import DivergedError, InterruptedRunError
from jaxcount.models.serialization import Model
from jaxcount.progress import track_progress
from jaxcount.runtime import distributed
from jaxcount.training.best_weights import BestWeightsFile
from jaxcount.training.checkpoints import CheckpointWriter
from jaxcount.training.metrics_writer import MetricsWriter
from jaxcount.training.run_directory import RunDirectory
from jaxcount.training.splits import CameraSplits
from jaxcount.training.stages import compute_stage_steps
from jaxcount.training.trainer import Checkpoint, Trainer
from jaxcount.training.validation import compute_validation_errors

log = logging.getLogger(__name__)


def run_training_loop(trainer: Trainer, splits: CameraSplits, run_directory: RunDirectory) -> None:
    """Run the remaining steps. Every process must call this.

    Args:
        trainer: A new or a restored trainer.
        splits: The run's cameras.
        run_directory: Receives the checkpoints, the metrics and the best weights.

    Raises:
        DivergedError: The loss or the weights are not finite.
        InterruptedRunError: A signal stopped the run, or a checkpoint could not be written.
    """
    start_step = trainer.progress.step
    log.info(
        "%s on %d cameras, %d frames, with %d x %s",
        f"resuming at step {start_step}" if start_step else "training",
        len(splits.training),
        sum(len(camera.labelled_frames) for camera in splits.training),
        trainer.mesh.size,
        trainer.mesh.devices.flat[0].device_kind,
    )
    best_weights_file = run_directory.best_weights_file
    if start_step == 0:
        best_weights_file.delete_file()
    with (
        CheckpointWriter(run_directory.checkpoint_directory) as checkpoint_writer,
        closing(run_directory.open_metrics_writer(start_step)) as metrics_writer,
    ):
        try:
            _run_steps(trainer, splits.validation, checkpoint_writer, metrics_writer, best_weights_file)
        except DivergedError as error:
            raise DivergedError(
                f"{error}. Earlier checkpoints are kept in {run_directory.checkpoint_directory}"
            ) from None


def _run_steps(
    trainer: Trainer,
    validation_cameras: Sequence[Camera],
    checkpoint_writer: CheckpointWriter,
    metrics_writer: MetricsWriter,
    best_weights_file: BestWeightsFile,
) -> None:
    config = trainer.config
    total_steps = _compute_total_steps(config)
    if validation_cameras and config.inherited and trainer.progress.step == 0:
        _validate_weights(trainer, validation_cameras, metrics_writer, best_weights_file)
    start_time = time.monotonic()
    logged_seconds = 0.0
    logged_wait_seconds = 0.0
    with distributed.watch_preemption() as get_stop_signal:
        for stage, mean_loss in track_progress(trainer.run_steps(), total_steps, "training", trainer.progress.step):
            step = trainer.progress.step
            if mean_loss is not None:
                seconds = time.monotonic() - start_time
                wait_fraction = (trainer.data_wait_seconds - logged_wait_seconds) / (seconds - logged_seconds)
                metrics_writer.write_metrics(
                    step=step,
                    stage=stage.name,
                    loss=mean_loss,
                    seconds=round(seconds, 1),
                    data_wait=round(wait_fraction, 3),
                )
                logged_seconds = seconds
                logged_wait_seconds = trainer.data_wait_seconds
            if validation_cameras and (trainer.is_finished or step % config.training.validate_every == 0):
                _validate_weights(trainer, validation_cameras, metrics_writer, best_weights_file)
            stop_signal = get_stop_signal(step)
            if stop_signal or trainer.is_finished or step % config.training.checkpoint_every == 0:
                trainer.check_finite_params()
                checkpoint_writer.save_checkpoint(Checkpoint(trainer.state, trainer.progress))
            if stop_signal:
                message = f"stopped at step {step}, which is saved; run the same command to resume"
                raise InterruptedRunError(message, 128 + stop_signal)
    if logged_seconds:
        log.info("%.0f%% of the time was spent waiting for data", 100 * logged_wait_seconds / logged_seconds)


def _compute_total_steps(config: Config) -> int:
    return sum(compute_stage_steps(config, stage) for stage in config.stages)


def _validate_weights(
    trainer: Trainer, cameras: Sequence[Camera], metrics_writer: MetricsWriter, best_weights_file: BestWeightsFile
) -> None:
    config = trainer.config
    model = Model(config.network, trainer.export_params())
    errors = compute_validation_errors(model, cameras, config.training.validation_frames)
    step = trainer.progress.step
    metrics_writer.write_metrics(step=step, validation_mae=errors.model_mae, constant_mae=errors.constant_mae)
    log.info("step %d of %d: validation MAE %.2f; constant baseline %.2f", step, _compute_total_steps(config), *errors)
    if config.training.keep == "best":
        best_weights_file.save_if_better(model.weights, step, errors.model_mae)
