"""Counts the PATH arguments of `report`, camera by camera."""

import logging
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path

from jaxcount.cli.count_inputs import Source, find_sources
from jaxcount.cli.count_runner import CountRunner, CountTask
from jaxcount.cli.output import Row
from jaxcount.errors import InputError
from jaxcount.monitoring.periods import Period
from jaxcount.progress import track_progress
from jaxcount.reporting.clock import format_duration
from jaxcount.reporting.grouping import group_recordings, name_groups
from jaxcount.reporting.heat_map import HeatMapBuilder
from jaxcount.reporting.recordings import Recording, probe_images, probe_videos
from jaxcount.reporting.sections import CameraCounts
from jaxcount.reporting.timeline import WHOLE_FRAME, TimelineBuilder, make_condition

log = logging.getLogger(__name__)

# The default interval is the shortest of these at which a camera has at most `_MAX_DEFAULT_SAMPLE_COUNT` frames.
_INTERVAL_SECONDS_CHOICES = (1, 2, 5, 10, 15, 30, 60)
_MAX_DEFAULT_SAMPLE_COUNT = 3600
# Files' times are rounded to a second.
_GAP_TOLERANCE_SECONDS = 1.5
_TIMESTAMP_TOLERANCE_SECONDS = 1e-3
# Without a terminal, progress is logged this many times per camera, but not more often than every so many frames.
_PROGRESS_LINE_COUNT = 10
_MIN_PROGRESS_STEP = 25


