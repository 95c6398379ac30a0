"""A tensorflow-datasets (TFDS) builder for any list of cameras. It does not require TensorFlow."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from jaxcount.data.cameras import Camera, Frame
from jaxcount.data.data_sets.prepared import DATASET_FORMAT, DEFAULT_SPLIT_NAME
from jaxcount.data.images import read_image_size
from jaxcount.data.zones import encode_zone
from jaxcount.geometry import get_head_sizes


class CrowdBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """Builds a dataset with one example per frame, in order.

    A camera's first example also contains its ROI and perspective map. Other examples have 1 x 1 placeholders.

    Args:
        name: The dataset's name, which `normalize_dataset_name` converts to one that TFDS accepts.
        cameras: The cameras. Each is written to its own split, or to `whole` if it has none.
        data_dir: The TFDS data directory.

    Example:
        ```
        builder = CrowdBuilder("lobby", find_cameras(["lobby"], None), Path("datasets"))
        builder.prepare()
        points = builder.as_data_source("whole")[0]["points"]
        ```
    """

    VERSION = tfds.core.Version(f"{DATASET_FORMAT.version}.0.0")

    def __init__(self, name: str, cameras: Sequence[Camera], data_dir: Path) -> None:
        self.name = normalize_dataset_name(name)
        self._cameras_by_split: dict[str, list[Camera]] = {}
        for camera in cameras:
            self._cameras_by_split.setdefault(camera.split or DEFAULT_SPLIT_NAME, []).append(camera)
        super().__init__(data_dir=data_dir, file_format="array_record")

    def prepare(self) -> None:
        """Write the dataset to `data_dir`, without any network access."""
        self.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "camera": tfds.features.Text(),
            "frame": tfds.features.Text(),
            "size": tfds.features.Tensor(shape=(2,), dtype=np.int64, doc="Height and width, as displayed"),
            "marked": tfds.features.Scalar(np.bool_, doc="Whether the frame has point annotations"),
            # Without an encoding, TFDS rounds floats to 32 bits.
            "points": tfds.features.Tensor(shape=(None, 2), dtype=np.float64, encoding="bytes", doc="Heads' x and y"),
            "head_sizes": tfds.features.Tensor(shape=(None,), dtype=np.float64, encoding="bytes", doc="NaN if unknown"),
            "count": tfds.features.Tensor(shape=(1,), dtype=np.float64, encoding="bytes", doc="NaN if unlabelled"),
            "roi": tfds.features.Tensor(shape=(None, None), dtype=np.bool_, encoding="zlib"),
            "perspective": tfds.features.Tensor(shape=(None, None), dtype=np.float32, encoding="zlib"),
        }
        metadata_by_split = {
            split_name: [_encode_camera_metadata(camera) for camera in cameras]
            for split_name, cameras in self._cameras_by_split.items()
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Images of crowds, with a point annotation on each head.",
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
            metadata=tfds.core.MetadataDict(DATASET_FORMAT.add_format_fields({"splits": metadata_by_split})),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {
            split_name: enumerate(self._generate_examples(cameras=cameras))
            for split_name, cameras in self._cameras_by_split.items()
        }

    def _generate_examples(self, **kwargs: Any) -> Iterator[Any]:
        for camera in kwargs["cameras"]:
            for frame in camera.frames:
                yield _encode_example(camera, frame)


def normalize_dataset_name(name: str) -> str:
    """Return `name` as a lower-case ASCII identifier, as TFDS requires."""
    identifier = re.sub(r"[^a-z0-9]+", "_", name.lower())
    return identifier if identifier[:1].isalpha() else f"crowds_{identifier}"


def _encode_example(camera: Camera, frame: Frame) -> dict[str, Any]:
    is_first_frame = frame is camera.frames[0]
    placeholder = np.zeros((1, 1))
    roi = camera.roi(camera.size) if camera.roi and is_first_frame else placeholder
    perspective_map = camera.perspective(camera.size) if camera.perspective and is_first_frame else placeholder
    annotations = np.empty((0, 2)) if frame.annotated_points is None else frame.annotated_points
    return {
        "image": frame.path.read_bytes(),
        "camera": camera.name,
        "frame": frame.path.name,
        "size": np.array(read_image_size(frame.path)),
        "marked": frame.annotated_points is not None,
        "points": annotations[:, :2],
        "head_sizes": get_head_sizes(annotations),
        "count": np.array([frame.total], np.float64),
        "roi": roi.astype(bool),
        "perspective": perspective_map.astype(np.float32),
    }


def _encode_camera_metadata(camera: Camera) -> dict[str, Any]:
    return {
        "name": camera.name,
        "frames": len(camera.frames),
        "fixed": camera.fixed,
        "roi": bool(camera.roi),
        "perspective": bool(camera.perspective),
        "zones": list(map(encode_zone, camera.zones(camera.size))) if camera.zones else [],
    }
