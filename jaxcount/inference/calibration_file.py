"""The encoder and decoder of calibration files. The stored keys are written out here, and never change."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcount.config.schema import Scale
from jaxcount.data.zones import decode_zone, encode_zone
from jaxcount.errors import InputError, format_suggestion, wrap_read_errors
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_updates import apply_matching_directory, list_adjacent_directories
from jaxcount.inference.correction import Correction
from jaxcount.inference.references import References
from jaxcount.models.serialization import Model, find_bundled_model
from jaxcount.storage import StorageFormat

_CALIBRATION_FORMAT = StorageFormat("calibration", 1)


def save_calibration(
    path: Path, model: Model, contexts: Sequence[CameraContext], encoded_summary: Mapping[str, Any]
) -> None:
    """Write a calibration file atomically.

    Args:
        path: The file.
        model: The model that was calibrated. Its fingerprint is stored.
        contexts: The cameras, each with a correction.
        encoded_summary: A JSON object that describes the fit. It is stored, but never read.
    """
    cameras = []
    arrays = {}
    for index, context in enumerate(contexts):
        camera, camera_arrays = _encode_camera(context)
        cameras.append(camera)
        arrays |= {f"{index}/{name}": array for name, array in camera_arrays.items() if array is not None}
    header = {"model": model.fingerprint, "cameras": cameras, "findings": encoded_summary}
    _CALIBRATION_FORMAT.write_arrays(path, header, arrays)


def load_calibration(path: Path, model: Model, scale: Scale = "auto") -> dict[str, CameraContext]:
    """Read a calibration file.

    Args:
        path: The file.
        model: The model that will count.
        scale: The requested scale. "auto" accepts the stored one.

    Returns:
        Each camera's context, by name.

    Raises:
        InputError: The file is unreadable, or was made with another model or scale.
    """
    header, arrays = _CALIBRATION_FORMAT.read_arrays(path)
    with wrap_read_errors(path, "a calibration"):
        if header["model"] != model.fingerprint:
            raise InputError(
                f"{path}: was made with another model ({header['model']}, not {model.fingerprint}); "
                "use that model, or calibrate again"
            )
        contexts = [_decode_camera(camera, arrays, f"{index}/") for index, camera in enumerate(header["cameras"])]
        for context in contexts:
            _check_stored_scale(path, context, scale)
    return {context.name: context for context in contexts}


def resolve_model[T](model: T | None, calibration: str | os.PathLike[str] | None) -> T | Path | None:
    """Return `model` or, if it is None, the bundled model that `calibration` was made with; None if there is none."""
    if model is not None or calibration is None:
        return model
    return find_bundled_model(_CALIBRATION_FORMAT.read_header(Path(calibration)).get("model"))


def select_camera(
    contexts: Mapping[str, CameraContext], name: str | None, path: Path, fallback_name: str | None = None
) -> CameraContext:
    """Return the context of the camera that `resolve_camera_name` selects.

    If the camera's directory contains `path` or lies beside it, the context is reconciled with it: see
    `apply_camera_directory`.
    """
    context = contexts[resolve_camera_name(contexts, name, path, fallback_name)]
    return apply_matching_directory(context, list_adjacent_directories(context, path))


def resolve_camera_name(
    contexts: Mapping[str, CameraContext], name: str | None, path: Path, fallback_name: str | None = None
) -> str:
    """Return the name of one of a calibration's cameras.

    Args:
        contexts: The result of `load_calibration`.
        name: The name that the user requested, if any.
        path: The calibration file, for error messages.
        fallback_name: The name of the camera being counted. It is used if `name` is None and there are several.

    Raises:
        InputError: The name is unknown, or there are several cameras and no name.
    """
    if name is None and len(contexts) == 1:
        return next(iter(contexts))
    if name is None:
        name = fallback_name
    if name is None:
        raise InputError(f"{path}: contains several cameras, so name one of {', '.join(contexts)}")
    if name not in contexts:
        raise InputError(f"{path}: has no camera {name!r}; {format_suggestion(name, contexts)}")
    return name


def _check_stored_scale(path: Path, context: CameraContext, scale: Scale) -> None:
    stored_scale = context.input_scale
    if scale == "auto" or (stored_scale and math.isclose(scale, stored_scale, rel_tol=0.01)):
        return
    stored_text = f"{stored_scale:.3g}" if stored_scale else "auto"
    raise InputError(
        f"{path}: the camera {context.name!r} was calibrated at scale {stored_text}, not {scale:g}; "
        f"omit the scale, or calibrate again with --scale {scale:g}"
    )


def _encode_camera(context: CameraContext) -> tuple[dict[str, Any], dict[str, np.ndarray | None]]:
    """Return the camera's entry in the header, and its arrays by name."""
    references = context.references
    correction = context.correction
    assert correction
    camera = {
        "name": context.name,
        "size": context.size,
        "zoom": context.input_scale,
        "references": references.checksums if references else None,
        "margin": correction.interval_scale,
        "zones": list(map(encode_zone, context.zones)),
    }
    arrays = {
        "weights": correction.weights,
        "background": correction.background,
        "roi": None if context.roi is None else np.packbits(context.roi),
        "term": references.features if references else None,
        "perspective": context.perspective,
        "scene": context.scene,
    }
    return camera, arrays


def _decode_camera(camera: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str) -> CameraContext:
    size = camera["size"] and tuple(camera["size"])
    roi = arrays.get(f"{prefix}roi")
    if roi is not None:
        roi = np.unpackbits(roi, count=math.prod(size)).reshape(size).astype(bool)
    references = None
    if camera["references"]:
        references = References(arrays[f"{prefix}term"], tuple(camera["references"]))
    perspective = arrays.get(f"{prefix}perspective")
    return CameraContext(
        name=camera["name"],
        size=size,
        roi=roi,
        references=references,
        correction=Correction(arrays[f"{prefix}weights"], arrays[f"{prefix}background"], camera["margin"]),
        input_scale=camera["zoom"],
        zones=tuple(map(decode_zone, camera.get("zones", ()))),
        load_perspective=None if perspective is None else lambda: perspective,
        scene=arrays.get(f"{prefix}scene"),
    )