class ProblemLog:
    """Logs and collects the errors of inputs that are skipped. The last is deferred, in case it ends the command."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._deferred_error: InputError | None = None

    def add_error(self, error: InputError) -> None:
        if str(error) not in self.messages:
            self.flush_error()
            self.messages.append(str(error))
            self._deferred_error = error

    def flush_error(self) -> None:
        """Log the deferred error."""
        if self._deferred_error:
            log.error("%s", self._deferred_error)
        self._deferred_error = None

    def end_stage(self, has_results: bool) -> None:
        """Log the deferred error, or raise it if no input remains."""
        if not has_results:
            raise self._deferred_error or InputError("no frame could be counted")
        self.flush_error()


def find_recordings(
    paths: Sequence[Path], timezone: tzinfo, interval_seconds: float | None, problems: ProblemLog
) -> list[Recording]:
    """Return the videos under `paths` in order, then the image sequences. Raise `InputError` if there are none."""
    recordings = []
    for result in _probe_paths(paths, timezone, interval_seconds):
        if isinstance(result, InputError):
            problems.add_error(result)
        else:
            recordings.append(result)
    problems.end_stage(bool(recordings))
    return recordings


def _probe_paths(
    paths: Sequence[Path], timezone: tzinfo, interval_seconds: float | None
) -> Iterator[Recording | InputError]:
    """A file that is given twice is used once."""
    video_paths = []
    image_sources = [Source([])]
    seen_paths = set()
    for source in find_sources(paths):
        if isinstance(source, InputError):
            yield source
            continue
        files = [path for path in dict.fromkeys(source.files) if path.absolute() not in seen_paths]
        seen_paths.update(path.absolute() for path in files)
        if source.is_video:
            video_paths += files
        elif source.camera:
            image_sources.append(Source(files, source.camera))
        else:
            image_sources[0].files.extend(files)
    yield from probe_videos(video_paths, timezone)
    for source in image_sources:
        yield from probe_images(source.files, source.camera, timezone, interval_seconds)


@dataclass(frozen=True)
class RecordingCounter:
    """Counts recordings, and collects their errors.

    Attributes:
        runner: The model and the counting options.
        interval_seconds: The time between counted frames; None selects it from each camera's total duration.
        model_note: A sentence that names the model and the calibration.
        problems: The errors so far.
    """

    runner: CountRunner
    interval_seconds: float | None
    model_note: str
    problems: ProblemLog

    def plan_tasks(self, recordings: Sequence[Recording]) -> dict[Recording, CountTask]:
        """Return the task of each recording whose zones and calibration can be applied."""
        tasks = {}
        for recording in recordings:
            task = self.runner.plan_task(Source(recording.files, recording.camera, recording.is_video))
            if isinstance(task, InputError):
                self.problems.add_error(task)
            else:
                tasks[recording] = task
        self.problems.end_stage(bool(tasks))
        return tasks

    def count_cameras(self, tasks: dict[Recording, CountTask]) -> Iterator[CameraCounts]:
        """Group the recordings by camera, and count each camera. Raise `InputError` if no frame can be counted."""
        groups = group_recordings(list(tasks))
        has_counts = False
        for name, group in zip(name_groups(groups), groups, strict=True):
            if counts := self._count_camera(name, {recording: tasks[recording] for recording in group}):
                has_counts = True
                yield counts
        self.problems.end_stage(has_counts)

    def _count_camera(self, name: str, tasks: dict[Recording, CountTask]) -> CameraCounts | None:
        """Count one camera's recordings, which are in time order. Return None if no frame could be counted."""
        recordings = list(tasks)
        videos = [recording for recording in recordings if recording.is_video]
        interval_seconds = self.interval_seconds or _select_interval(sum(video.duration_seconds for video in videos))
        expected_count = sum(_count_expected_frames(recording, interval_seconds) for recording in recordings)
        rate_note = f"One video frame every {format_duration(interval_seconds)}" if videos else "Each image"
        log.info("%s: counting %s frames", name, f"{expected_count:,}")

        timeline_builder = TimelineBuilder()
        heat_map_builder = HeatMapBuilder()
        samples = _show_progress(self._iterate_samples(tasks, interval_seconds), expected_count, name)
        for row, period in samples:
            estimate = row.estimate
            values = {zone_name: (zone.count, zone.density) for zone_name, zone in estimate.zones.items()}
            values[WHOLE_FRAME] = (estimate.count, None)
            condition = make_condition(tuple(estimate.flags))
            timeline_builder.add_sample(period.start, condition, values, row.path.name, period.seconds)
            heat_map_builder.add_frame(row.path if row.pixels is None else row.pixels, estimate)
        timeline = timeline_builder.build_timeline(_GAP_TOLERANCE_SECONDS)
        if not len(timeline.times):
            return None

        # The end of a truncated video is a gap.
        end = max(timeline.period.end, *(recording.period.end for recording in recordings))
        camera = recordings[0].camera
        has_fixed_view = not camera or camera.fixed
        notes = [f"{rate_note} was counted." if videos or not self.interval_seconds else "", self.model_note]
        return CameraCounts(
            name=name,
            timeline=timeline,
            period=Period(recordings[0].period.start, end),
            notes=[note for note in notes if note],
            recordings=recordings,
            heat_map=heat_map_builder.build_heat_map(self.runner.blur) if has_fixed_view else None,
            zones=tasks[recordings[0]].context.zones,
        )

    def _iterate_samples(
        self, tasks: dict[Recording, CountTask], interval_seconds: float
    ) -> Iterator[tuple[Row, Period]]:
        """Yield each frame with the period that it represents, whose end is NaN if it is unknown."""
        runner = replace(self.runner, rate=1 / interval_seconds)
        covered_until = -math.inf
        for recording, task in tasks.items():
            start_times = dict(zip(recording.files, recording.times, strict=True))
            for row in runner.run_task(task):
                if isinstance(row, InputError):
                    self.problems.add_error(row)
                elif not recording.is_video:
                    start = start_times[row.path]
                    yield row, Period(start, start + recording.image_interval_seconds)
                else:
                    period = _get_frame_period(recording, row.seconds or 0, interval_seconds)
                    # Otherwise an earlier recording has covered the whole period.
                    if period.end > covered_until + _TIMESTAMP_TOLERANCE_SECONDS:
                        covered_until = period.end
                        yield row, period


def _select_interval(total_seconds: float) -> float:
    min_seconds = total_seconds / _MAX_DEFAULT_SAMPLE_COUNT
    choices = _INTERVAL_SECONDS_CHOICES
    return next((seconds for seconds in choices if seconds >= min_seconds), choices[-1])


def _count_expected_frames(recording: Recording, interval_seconds: float) -> int:
    if not recording.frame_rate:
        return len(recording.files)
    return math.ceil(round(recording.duration_seconds * min(1 / interval_seconds, recording.frame_rate), 3))


def _get_frame_period(video: Recording, seconds: float, interval_seconds: float) -> Period:
    """Return the period from a frame to the next one that is sampled, or to the end of its video."""
    start = video.period.start + seconds
    end = start + max(interval_seconds, 1 / (video.frame_rate or math.inf))
    return Period(start, min(end, video.period.end) if start < video.period.end else end)


def _show_progress[T](items: Iterator[T], total: int, name: str) -> Iterator[T]:
    step = max(total // _PROGRESS_LINE_COUNT, _MIN_PROGRESS_STEP)
    for item_count, item in enumerate(track_progress(items, total, name), start=1):
        if item_count % step == 0 and not sys.stderr.isatty():
            log.info("%s: counted %s of %s frames", name, f"{item_count:,}", f"{total:,}")
        yield item
