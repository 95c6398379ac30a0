"""A trained model, and the self-contained directory that stores it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxcount.config.conversion import encode_config, parse_config
from jaxcount.config.loading import apply_overrides
from jaxcount.config.schema import Config, EvaluationConfig, NetworkConfig
from jaxcount.errors import InputError
from jaxcount.models.backbone import Params
from jaxcount.models.bundled import BUNDLED_MODELS, DEFAULT_MODEL, resolve_model_path
from jaxcount.models.registry import check_param_shapes, get_backbone_spec
from jaxcount.storage import StorageFormat, stage_atomically

_HEADER_FORMAT = StorageFormat("model", 1)
_WEIGHTS_FORMAT = StorageFormat("weights", 1)
_TRAINING_MAPS_FORMAT = StorageFormat("known maps", 1)
_HEADER_FILENAME = "model.json"
_WEIGHTS_FILENAME = "weights.safetensors"
_TRAINING_MAPS_FILENAME = "known.safetensors"

# Per training camera: its labelled frames' density maps on the calibration grid, and their true counts.
type TrainingMaps = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Model:
    """A network's architecture and trained parameters.

    Attributes:
        config: The architecture.
        weights: The float32 parameters by path.
        training: The encoded config of the training run.
        trained_on: The names of the training cameras.
        directory: The model directory that it was loaded from, if any.
    """

    config: NetworkConfig
    weights: Params
    training: dict[str, Any] = field(default_factory=dict)
    trained_on: tuple[str, ...] = ()
    directory: Path | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights alone, so it does not change when the directory moves."""
        digest = hashlib.sha256()
        for path in sorted(self.weights):
            digest.update(np.ascontiguousarray(self.weights[path]))
        return digest.hexdigest()[:16]

    def build_config(self, overrides: Sequence[str]) -> tuple[Self, Config]:
        """Apply overrides to the training config, with its `evaluation` section reset to the defaults.

        Args:
            overrides: `KEY=VALUE` strings. Of the `network` section, only `references` can change.

        Returns:
            This model with the new `network` section, and the whole config.
        """
        training_config = parse_config(Config, self.training, str(self.directory))
        base_config = replace(training_config, network=self.config, evaluation=EvaluationConfig())
        config = apply_overrides(base_config, overrides)
        if replace(config.network, references=self.config.references) != self.config:
            raise InputError("of a trained model's network settings, only network.references can be changed")
        return replace(self, config=config.network), config

    def load_training_maps(self) -> TrainingMaps:
        """Read the density maps that joint calibration uses. A model with no `directory` has none."""
        if self.directory is None:
            return {}
        header, arrays = _TRAINING_MAPS_FORMAT.read_arrays(self.directory / _TRAINING_MAPS_FILENAME)
        return {
            camera_name: (arrays[f"{index}/maps"].astype(np.float32), arrays[f"{index}/counts"])
            for index, camera_name in enumerate(header["cameras"])
        }


def save_model(model: Model, training_maps: TrainingMaps, directory: Path) -> None:
    """Write a model directory atomically.

    Args:
        model: The model. A parameter is stored in float16 if that is lossless.
        training_maps: The result of `Model.load_training_maps`.
        directory: The directory to create.
    """
    weights = {path: _downcast_losslessly(value) for path, value in model.weights.items()}
    map_arrays = {}
    for index, (density_maps, counts) in enumerate(training_maps.values()):
        map_arrays[f"{index}/maps"] = density_maps.astype(np.float16)
        map_arrays[f"{index}/counts"] = counts.astype(np.float32)
    header = {
        "network": encode_config(model.config),
        "trained_on": model.trained_on,
        "training": model.training,
        "fingerprint": model.fingerprint,
    }
    with stage_atomically(directory) as staging_directory:
        _WEIGHTS_FORMAT.write_arrays(staging_directory / _WEIGHTS_FILENAME, {}, weights)
        maps_header = {"cameras": list(training_maps)}
        _TRAINING_MAPS_FORMAT.write_arrays(staging_directory / _TRAINING_MAPS_FILENAME, maps_header, map_arrays)
        _HEADER_FORMAT.write_json(staging_directory / _HEADER_FILENAME, header)


def load_model(source: str | os.PathLike[str] | None) -> Model:
    """Load a model.

    Args:
        source: A model directory, a run directory, a published weights file, a bundled model's name, or None for
            the default bundled model.

    Returns:
        The model.

    Raises:
        InputError: If `source` is not a complete, valid model.
    """
    path = BUNDLED_MODELS[DEFAULT_MODEL] if source is None else resolve_model_path(source)
    if path.is_file():
        from jaxcount.models.published import load_published_model

        return Model(*load_published_model(path))
    for directory in (path, path / "model"):
        if (directory / _HEADER_FILENAME).is_file():
            return _read_model_directory(directory)
    if (path / "checkpoints").is_dir():
        raise InputError(f"{path}: this run has not finished; run its training command again to resume it")
    if path.exists():
        raise InputError(f"{path}: contains no {_HEADER_FILENAME}")
    raise InputError(f"{path}: no such model; the bundled models are {', '.join(BUNDLED_MODELS)}")


def find_bundled_model(fingerprint: object) -> Path | None:
    """Return the directory of the bundled model that has `fingerprint`, without reading any weights."""
    for directory in BUNDLED_MODELS.values():
        if _HEADER_FORMAT.read_json(directory / _HEADER_FILENAME)["fingerprint"] == fingerprint:
            return directory
    return None


def _downcast_losslessly(array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        downcast = array.astype(np.float16)
    return downcast if np.array_equal(downcast, array) else array


def _read_model_directory(directory: Path) -> Model:
    header = _HEADER_FORMAT.read_json(directory / _HEADER_FILENAME)
    config = parse_config(NetworkConfig, header.get("network"), str(directory / _HEADER_FILENAME))
    _, stored_weights = _WEIGHTS_FORMAT.read_arrays(directory / _WEIGHTS_FILENAME)
    weights = {path: value.astype(np.float32, copy=False) for path, value in stored_weights.items()}
    model = Model(config, weights, header.get("training", {}), tuple(header.get("trained_on", ())), directory)
    if model.fingerprint != header.get("fingerprint"):
        raise InputError(f"{directory / _WEIGHTS_FILENAME}: is corrupt, or belongs to another model")
    try:
        # A plug-in can be missing, or can have changed since the model was trained.
        if get_backbone_spec(config).is_plugin:
            check_param_shapes(config, weights)
    except InputError as error:
        raise InputError(f"{directory}: {error}") from error
    return model
