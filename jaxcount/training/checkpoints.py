"""Orbax checkpoints, from which a run resumes exactly, on any number of devices. This module owns the stored keys.

Every process has the whole state, so only rank 0 accesses the files, and no shared file system is needed.
"""

import hashlib
import json
import logging
import os
import re
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxcount.config.schema import Config
from jaxcount.errors import InputError, InterruptedRunError
from jaxcount.runtime import distributed
from jaxcount.storage import STAGING_PREFIX, stage_atomically
from jaxcount.training.stages import get_stage
from jaxcount.training.train_step import TrainState, create_train_state
from jaxcount.training.trainer import Checkpoint, TrainingProgress

log = logging.getLogger(__name__)

# Checkpoints that release 0.1.0 wrote lack this file.
_CHECKSUM_FILENAME = "checksums.json"
_MAX_CHECKPOINTS = 2
_STATE_ITEM = "state"
_PROGRESS_ITEM = "position"

type _ParamShapes = dict[str, tuple[int, ...]]


class CheckpointWriter:
    """A context manager that writes checkpoints atomically on a background thread, and keeps the latest two.

    A failed write raises `InterruptedRunError` from the next `save_checkpoint`, or on exit.

    Args:
        directory: Receives one subdirectory per checkpoint, named after its step.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._executor = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None

    def __enter__(self) -> Self:
        if distributed.is_primary_process():
            self._directory.mkdir(parents=True, exist_ok=True)
            # These remain if a process was killed during a write.
            for pattern in (f"{STAGING_PREFIX}*", "*.orbax-checkpoint-tmp*"):
                for path in self._directory.glob(pattern):
                    shutil.rmtree(path)
        return self

    def __exit__(self, *_: object) -> None:
        with self._executor:
            self._wait_for_write()

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Copy `checkpoint` to the host, and start writing it. Only rank 0 does anything."""
        if not distributed.is_primary_process():
            return
        self._wait_for_write()
        # A copy, because the next step reuses the state's buffers during the write.
        state_tree = jax.tree.map(np.array, _encode_state(checkpoint.state))
        # Without this check, a full disk would be reported only at the next checkpoint.
        byte_count = sum(array.nbytes for array in jax.tree.leaves(state_tree))
        if shutil.disk_usage(self._directory).free < 2 * byte_count:
            raise InterruptedRunError(f"{self._directory}: the disk is full; earlier checkpoints are kept")
        progress_fields = _encode_progress(checkpoint.progress)
        self._pending_write = self._executor.submit(_write_checkpoint, self._directory, state_tree, progress_fields)

    def _wait_for_write(self) -> None:
        pending_write = self._pending_write
        self._pending_write = None
        if pending_write is None:
            return
        try:
            pending_write.result()
        except (ValueError, OSError) as error:
            raise InterruptedRunError(
                f"{self._directory}: a checkpoint could not be written, and earlier ones are kept: "
                f"{_describe_error(error)}"
            ) from error


