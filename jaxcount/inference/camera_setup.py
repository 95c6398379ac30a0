"""Builds a camera's context: selects its scale, encodes its references and resolves its zones."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from jaxcount.config.schema import Scale
from jaxcount.data.cameras import Camera, sample_evenly
from jaxcount.data.images import ImageFile, ImageInput
from jaxcount.data.zones import Zone, validate_zones
from jaxcount.errors import InputError
from jaxcount.geometry import Size
from jaxcount.inference.camera_context import CameraContext, PerspectiveLoader
from jaxcount.inference.pipeline import predict_batch_outputs
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.preprocessing import (
    DecodedImage,
    decode_image,
    get_decoded_size,
    get_input_scale,
    needs_scale_selection,
    prepare_image,
    read_first_image_size,
)
from jaxcount.inference.references import References, compute_checksum, encode_references, select_reference_frames
from jaxcount.inference.scale_selection import ScaleSelection, select_scale
from jaxcount.inference.zone_statistics import downsample_perspective

SCALE_SELECTION_FRAME_COUNT = 4


def build_camera_context(
    predictor: DensityPredictor,
    camera: Camera,
    scale: Scale = "auto",
    image_paths: Sequence[ImageFile] | None = None,
    zones: Sequence[Zone] | None = None,
) -> CameraContext:
    """Build a camera's uncalibrated context.

    Args:
        predictor: The model.
        camera: Supplies the ROI, the zones and the perspective map.
        scale: "auto", or the factor by which frames are resized.
        image_paths: The camera's images in time order. The default is those of `camera.frames`.
        zones: Replaces the camera's zones.

    Returns:
        The context. A fixed camera's has one scale for all frames, and references if the model has two streams.
    """
    image_paths = image_paths or [frame.path for frame in camera.frames]
    context = CameraContext(
        camera.name,
        input_scale=None if scale == "auto" else scale,
        load_perspective=make_perspective_loader(camera, image_paths),
    )
    if not (camera.fixed or camera.roi or camera.zones or zones):
        return context
    size = camera.size if camera.frames else read_first_image_size(image_paths)
    context = replace(context, size=size, roi=camera.roi(size) if camera.roi else None)
    context = replace(context, zones=resolve_zones(context, camera, zones))
    if not camera.fixed:
        return context
    if needs_scale_selection(predictor, context):
        context = context.with_input_scale(_select_scale_from_files(predictor, context, image_paths))
    else:
        context = context.with_input_scale(get_input_scale(predictor, context, size))
    if predictor.model.config.streams == 1:
        return context
    reference_paths = select_reference_frames(image_paths, predictor.model.config.references)
    frames = _decode_readable_images(context, reference_paths)
    return context.with_references(encode_camera_references(predictor, context, frames))


def make_perspective_loader(
    camera: Camera, image_paths: Sequence[ImageFile], target_size: Size | None = None
) -> PerspectiveLoader | None:
    """Return a cached loader of the camera's downsampled perspective map, or None if it has no map.

    Its values are pixels per metre in frames of `target_size`, which defaults to the size of the camera's images.
    """
    load_full_map = camera.perspective
    if not load_full_map:
        return None

    @cache
    def load_perspective() -> np.ndarray:
        size = camera.size if camera.frames else read_first_image_size(image_paths)
        pixel_scale = target_size[0] / size[0] if target_size else 1
        return pixel_scale * downsample_perspective(load_full_map(size))

    return load_perspective


def resolve_zones(
    context: CameraContext,
    camera: Camera | None = None,
    override: Sequence[Zone] | None = None,
    additions: Sequence[Zone] = (),
) -> tuple[Zone, ...]:
    """Return the zones that apply: `override`, or else the camera's, or else the context's; then `additions`.

    Args:
        context: Supplies the calibration's zones, and the frame size in whose pixels the camera's are given.
        camera: The camera directory that is counted, if any.
        override: Replaces all other zones, even if it is empty.
        additions: Each replaces the zone of the same name, or is appended.

    Raises:
        InputError: There are too many zones, or two with one name.
    """
    if override is not None:
        zones = override
    elif camera and camera.zones and context.size:
        zones = camera.zones(context.size)
    else:
        zones = context.zones
    added_names = {zone.name for zone in additions}
    retained_zones = [zone for zone in zones if zone.name not in added_names]
    return validate_zones([*retained_zones, *additions])


def select_camera_scale(
    predictor: DensityPredictor, context: CameraContext, images: Sequence[ImageInput]
) -> ScaleSelection:
    """Select one scale factor for several frames of a camera or a video.

    Args:
        predictor: A model that predicts head sizes.
        context: Supplies the frame size and the ROI. Its scale and references are ignored.
        images: At least one frame.

    Returns:
        The factor, and the head statistics at that factor.
    """
    frames = [decode_image(context, image) for image in images]
    input_size = context.size or get_decoded_size(frames[0])

    def predict_outputs(scale: float) -> np.ndarray:
        candidate = context.with_input_scale(scale)
        prepared_frames = (prepare_image(predictor, candidate, frame) for frame in frames)
        return np.concatenate([predict_batch_outputs(predictor, [frame]) for frame in prepared_frames])

    return select_scale(input_size, predict_outputs)


def encode_camera_references(
    predictor: DensityPredictor, context: CameraContext, images: Sequence[ImageInput]
) -> References | None:
    """Return `images` encoded at the working resolution of `context`, or None if there are none."""
    frames = [prepare_image(predictor, context, image).pixels for image in images]
    return encode_references(predictor, frames) if frames else None


class PairedContextBuilder:
    """Builds contexts for images that come with their own reference frames.

    It caches the scale and the features of the last references, by checksum, so repeating them costs no network pass.
    """

    def __init__(self, predictor: DensityPredictor, context: CameraContext) -> None:
        self._predictor = predictor
        self._context = context
        self._sized_context = context
        self._last_selection: tuple[object, ScaleSelection] | None = None
        self._last_references: tuple[object, References | None] | None = None

    def build_context(self, image: DecodedImage, reference_images: Sequence[ImageInput]) -> CameraContext:
        """Return the context in which `image` is compared with `reference_images`."""
        size = self._context.size or get_decoded_size(image)
        context = self._sized_context
        if context.size != size:
            context = self._sized_context = replace(self._context, size=size)
        frames = [decode_image(context, reference) for reference in reference_images]
        frames_key = size, [(get_decoded_size(frame), compute_checksum(np.asarray(frame))) for frame in frames]
        if frames and needs_scale_selection(self._predictor, context):
            selection = self._select_scale(context, frames, frames_key)
            if not selection.has_heads:
                selection = select_camera_scale(self._predictor, context, [image])
            context = context.with_input_scale(selection.scale)
        return context.with_references(self._encode_references(context, frames, (frames_key, context.input_scale)))

    def _select_scale(self, context: CameraContext, frames: list[DecodedImage], key: object) -> ScaleSelection:
        entry = self._last_selection
        if not entry or entry[0] != key:
            entry = self._last_selection = key, select_camera_scale(self._predictor, context, frames)
        return entry[1]

    def _encode_references(self, context: CameraContext, frames: list[DecodedImage], key: object) -> References | None:
        entry = self._last_references
        if not entry or entry[0] != key:
            entry = self._last_references = key, encode_camera_references(self._predictor, context, frames)
        return entry[1]


def _select_scale_from_files(
    predictor: DensityPredictor, context: CameraContext, image_paths: Sequence[ImageFile]
) -> float:
    """Use frames of the camera's first third or, if those show too few people, frames from all of `image_paths`."""
    scale = 1.0
    for sample_frames in (select_reference_frames, sample_evenly):
        frames = _decode_readable_images(context, sample_frames(image_paths, SCALE_SELECTION_FRAME_COUNT))
        if not frames:
            continue
        selection = select_camera_scale(predictor, context, frames)
        scale = selection.scale
        if selection.is_final or len(image_paths) <= SCALE_SELECTION_FRAME_COUNT:
            break
    return scale


def _decode_readable_images(context: CameraContext, image_paths: Sequence[ImageFile]) -> list[DecodedImage]:
    frames = []
    for path in image_paths:
        # An unreadable frame is reported when it is counted.
        with suppress(InputError):
            frames.append(decode_image(context, path))
    return frames
