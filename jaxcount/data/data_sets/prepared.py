"""A tensorflow-datasets (TFDS) dataset that `tfds_builder` prepared. Images are read from its records on demand."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxcount.data.cameras import Camera, Loader, Split, assemble_camera
from jaxcount.data.dataset_splits import resolve_split
from jaxcount.data.images import EmbeddedImage
from jaxcount.data.zones import decode_zone
from jaxcount.errors import require_extra, wrap_read_errors
from jaxcount.storage import StorageFormat

# The format's name is stored in metadata.json.
DATASET_FORMAT = StorageFormat("data set", 1)
# The TFDS split of cameras that have no split. TFDS reserves the name "all".
DEFAULT_SPLIT_NAME = "whole"
_READ_BATCH_SIZE = 64


def read_cameras(directory: Path, split: Split | None) -> list[Camera]:
    """Read the cameras of `split`, and those that have no split, from a dataset's version directory."""
    if not (directory / "dataset_info.json").is_file():
        return []
    require_extra("tfds", "tensorflow_datasets")
    import tensorflow_datasets as tfds

    metadata_by_split = DATASET_FORMAT.read_json(directory / "metadata.json")["splits"]
    split = resolve_split(split, metadata_by_split)
    cameras = []
    with wrap_read_errors(directory, "a TFDS dataset"):
        builder = tfds.builder_from_directory(directory)
        for split_name, camera_metadata in metadata_by_split.items():
            if split is not None and split_name not in (split, DEFAULT_SPLIT_NAME):
                continue
            data_source = builder.as_data_source(split_name, decoders={"image": tfds.decode.SkipDecoding()})
            reader = _RecordReader(data_source, directory)
            start_index = 0
            for metadata in camera_metadata:
                camera = _read_camera(reader, start_index, metadata)
                cameras.append(replace(camera, split=None if split_name == DEFAULT_SPLIT_NAME else split_name))
                start_index += metadata["frames"]
    return cameras


class _RecordReader:
    """Thread-safe random access to the records of one split."""

    def __init__(self, data_source: Any, directory: Path) -> None:
        self.directory = directory
        self._data_source = data_source
        # The data source opens its files on first use, without a lock.
        self._lock = threading.Lock()

    def read_records(self, indices: range) -> list[dict[str, Any]]:
        with self._lock, wrap_read_errors(self.directory, "a TFDS dataset"):
            return self._data_source.__getitems__(indices)

    def read_feature(self, index: int, name: str) -> Any:
        return self.read_records(range(index, index + 1))[0][name]

    def make_feature_loader(self, index: int, name: str) -> Loader[np.ndarray]:
        return lambda size: self.read_feature(index, name)


def _read_camera(reader: _RecordReader, start_index: int, metadata: dict[str, Any]) -> Camera:
    directory = reader.directory / metadata["name"]
    stop_index = start_index + metadata["frames"]
    sizes = {}
    annotations = {}
    totals = {}
    for batch_start in range(start_index, stop_index, _READ_BATCH_SIZE):
        indices = range(batch_start, min(batch_start + _READ_BATCH_SIZE, stop_index))
        for index, record in zip(indices, reader.read_records(indices), strict=True):
            read_image_bytes = partial(reader.read_feature, index, "image")
            image = EmbeddedImage(directory / record["frame"].decode(), read_image_bytes, len(record["image"]))
            sizes[image] = tuple(record["size"].tolist())
            if record["marked"]:
                # Datasets from release 0.1.0 have no head sizes.
                columns = [record[name] for name in ("points", "head_sizes") if name in record]
                annotations[image] = np.column_stack(columns)
            elif not np.isnan(record["count"].item()):
                totals[image] = record["count"].item()

    zones = tuple(map(decode_zone, metadata["zones"]))
    camera = Camera(
        metadata["name"],
        directory,
        frames=(),
        fixed=metadata["fixed"],
        roi=reader.make_feature_loader(start_index, "roi") if metadata["roi"] else None,
        perspective=reader.make_feature_loader(start_index, "perspective") if metadata["perspective"] else None,
        zones=(lambda size: zones) if zones else None,
    )
    return assemble_camera(camera, sizes, annotations, totals)
