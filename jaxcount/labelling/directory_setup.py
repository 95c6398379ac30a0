"""Preparation of a camera directory for labelling."""

import logging
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxcount import geometry
from jaxcount.calibration.preparation import BACKGROUND_FRAME_COUNT
from jaxcount.data.camera_directory import describe_camera
from jaxcount.data.cameras import sample_evenly
from jaxcount.data.images import read_image_size
from jaxcount.errors import InputError
from jaxcount.inference.counter import Counter
from jaxcount.labelling.frame_selection import sample_candidates, select_frames
from jaxcount.labelling.plan import PLAN_FILE_NAME, LabellingPlan, save_plan
from jaxcount.storage import STAGING_PREFIX, acquire_lock, stage_atomically, write_atomically
from jaxcount.urls import parse_source

log = logging.getLogger(__name__)

_MIN_CANDIDATE_COUNT = 30


@contextmanager
def lock_camera_directory(directory: Path) -> Generator[None]:
    """Reserve `directory` for one `label` process. It is created if necessary, and then removed if it stays empty."""
    is_new = not directory.exists()
    if not is_new and not directory.is_dir():
        raise InputError(f"{directory}: is a file; choose a new directory for --out")
    directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(directory, "labelling it; use that process's page, or stop it first"):
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    directory.rmdir()


def prepare_camera_directory(
    counter: Counter, source_template: str, directory: Path, frame_count: int, duration_seconds: float
) -> None:
    """Select the frames to label, and create a camera directory for them unless `directory` is one.

    Args:
        counter: Counts the candidate frames.
        source_template: A stream's URL, a video or an image directory, with its `${VARIABLES}` unexpanded. It is not
            read if `directory` is a camera directory.
        directory: A camera directory, an empty directory, or a path that does not exist.
        frame_count: The number of frames to label.
        duration_seconds: How long to sample a live stream.
    """
    candidate_count = max(_MIN_CANDIDATE_COUNT, 2 * frame_count)
    description = describe_camera(directory) if directory.is_dir() else None
    if description:
        log.info("%s: is already a camera directory, so its own frames are used", directory)
        if not (directory / PLAN_FILE_NAME).exists():
            _, image_paths = description
            selected_frames = select_frames(counter, sample_evenly(image_paths, candidate_count), frame_count)
            save_plan(directory, LabellingPlan([frame.name for frame in selected_frames]))
        return
    if any(not path.name.startswith(STAGING_PREFIX) for path in directory.glob("*")):
        raise InputError(f"{directory}: contains other files; choose a new directory for --out")

    source = parse_source(source_template)
    candidates = sample_candidates(source, duration_seconds, candidate_count)
    selected_frames = select_frames(counter, candidates, frame_count)
    camera_size = read_image_size(selected_frames[0])
    if not all(geometry.has_same_aspect_ratio(read_image_size(frame), camera_size) for frame in selected_frames):
        raise InputError(f"{source}: its images differ in aspect ratio, so they are not from one fixed camera")
    # Replacing `directory` itself would drop its lock.
    with stage_atomically(directory / "frames") as staging_directory:
        for frame in {*selected_frames, *sample_evenly(candidates, BACKGROUND_FRAME_COUNT)}:
            # `select_frames` has already reported each unreadable candidate.
            with suppress(InputError):
                if geometry.has_same_aspect_ratio(read_image_size(frame), camera_size):
                    write_atomically(staging_directory / frame.name, frame.read_bytes())
    save_plan(directory, LabellingPlan([frame.name for frame in selected_frames]))
