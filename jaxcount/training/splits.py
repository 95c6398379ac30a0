"""A run's training, validation and test cameras, and the check for leakage between them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcount.config.schema import Config
from jaxcount.data.cameras import Camera, Frame
from jaxcount.data.images import ImageFile, get_file_size
from jaxcount.data.importing import find_identical_files
from jaxcount.data.sources import filter_labelled_cameras, find_cameras
from jaxcount.errors import InputError, format_suggestion

log = logging.getLogger(__name__)

# With fewer fixed cameras, none is held out by default.
_MIN_CAMERAS_FOR_VALIDATION = 3
# A fine-tuning run then holds out at least this fraction of each camera, up to `training.validation_frames`.
_MIN_TEMPORAL_VALIDATION_FRACTION = 0.2


class CameraSplits(NamedTuple):
    """`training` and `validation` partition `data.known`; `test` is `data.new`; `unlabelled` is `data.unlabelled`."""

    training: list[Camera]
    validation: list[Camera]
    test: list[Camera]
    unlabelled: list[Camera]

    def get_label_counts(self) -> dict[str, list[float]]:
        """Return the numbers of labelled frames and of heads, for each training camera."""
        return {
            camera.name: [len(camera.labelled_frames), sum(frame.total or 0 for frame in camera.frames)]
            for camera in self.training
        }


def load_splits(config: Config, known_paths: Sequence[str | Path], new_paths: Sequence[str | Path]) -> CameraSplits:
    """Find a run's cameras, and hold some out for validation.

    Args:
        config: Provides the seed, the validation settings and `data.unlabelled`.
        known_paths: The directories of the training and validation cameras.
        new_paths: The directories of the test cameras.

    Returns:
        The splits, which depend only on the data and the config.

    Raises:
        InputError: No training camera remains, or a held-out image would be trained on.
    """
    if not known_paths:
        raise InputError("data.known is not set; name the labelled cameras with --set data.known=DIRECTORY")
    known = filter_labelled_cameras(find_cameras(known_paths, "train"))
    test = filter_labelled_cameras(find_cameras(new_paths, "test")) if new_paths else []
    test_frames = [frame for camera in test for frame in camera.labelled_frames]
    if config.data.drop_test_duplicates:
        known = [_drop_test_duplicates(camera, test_frames) for camera in known]
    unlabelled = _find_unlabelled_cameras(config)
    training, validation = _split_validation(known, config)
    if not training:
        raise InputError("data.validation names every camera in data.known, which leaves none for training")

    known_frames = [frame for camera in known for frame in camera.labelled_frames]
    validation_frames = [frame for camera in validation for frame in camera.frames]
    unlabelled_frames = [frame for camera in unlabelled for frame in camera.frames]
    _check_no_leakage(test_frames, "data.new", known_frames, "data.known")
    _check_no_leakage(test_frames, "data.new", unlabelled_frames, "data.unlabelled")
    _check_no_leakage(validation_frames, "the validation split", unlabelled_frames, "data.unlabelled")
    if not validation:
        log.warning("no camera is held out, so there is no validation")
    return CameraSplits(training, validation, test, unlabelled)


def select_annotated_frames(camera: Camera) -> Camera:
    """Return `camera` with only the frames that have point annotations. Raise `InputError` if there are none."""
    frames = [frame for frame in camera.frames if frame.points is not None]
    if not frames:
        raise InputError(f"{camera.directory}: training requires point annotations, in points.csv")
    return camera.with_frames(frames)


def _find_unlabelled_cameras(config: Config) -> list[Camera]:
    """Return the cameras in `data.unlabelled`, with any labels removed."""
    if config.data.unlabelled and not config.distillation.teacher:
        raise InputError("data.unlabelled requires distillation.teacher, which labels those images")
    cameras = find_cameras(config.data.unlabelled, "train")
    return [camera.with_frames([Frame(frame.path, frame.size) for frame in camera.frames]) for camera in cameras]


def _split_validation(cameras: list[Camera], config: Config) -> tuple[list[Camera], list[Camera]]:
    """Hold out whole fixed cameras, because their frames are correlated, and individual photos.

    A fine-tuning run that has too few cameras for that holds out the last frames of each.
    """
    rng = np.random.default_rng(config.seed)
    validation_names = _select_validation_names(cameras, config, rng)
    training = []
    validation = []
    for camera in cameras:
        frames = camera.labelled_frames
        held_out_count = int(config.data.validation_share * len(frames))
        if camera.name in validation_names:
            validation.append(camera)
        elif camera.fixed and not validation_names and (boundary := _find_temporal_boundary(camera, config)):
            training.append(camera.with_frames(camera.frames[:boundary]))
            validation.append(camera.with_frames(camera.frames[boundary:]))
        elif camera.fixed or config.data.validation or held_out_count == 0:
            training.append(camera)
        else:
            is_held_out = rng.permutation(len(frames)) < held_out_count
            training.append(camera.with_frames([frames[index] for index in np.flatnonzero(~is_held_out)]))
            validation.append(camera.with_frames([frames[index] for index in np.flatnonzero(is_held_out)]))
    return training, validation


def _find_temporal_boundary(camera: Camera, config: Config) -> int | None:
    """Return the index of the first validation frame in `camera.frames`, or None if the camera is not split."""
    if not config.inherited or config.data.validation_share == 0:
        return None
    frames = camera.labelled_frames
    min_count = min(int(_MIN_TEMPORAL_VALIDATION_FRACTION * len(frames)), config.training.validation_frames)
    held_out_count = max(min_count, int(config.data.validation_share * len(frames)))
    if held_out_count == 0 or all(frame.points is None for frame in frames[:-held_out_count]):
        return None
    return camera.frames.index(frames[-held_out_count])


def _select_validation_names(cameras: list[Camera], config: Config, rng: np.random.Generator) -> Sequence[str]:
    """Return `data.validation` or, if it is empty, a random `data.validation_share` of the fixed cameras."""
    names = [camera.name for camera in cameras]
    for name in config.data.validation:
        if name not in names:
            raise InputError(
                f"data.validation names {name!r}, which is not a camera in data.known; {format_suggestion(name, names)}"
            )
    fixed_names = [camera.name for camera in cameras if camera.fixed]
    fraction = config.data.validation_share
    if config.data.validation or fraction == 0 or len(fixed_names) < _MIN_CAMERAS_FOR_VALIDATION:
        return config.data.validation
    held_out_count = max(1, int(fraction * len(fixed_names)))
    return rng.choice(fixed_names, held_out_count, replace=False).tolist()


def _drop_test_duplicates(camera: Camera, test_frames: Sequence[Frame]) -> Camera:
    """Return `camera` without the frames that are also test images. Raise `InputError` if no labelled one remains."""
    duplicates = _find_duplicates(test_frames, camera.labelled_frames)
    remaining_camera = camera.with_frames([frame for frame in camera.frames if frame.path not in duplicates])
    if not remaining_camera.labelled_frames:
        raise InputError(f"{camera.directory}: every labelled image in this part of data.known is also in data.new")
    for path, test_path in duplicates.items():
        log.warning("%s: is the same image as %s in data.new, so it is not trained on", path, test_path)
    return remaining_camera


def _check_no_leakage(
    held_out_frames: Sequence[Frame], held_out_source: str, training_frames: Sequence[Frame], training_source: str
) -> None:
    """Raise `InputError` if a held-out file and a training file have the same bytes, whatever their names."""
    if duplicates := _find_duplicates(held_out_frames, training_frames):
        training_path, held_out_path = next(iter(duplicates.items()))
        raise InputError(
            f"{held_out_path} in {held_out_source} is the same image as {training_path} in {training_source}"
        )


def _find_duplicates(held_out_frames: Sequence[Frame], training_frames: Sequence[Frame]) -> dict[ImageFile, ImageFile]:
    """Map each training file that has the bytes of a held-out file to that file."""
    if not held_out_frames or not training_frames:
        return {}
    held_out_paths = {frame.path for frame in held_out_frames}
    file_sizes = {get_file_size(path) for path in held_out_paths}
    training_paths = {frame.path for frame in training_frames if get_file_size(frame.path) in file_sizes}
    # Each group keeps this order, so it starts with a held-out file if it has one.
    paths = [*sorted(held_out_paths, key=str), *sorted(training_paths, key=str)]
    return {
        path: group[0]
        for group in find_identical_files(paths)
        if group[0] in held_out_paths
        for path in group[1:]
        if path in training_paths
    }
