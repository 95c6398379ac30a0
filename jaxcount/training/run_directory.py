"""A run's directory: its paths, its lock, and the check that it belongs to the current config and data."""

import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxcount import storage
from jaxcount.config.conversion import encode_config, find_differences, parse_config
from jaxcount.config.schema import Config
from jaxcount.data.filesystem import list_entries
from jaxcount.errors import InputError, expand_user, wrap_read_errors
from jaxcount.runtime import distributed
from jaxcount.training.best_weights import BestWeightsFile
from jaxcount.training.checkpoints import list_checkpoint_steps
from jaxcount.training.data_digests import DataDigests, compute_data_digests, describe_data_change
from jaxcount.training.metrics_writer import MetricsEntry, MetricsWriter, read_metrics
from jaxcount.training.splits import CameraSplits

# Version 2 adds "data", the digests of the cameras.
_RUN_FORMAT = storage.StorageFormat("run", 2)
_SCORES_FORMAT = storage.StorageFormat("scores", 1)
_START_FORMAT = storage.StorageFormat("starting model", 1)
_DATA_PATH_FIELDS = ("known", "new", "unlabelled")
_DATA_PATH_KEYS = tuple(f"data.{name}" for name in _DATA_PATH_FIELDS)
# These keys affect no result, so they may change between invocations.
_MUTABLE_KEYS = ("output", "rows", "inherited", "data.cache_megabytes", "training.checkpoint_every")
_REPLICATED_FILES = (
    "run.json",
    "scores.json",
    "start.json",
    "metrics.jsonl",
    "best.safetensors",
    "model/model.json",
    "model/weights.safetensors",
    "model/known.safetensors",
)