def list_checkpoint_steps(directory: Path) -> list[int]:
    """Return the steps of the checkpoints in `directory`, which need not exist, in ascending order."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def restore_checkpoint(directory: Path, config: Config) -> Checkpoint | None:
    """Read the latest valid checkpoint, and warn of each corrupt one after it. Every process must call this.

    Args:
        directory: The directory of a `CheckpointWriter`, on rank 0.
        config: The config of the run that wrote it.

    Returns:
        The checkpoint, with its arrays on the host, or None if there is none.

    Raises:
        InputError: Every checkpoint is corrupt.
    """
    checkpoint = _read_latest_checkpoint(directory, config) if distributed.is_primary_process() else None
    if distributed.is_multiprocess():
        return _broadcast_checkpoint(checkpoint, config)
    return checkpoint


def _write_checkpoint(directory: Path, state_tree: dict[str, Any], progress_fields: dict[str, Any]) -> None:
    step = progress_fields["step"]
    items = {_STATE_ITEM: ocp.args.StandardSave(state_tree), _PROGRESS_ITEM: ocp.args.JsonSave(progress_fields)}
    with stage_atomically(directory / str(step)) as staging_path:
        with _make_checkpointer() as checkpointer:
            checkpointer.save(staging_path.resolve(), args=ocp.args.Composite(**items))
        checksums = {
            path.relative_to(staging_path).as_posix(): _compute_checksum(path)
            for path in sorted(staging_path.rglob("*"))
            if path.is_file()
        }
        (staging_path / _CHECKSUM_FILENAME).write_text(json.dumps(checksums), encoding="utf-8")
        # A checkpoint at or after `step` is a corrupt one that `restore_checkpoint` skipped.
        _delete_checkpoints(directory, [other for other in list_checkpoint_steps(directory) if other >= step])
    _delete_checkpoints(directory, list_checkpoint_steps(directory)[:-_MAX_CHECKPOINTS])


def _delete_checkpoints(directory: Path, steps: list[int]) -> None:
    for step in steps:
        shutil.rmtree(directory / str(step))


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _verify_checksums(path: Path) -> None:
    """Raise if a file of the checkpoint is missing or has changed. Orbax has no checksum for array data or JSON."""
    checksum_path = path / _CHECKSUM_FILENAME
    if not checksum_path.exists():
        return
    for name, checksum in json.loads(checksum_path.read_bytes()).items():
        if _compute_checksum(path / name) != checksum:
            raise ValueError(f"{name} does not match its checksum")


def _read_latest_checkpoint(directory: Path, config: Config) -> Checkpoint | None:
    failures = []
    for step in reversed(list_checkpoint_steps(directory)):
        path = directory / str(step)
        try:
            _verify_checksums(path)
            checkpoint = _read_checkpoint(path.resolve(), config)
            _check_contents(checkpoint, step)
        except PermissionError:
            raise
        # Orbax and TensorStore have no common exception type for corrupt input.
        except Exception as error:
            failures.append(f"{path}: the checkpoint is corrupt ({_describe_error(error)})")
            continue
        for failure in failures:
            log.warning("%s; falling back to the previous checkpoint, at step %d", failure, step)
        return checkpoint
    if failures:
        raise InputError(f"{failures[0]}, and no earlier one is valid; delete {directory} to train from step 0")
    return None


def _check_contents(checkpoint: Checkpoint, step: int) -> None:
    """Detect what corruption can be detected in a checkpoint that has no checksums."""
    if checkpoint.progress.step != step:
        raise ValueError(f"it records step {checkpoint.progress.step}")
    if not all(np.isfinite(value).all() for value in checkpoint.state.get_params().values()):
        raise ValueError("its weights are not finite")


def _read_checkpoint(path: Path, config: Config) -> Checkpoint:
    with _make_checkpointer() as checkpointer:

        def restore_item(name: str, arguments: Any) -> Any:
            return checkpointer.restore(path, args=ocp.args.Composite(**{name: arguments}))[name]

        progress = _decode_progress(restore_item(_PROGRESS_ITEM, ocp.args.JsonRestore()))
        metadata = checkpointer.metadata(path).item_metadata[_STATE_ITEM]
        param_metadata = metadata["trained"] | metadata["frozen"]
        param_shapes = {name: array.shape for name, array in param_metadata.items()}
        template = _make_state_template(config, progress, param_shapes)
        state_tree = restore_item(_STATE_ITEM, ocp.args.StandardRestore(_encode_state(template)))
    return Checkpoint(_decode_state(state_tree), progress)


def _make_checkpointer() -> ocp.Checkpointer:
    options = ocp.options.MultiprocessingOptions(active_processes={0})
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    state_handler = ocp.StandardCheckpointHandler(multiprocessing_options=options)
    progress_handler = ocp.JsonCheckpointHandler(multiprocessing_options=options)
    registry.add(_STATE_ITEM, ocp.args.StandardSave, state_handler)
    registry.add(_STATE_ITEM, ocp.args.StandardRestore, state_handler)
    registry.add(_PROGRESS_ITEM, ocp.args.JsonSave, progress_handler)
    registry.add(_PROGRESS_ITEM, ocp.args.JsonRestore, progress_handler)
    handler = ocp.CompositeCheckpointHandler(
        handler_registry=registry, composite_options=ocp.CompositeOptions(multiprocessing_options=options)
    )
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _make_state_template(config: Config, progress: TrainingProgress, param_shapes: _ParamShapes) -> TrainState:
    """Return host arrays of zeros, with the structure of the state at `progress`."""
    params = {name: jax.ShapeDtypeStruct(tuple(shape), np.float32) for name, shape in param_shapes.items()}
    stage = get_stage(config, progress.stage_index)
    abstract_state = jax.eval_shape(partial(create_train_state, config, stage), params)
    return jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), abstract_state)


def _broadcast_checkpoint(checkpoint: Checkpoint | None, config: Config) -> Checkpoint | None:
    """Return rank 0's `checkpoint` in every process."""

    def encode_header() -> bytes:
        if checkpoint is None:
            return b""
        param_shapes = {name: value.shape for name, value in checkpoint.state.get_params().items()}
        return json.dumps([_encode_progress(checkpoint.progress), param_shapes]).encode()

    header = distributed.broadcast_bytes(encode_header)
    if not header:
        return None
    progress_fields, param_shapes = json.loads(header)
    progress = _decode_progress(progress_fields)
    state = checkpoint.state if checkpoint else _make_state_template(config, progress, param_shapes)
    return Checkpoint(distributed.broadcast_from_primary(state), progress)


def _encode_state(state: TrainState) -> dict[str, Any]:
    """Return the stored tree. It has the key "average" only in a run that averages its weights."""
    tree = {"trained": state.trained, "frozen": state.frozen, "optimizer": state.optimizer}
    if state.average is not None:
        tree["average"] = state.average
    return tree


def _decode_state(tree: dict[str, Any]) -> TrainState:
    return TrainState(tree["trained"], tree["frozen"], tree["optimizer"], tree.get("average"))


def _encode_progress(progress: TrainingProgress) -> dict[str, Any]:
    return {
        "step": progress.step,
        "stage": progress.stage_index,
        "stage_step": progress.stage_step,
        "window": [float(loss) for loss in progress.window_losses],
        "best_loss": progress.best_loss,
        "stale_windows": progress.stale_window_count,
    }


def _decode_progress(fields: dict[str, Any]) -> TrainingProgress:
    return TrainingProgress(
        step=fields["step"],
        stage_index=fields["stage"],
        stage_step=fields["stage_step"],
        window_losses=fields["window"],
        best_loss=fields["best_loss"],
        stale_window_count=fields["stale_windows"],
    )


def _describe_error(error: Exception) -> str:
    """Return a short cause. TensorStore raises a `ValueError` of many lines, which may contain an `errno`."""
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return "a metadata file is not valid JSON"
    match = re.search(r"(?:os_error_code='|Errno )(\d+)", str(error))
    if match:
        return os.strerror(int(match[1]))
    return re.split(r" \[|\n", str(error))[0]
