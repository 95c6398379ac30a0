"""Keeps a live camera's scale and reference features up to date."""

import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcount.config.schema import Scale, check_scale
from jaxcount.data.zones import Zone
from jaxcount.geometry import Size
from jaxcount.inference.calibration_file import load_calibration, select_camera
from jaxcount.inference.camera_context import CameraContext, make_default_context
from jaxcount.inference.camera_setup import resolve_zones, select_camera_scale
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.inference.preprocessing import PreparedImage, needs_scale_selection, prepare_image, resize_for_model
from jaxcount.inference.references import References
from jaxcount.monitoring.config import CameraConfig

_REFERENCE_UPDATE_SECONDS = 300
_SCALE_RETRY_SECONDS = 120
# The absolute logarithm of the brightness ratio that triggers an update, and the new frame's weight in that update.
_MAX_BRIGHTNESS_CHANGE = 0.15
_BRIGHTNESS_UPDATE_WEIGHT = 0.5


def load_camera_context(camera: CameraConfig, predictor: DensityPredictor, default_scale: Scale) -> CameraContext:
    """Build a live camera's initial context.

    Args:
        camera: The camera's calibration file, frame size, scale and zones.
        predictor: The camera's model.
        default_scale: The scale if `camera` sets none.

    Returns:
        The calibration's context, or an uncalibrated one, with the configured zones added.
    """
    scale = check_scale(camera.scale or default_scale)
    if camera.calibration:
        path = Path(camera.calibration)
        contexts = load_calibration(path, predictor.model, scale)
        context = select_camera(contexts, camera.camera or None, path, camera.name)
    else:
        context = make_default_context(scale)
    configured_size = (camera.size[1], camera.size[0]) if camera.size else None
    zone_size = configured_size or context.size
    zones = [Zone.drawn(zone.name, zone.polygon, zone_size, zone.area or None) for zone in camera.zones]
    return replace(context, size=context.size or configured_size, zones=resolve_zones(context, additions=zones))


class ContextAdapter:
    """Adapts one camera's context to its frames. One thread at a time may call it, and any may read `context`."""

    def __init__(self, predictor: DensityPredictor, context: CameraContext) -> None:
        self.context = context
        self._predictor = predictor
        self._has_automatic_scale = needs_scale_selection(predictor, context)
        self._frame_size: Size | None = None
        self._scale_due_time = 0.0
        self._reference_due_time = 0.0
        self._reference_brightness = 0.0

    def prepare_frame(self, pixels: np.ndarray, arrival_time: float) -> PreparedImage:
        """Resize a frame for the network, after selecting the scale on it if that is due."""
        context = self.context
        if context.size:
            # A camera's other streams show the same view at another aspect ratio. Scale selection needs full detail.
            size = context.size if self._has_automatic_scale else context.working_size or context.size
            pixels = resize_for_model(self._predictor, pixels, size)
        elif pixels.shape[:2] != self._frame_size:
            # The references and the scale were for another frame size.
            self.context = context.with_references(None)
            self._frame_size = pixels.shape[:2]
            self._scale_due_time = 0.0
        if self._has_automatic_scale and arrival_time >= self._scale_due_time:
            self._select_scale(pixels, arrival_time)
        return prepare_image(self._predictor, self.context, pixels)

    def update_references(self, image: PreparedImage, arrival_time: float) -> None:
        """Blend a frame into the references: at the start, every few minutes, and when the brightness has changed."""
        model_config = self._predictor.model.config
        if model_config.streams == 1:
            return
        references = self.context.references
        brightness = max(image.statistics.mean_level, 1)
        self._reference_brightness = self._reference_brightness or brightness
        has_brightness_changed = abs(math.log(brightness / self._reference_brightness)) > _MAX_BRIGHTNESS_CHANGE
        if references is None:
            weight = 1.0
        elif has_brightness_changed:
            weight = _BRIGHTNESS_UPDATE_WEIGHT
        elif arrival_time > self._reference_due_time:
            weight = 1 / model_config.references
        else:
            return
        features = self._predictor.encode_reference(image.pixels)
        references = references.blend(features, weight) if references else References(features, ())
        self.context = self.context.with_references(references)
        self._reference_brightness += weight * (brightness - self._reference_brightness)
        self._reference_due_time = arrival_time + _add_jitter(_REFERENCE_UPDATE_SECONDS)

    def _select_scale(self, pixels: np.ndarray, arrival_time: float) -> None:
        """Select the scale on one frame. It stays provisional until a frame shows enough people."""
        selection = select_camera_scale(self._predictor, self.context, [pixels])
        if selection.scale != self.context.input_scale:
            self.context = self.context.with_input_scale(selection.scale)
        self._scale_due_time = math.inf if selection.is_final else arrival_time + _add_jitter(_SCALE_RETRY_SECONDS)


def _add_jitter(seconds: float) -> float:
    """Shorten a delay at random, so that the cameras' extra network passes do not coincide."""
    return seconds * random.uniform(0.5, 1)