@dataclass(frozen=True)
class RunDirectory:
    """The directory `path`, which belongs to one config, and to one process at a time."""

    path: Path

    @property
    def model_directory(self) -> Path:
        return self.path / "model"

    @property
    def checkpoint_directory(self) -> Path:
        return self.path / "checkpoints"

    @property
    def best_weights_file(self) -> BestWeightsFile:
        return BestWeightsFile(self.path / "best.safetensors")

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def is_started(self) -> bool:
        return self._record_path.exists()

    @property
    def is_finished(self) -> bool:
        return self.is_started and self.model_directory.exists()

    @property
    def _record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def _metrics_path(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def _scores_path(self) -> Path:
        return self.path / "scores.json"

    @property
    def _start_path(self) -> Path:
        return self.path / "start.json"

    @contextmanager
    def replicate_across_processes(self) -> Generator["RunDirectory"]:
        """Yield this directory on rank 0, and elsewhere a temporary one with a copy of its results.

        This is a collective. The copies make every process skip the same completed phases of the run.
        """
        if not distributed.is_multiprocess():
            yield self
            return
        contents = {
            name: distributed.broadcast_bytes(partial(_read_optional_file, self.path / name))
            for name in _REPLICATED_FILES
        }
        if distributed.is_primary_process():
            yield self
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            for name, content in contents.items():
                if content:
                    storage.write_atomically(Path(temporary_directory, name), content)
            yield RunDirectory(Path(temporary_directory))

    def check_compatible(self, config: Config) -> None:
        """Raise `InputError` unless the directory is missing, is empty, or contains a run of `config`."""
        if not self.is_started:
            if self.path.exists() and list_entries(self.path):
                raise InputError(
                    f"{self.path}: contains files that are not a run's; choose another with --set output=DIRECTORY"
                )
            return
        record = self._read_record()
        stored_config = self._decode_config(record)
        mutable_keys = _MUTABLE_KEYS
        # `check_data` compares the contents. Without digests, other paths are accepted only if the data has moved.
        if "data" in record or not all(path.exists() for path in _list_data_paths(stored_config)):
            mutable_keys += _DATA_PATH_KEYS
        for key, stored_value, value in find_differences(stored_config, _resolve_data_paths(config)):
            if key not in mutable_keys:
                raise InputError(
                    f"{self.path}: contains a run of another config ({key} was {stored_value}, and is now {value}); "
                    "choose another directory with --set output=DIRECTORY"
                )

    def is_data_deleted(self, config: Config) -> bool:
        """Return whether `config` names the run's original data directories, and none of them exists."""
        paths = _list_data_paths(_resolve_data_paths(config))
        stored_paths = _list_data_paths(self.read_config())
        return bool(paths) and paths == stored_paths and not any(path.exists() for path in paths)

    def check_data(self, splits: CameraSplits) -> None:
        """Raise `InputError` if `splits` differs from the data of the run's results. Only rank 0 does anything."""
        if distributed.is_primary_process():
            self._check_digests(splits, compute_data_digests(splits))

    def record_data(self, config: Config, splits: CameraSplits) -> None:
        """As `check_data`, and then store the data's digests in `run.json`. The caller must hold the lock."""
        if not distributed.is_primary_process():
            return
        digests = compute_data_digests(splits)
        # Until the first checkpoint, nothing in the directory depends on the data.
        if self.model_directory.exists() or list_checkpoint_steps(self.checkpoint_directory):
            self._check_digests(splits, digests)
        self._write_record(config, cameras=splits.get_label_counts(), data=digests)

    @contextmanager
    def acquire_lock(self, config: Config) -> Generator[None]:
        """Create and lock the directory, and write `config` to `run.json` or check it against that file."""
        self.path.mkdir(parents=True, exist_ok=True)
        with storage.acquire_lock(self.path, "training into this directory"):
            self.check_compatible(config)
            if not self.is_started:
                self._write_record(config)
            yield

    def read_config(self) -> Config:
        """Return the config in `run.json`."""
        return self._decode_config(self._read_record())

    def read_start_record(self) -> dict[str, Any]:
        """Return the contents of `start.json`, which are empty if the run has no starting model."""
        return _START_FORMAT.read_json(self._start_path) if self._start_path.exists() else {}

    def write_start_record(self, record: dict[str, Any]) -> None:
        """Write `start.json`, which has what the run's last phases need to know of its starting model."""
        _START_FORMAT.write_json(self._start_path, record)

    def read_metrics(self) -> list[MetricsEntry]:
        """Return the entries of `metrics.jsonl`."""
        return read_metrics(self._metrics_path)

    def open_metrics_writer(self, start_step: int) -> MetricsWriter:
        """Return a writer that continues the metrics after `start_step`."""
        return MetricsWriter(self._metrics_path, self.path / "tensorboard", start_step)

    def read_scores(self) -> dict[str, Any] | None:
        """Return the contents of `scores.json`, or None if the run has not been scored."""
        if not self._scores_path.exists():
            return None
        return _SCORES_FORMAT.read_json(self._scores_path)

    def write_scores(self, scores: dict[str, Any]) -> None:
        """Write `scores.json`, which marks the run as finished."""
        _SCORES_FORMAT.write_json(self._scores_path, scores)

    def _read_record(self) -> dict[str, Any]:
        return _RUN_FORMAT.read_json(self._record_path)

    def _write_record(self, config: Config, **data_fields: Any) -> None:
        _RUN_FORMAT.write_json(self._record_path, {"config": encode_config(_resolve_data_paths(config)), **data_fields})

    def _decode_config(self, record: dict[str, Any]) -> Config:
        return parse_config(Config, record.get("config"), str(self._record_path))

    def _check_digests(self, splits: CameraSplits, digests: DataDigests) -> None:
        record = self._read_record()
        if "data" in record:
            with wrap_read_errors(self._record_path, "a run file"):
                change = describe_data_change(record["data"], digests)
        else:
            change = self._describe_version_1_change(record, splits)
        if change:
            raise InputError(
                f"{self.path}: the data has changed since this run began ({change}); "
                "restore it, or choose another directory with --set output=DIRECTORY"
            )

    def _describe_version_1_change(self, record: dict[str, Any], splits: CameraSplits) -> str | None:
        """Version 1 has only label counts, which are empty in a synthetic run, and the camera names in its scores."""
        if record.get("cameras") and record["cameras"] != splits.get_label_counts():
            return "the training cameras, or their numbers of labelled frames or heads, differ"
        scores = self.read_scores()
        scored_names = [camera.name for camera in splits.test or splits.validation]
        if scores and list(scores["cameras"]) != scored_names:
            return f"the scored cameras were {list(scores['cameras'])}, and are now {scored_names}"
        return None


def _list_data_paths(config: Config) -> list[Path]:
    return [Path(path) for name in _DATA_PATH_FIELDS for path in getattr(config.data, name)]


def _resolve_data_paths(config: Config) -> Config:
    resolved_paths = {
        name: tuple(str(expand_user(path).resolve()) for path in getattr(config.data, name))
        for name in _DATA_PATH_FIELDS
    }
    return replace(config, data=replace(config.data, **resolved_paths))


def _read_optional_file(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
