"""Write camera directories from a published dataset or an annotation tool's export."""

import argparse
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcount.errors import InputError, expand_user

if TYPE_CHECKING:
    from jaxcount.data.cameras import Camera

_EXPORT_FORMATS = "CVAT, Label Studio, LabelMe, VIA, COCO, Pascal VOC or YOLO"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SOURCE", help="an unpacked directory, or an exported file")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="receives one directory per camera")
    parser.add_argument("--tfds", action="store_true", help="write a tensorflow-datasets dataset to DIR instead")
    group = parser.add_argument_group(f"for an export of {_EXPORT_FORMATS}")
    group.add_argument("--pictures", type=Path, metavar="DIR", help="the image directory (default: beside the export)")
    group.add_argument("--label", action="append", default=[], metavar="NAME", help="a label that denotes people")
    group.add_argument("--boxes", choices=("heads", "bodies"), help="what the boxes enclose (default: detect)")
    group.add_argument("--empty", action="store_true", help="listed images without annotations have count 0")
    group.add_argument(
        "--kind", choices=("frames", "photos"), help="frames of a fixed camera, or unrelated photos (default: detect)"
    )


def run(arguments: argparse.Namespace) -> int:
    from jaxcount.data import importing
    from jaxcount.text_tables import format_table

    source = expand_user(arguments.source)
    output_directory = expand_user(arguments.out)
    cameras = _read_source(source, arguments)
    if arguments.tfds:
        importing.write_tfds(cameras, source.resolve().stem, output_directory)
    else:
        importing.write_camera_directories(cameras, output_directory)
    print(format_table(importing.summarize_import(cameras), left=2))
    return 0


def _read_source(source: Path, arguments: argparse.Namespace) -> "list[Camera]":
    from jaxcount.data.annotation_formats.exports import read_export
    from jaxcount.data.data_sets import mot
    from jaxcount.data.sources import READERS, NothingFoundError, find_cameras

    if not source.exists():
        raise InputError(f"{source}: no such file or directory")
    cameras = []
    if source.is_dir():
        read_mot = partial(mot.read_cameras, labels=arguments.label, box_kind=arguments.boxes)
        readers = [read_mot if reader is mot.read_cameras else reader for reader in READERS]
        with suppress(NothingFoundError):
            cameras = find_cameras([source], None, readers)
    if not any(camera.labelled_frames for camera in cameras):
        is_fixed = arguments.kind == "frames" if arguments.kind else None
        image_directory = expand_user(arguments.pictures) if arguments.pictures else None
        exported = read_export(source, image_directory, arguments.label, arguments.empty, is_fixed, arguments.boxes)
        cameras = exported or cameras
    if not cameras:
        raise InputError(f"{source}: is not a camera directory, a supported dataset, or an export of {_EXPORT_FORMATS}")
    return cameras
