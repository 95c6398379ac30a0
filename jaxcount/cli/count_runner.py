"""Counts the sources of `count`, and writes their overlays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from jaxcount.cli.count_inputs import Source
from jaxcount.cli.output import Row
from jaxcount.config.schema import Scale
from jaxcount.data.video import DecodedFrame, open_video
from jaxcount.data.zones import Zone, read_zones
from jaxcount.errors import InputError
from jaxcount.inference.calibration_file import resolve_camera_name
from jaxcount.inference.camera_context import CameraContext, make_default_context
from jaxcount.inference.camera_setup import build_camera_context, resolve_zones
from jaxcount.inference.camera_updates import (
    apply_camera_directory,
    apply_matching_directory,
    list_adjacent_directories,
)
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.overlay import draw_overlay, encode_overlay_jpeg
from jaxcount.inference.overlay_video import open_overlay_video
from jaxcount.inference.pipeline import count_images
from jaxcount.inference.postprocessing import EstimateSmoother, make_estimate_smoother
from jaxcount.inference.predictor import DensityPredictor, Pixels
from jaxcount.inference.preprocessing import read_first_image_size
from jaxcount.inference.video import count_video
from jaxcount.storage import write_atomically


class CountTask(NamedTuple):
    """A source with its zones resolved. For an uncalibrated camera directory, `context` has only those and its size."""

    source: Source
    context: CameraContext

    @property
    def has_perspective(self) -> bool:
        """Whether its zones have densities even without an area."""
        camera = self.source.camera
        return bool(self.context.load_perspective or (camera and camera.perspective))


@dataclass(frozen=True)
class CountRunner:
    """One `count` command. Each attribute but the first three is the option of the same name.

    Attributes:
        predictor: The model.
        calibrated_contexts: The cameras in the calibration file, by name.
        overlay_paths: Each file's overlay path; empty without --overlay.
    """

    predictor: DensityPredictor
    calibrated_contexts: Mapping[str, CameraContext]
    overlay_paths: Mapping[Path, Path]
    calibration: Path | None
    camera: str | None
    zones: Path | None
    scale: Scale
    smooth: bool
    rate: float | None
    blur: bool = False

    def plan_task(self, source: Source | InputError) -> CountTask | InputError:
        """Return the source's task, or its error. A camera that the calibration lacks raises, and stops the command."""
        if isinstance(source, InputError):
            return source
        context = make_default_context(self.scale)
        if self.calibration:
            directory_name = source.camera.name if source.camera else None
            name = resolve_camera_name(self.calibrated_contexts, self.camera or None, self.calibration, directory_name)
            context = self.calibrated_contexts[name]
        try:
            zones = _read_zones_option(self.zones, source, context) if self.zones else None
            if self.calibration:
                return CountTask(source, _update_calibrated_context(context, self.calibration, source, zones))
            if source.camera and source.camera.zones:
                context = replace(context, size=read_first_image_size(source.files))
            return CountTask(source, replace(context, zones=resolve_zones(context, source.camera, zones)))
        except InputError as error:
            return error

    def run_task(self, task: CountTask | InputError) -> Iterator[Row | InputError]:
        """Yield a row for each image or frame, and an error for each failure."""
        if isinstance(task, InputError):
            yield task
            return
        source, context = task
        try:
            if source.camera and not context.correction:
                context = build_camera_context(self.predictor, source.camera, self.scale, source.files, context.zones)
            smoother = make_estimate_smoother(context) if self.smooth else None
            if source.is_video:
                yield from self._count_video(source.files[0], context, smoother)
            else:
                yield from self._count_images(source.files, context, smoother)
        except InputError as error:
            yield error

    def _count_images(
        self, paths: Sequence[Path], context: CameraContext, smoother: EstimateSmoother | None
    ) -> Iterator[Row | InputError]:
        for path, result in zip(paths, count_images(self.predictor, context, paths), strict=True):
            if isinstance(result, InputError):
                yield result
                continue
            estimate = smoother(result) if smoother else result
            try:
                if self.overlay_paths:
                    overlay = encode_overlay_jpeg(path, estimate, context.zones, blur=self.blur)
                    write_atomically(self.overlay_paths[path], overlay)
            except (InputError, OSError) as error:
                yield _make_overlay_error(path, error)
            yield Row(path, estimate)

    def _count_video(
        self, path: Path, context: CameraContext, smoother: EstimateSmoother | None
    ) -> Iterator[Row | InputError]:
        def make_row(frame: DecodedFrame, pixels: Pixels, estimate: Estimate) -> Row:
            estimate = smoother(estimate) if smoother else estimate
            return Row(path, estimate, frame.number, round(frame.seconds, 3), pixels)

        counted_frames = count_video(self.predictor, context, path, self.rate)
        if self.overlay_paths:
            try:
                with open_overlay_video(self.overlay_paths[path]) as write_frame:
                    for frame, pixels, estimate in counted_frames:
                        row = make_row(frame, pixels, estimate)
                        yield row
                        overlay = draw_overlay(pixels, row.estimate, context.zones, blur=self.blur)
                        write_frame(overlay, frame.seconds, row.estimate)
            except OSError as error:
                yield _make_overlay_error(path, error)
        # Every frame without --overlay; otherwise those that remain after the overlay failed.
        for frame, pixels, estimate in counted_frames:
            yield make_row(frame, pixels, estimate)


def list_zone_columns(tasks: Sequence[CountTask]) -> dict[str, bool]:
    """Return the name of every zone in `tasks`, and whether it has a density in any of them."""
    has_density: dict[str, bool] = {}
    for task in tasks:
        for zone in task.context.zones:
            has_density[zone.name] = bool(has_density.get(zone.name) or zone.area or task.has_perspective)
    return has_density


def _read_zones_option(path: Path, source: Source, context: CameraContext) -> Sequence[Zone]:
    """Read --zones, in the pixels of the calibrated camera or else of the source's first frame."""
    if context.size or not source.is_video:
        return read_zones(path, context.size or read_first_image_size(source.files))
    with open_video(source.files[0]) as video:
        frame = next(video.decode_frames())
        return read_zones(path, frame.size, frame.stored_size)


def _update_calibrated_context(
    context: CameraContext, calibration_path: Path, source: Source, zones: Sequence[Zone] | None
) -> CameraContext:
    """Apply the camera directory that is counted, or else the camera's own if it is near the files or calibration."""
    if source.camera:
        return apply_camera_directory(context, source.camera, source.files, zones)
    # A video may be in the camera directory, and an image in its frames/.
    parents = dict.fromkeys(path.absolute().parent for path in source.files)
    directories = [
        *parents,
        *(parent.parent for parent in parents),
        *list_adjacent_directories(context, calibration_path),
    ]
    return apply_matching_directory(context, directories, zones)


def _make_overlay_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: its overlay could not be written: {error}")
