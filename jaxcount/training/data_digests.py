"""Digests of a run's data, which detect a change between two invocations. They are part of `run.json`'s format.

Images are hashed as file contents, and labels, ROIs and perspective maps as parsed values. No path, file name or
timestamp is included.
"""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from jaxcount.data.cameras import Camera, Frame
from jaxcount.errors import wrap_read_errors
from jaxcount.training.splits import CameraSplits

# By split, then by camera name in the split's order, then by component.
type DataDigests = dict[str, dict[str, dict[str, str]]]


def compute_data_digests(splits: CameraSplits) -> DataDigests:
    """Return the digests of everything in `splits` that a run trains on or scores. This reads every image file."""
    cameras_by_split = {
        "training": splits.training,
        "validation": splits.validation,
        "test": splits.test,
        "unlabelled": splits.unlabelled,
    }
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        return {
            split: dict(zip((camera.name for camera in cameras), executor.map(_hash_camera, cameras), strict=True))
            for split, cameras in cameras_by_split.items()
        }


def describe_data_change(stored: DataDigests, current: DataDigests) -> str | None:
    """Return a description of the first difference between the digests, or None if they are equal."""
    stored_names = {name for cameras in stored.values() for name in cameras}
    # Adding one camera can move others between the splits, so it is reported first.
    for split, cameras in current.items():
        for name in cameras:
            if name not in stored_names:
                return f"{split} camera {name!r} was added"
    for split, cameras in current.items():
        if list(cameras) != list(stored[split]):
            return f"the {split} cameras were {list(stored[split])}, and are now {list(cameras)}"
        for name, digests in cameras.items():
            for component, digest in digests.items():
                if digest != stored[split][name][component]:
                    return f"{split} camera {name!r} differs in its {component}"
    return None


def _hash_camera(camera: Camera) -> dict[str, str]:
    # A fixed camera's unlabelled frames provide its references, its background and its input scale.
    frames = camera.frames if camera.fixed else (camera.labelled_frames or camera.frames)
    return {
        "labels": _hash_chunks(_encode_labels(frame) for frame in camera.labelled_frames),
        "frames": _hash_chunks([bytes([camera.fixed]), *map(_hash_frame, frames)]),
        "roi": _hash_chunks([np.packbits(camera.roi(camera.size)).tobytes()] if camera.roi else []),
        "perspective": _hash_chunks([_encode_array(camera.perspective(camera.size))] if camera.perspective else []),
    }


def _hash_frame(frame: Frame) -> bytes:
    """Return the digest of the image file, followed by whether the frame is labelled."""
    with wrap_read_errors(str(frame.path), "an image"):
        content = frame.path.read_bytes()
    return hashlib.sha256(content).digest() + bytes([frame.total is not None])


def _encode_labels(frame: Frame) -> bytes:
    """Encode the count, or the (x, y, size) rows in sorted order."""
    if frame.points is None:
        return _encode_array([frame.total or 0])
    head_sizes = np.zeros(len(frame.points)) if frame.head_sizes is None else np.nan_to_num(frame.head_sizes)
    rows = np.column_stack([frame.points, head_sizes])
    return _encode_array(rows[np.lexsort(rows.T)])


def _encode_array(values: ArrayLike) -> bytes:
    """Encode as float32, so that a last-bit difference between platforms or exporters is not a change."""
    return np.asarray(values, "<f4").tobytes()


def _hash_chunks(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(len(chunk).to_bytes(8, "little"))
        digest.update(chunk)
    return digest.hexdigest()[:32]
