"""The immutable state of one camera: ROI, zones, scale, references and correction."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np

from jaxcount.config.schema import Scale, check_scale
from jaxcount.data.scene_matching import EdgeDescriptor
from jaxcount.data.zones import Zone
from jaxcount.geometry import IntegralMask, Size, scale_size
from jaxcount.inference.correction import Correction
from jaxcount.inference.references import References
from jaxcount.inference.zone_statistics import ZoneAggregator

type PerspectiveLoader = Callable[[], np.ndarray]


class CameraMasks:
    """The ROI and the zones on the grids of density maps. Each is computed on first use, and cached by size.

    Attributes:
        get_roi_fractions: From (working size, stride) to the fraction of each cell inside the ROI, or None without one.
        get_zone_aggregator: From (input size, working size, stride) to the zones' aggregator.
    """

    def __init__(
        self, roi: np.ndarray | None, zones: tuple[Zone, ...], load_perspective: PerspectiveLoader | None
    ) -> None:
        self._roi = roi
        self._zones = zones
        self._load_perspective = load_perspective
        self.get_roi_fractions = lru_cache(8)(self._compute_roi_fractions)
        self.get_zone_aggregator = lru_cache(2)(self._build_zone_aggregator)

    @cached_property
    def _integral_roi(self) -> IntegralMask | None:
        return None if self._roi is None else IntegralMask(self._roi)

    def _compute_roi_fractions(self, working_size: Size, stride: int) -> np.ndarray | None:
        return self._integral_roi.compute_cell_fractions(working_size, stride) if self._integral_roi else None

    def _build_zone_aggregator(self, input_size: Size, working_size: Size, stride: int) -> ZoneAggregator:
        perspective = self._load_perspective() if self._load_perspective else None
        return ZoneAggregator(self._zones, self._roi, perspective, input_size, working_size, stride)


@dataclass(frozen=True, eq=False)
class CameraContext:
    """Everything but the model that determines a frame's estimate.

    With the defaults, an image is counted whole, unpaired, uncalibrated and at an automatic scale.

    Attributes:
        name: The camera's name.
        size: The camera's frame size, (height, width). Frames of the same aspect ratio are resized to match.
        roi: A boolean mask of `size`, true where people are counted.
        references: Reference frames, encoded at `working_size`.
        correction: The camera's calibration.
        input_scale: The factor from `size` to the working resolution; None selects it for each image.
        zones: The zones that estimates report.
        load_perspective: Returns `perspective`. It is lazy, so that an invalid file fails only where it is needed.
        scene: The edge descriptor of the calibrated scene.
    """

    name: str = ""
    size: Size | None = None
    roi: np.ndarray | None = None
    references: References | None = None
    correction: Correction | None = None
    input_scale: float | None = None
    zones: tuple[Zone, ...] = ()
    load_perspective: PerspectiveLoader | None = None
    scene: EdgeDescriptor | None = None

    @property
    def perspective(self) -> np.ndarray | None:
        """Pixels per metre at `size`, on the calibration grid."""
        return self.load_perspective() if self.load_perspective else None

    @property
    def working_size(self) -> Size | None:
        """The size at which the network runs, if `size` and `input_scale` are both set."""
        return scale_size(self.size, self.input_scale) if self.size and self.input_scale else None

    @cached_property
    def masks(self) -> CameraMasks:
        """The ROI and the zones, rasterised."""
        return CameraMasks(self.roi, self.zones, self.load_perspective)

    def with_references(self, references: References | None) -> Self:
        """Return a copy with `references`."""
        return self._share_masks(replace(self, references=references))

    def with_input_scale(self, input_scale: float | None) -> Self:
        """Return a copy with `input_scale` and no references, whose features are valid at one scale only."""
        return self._share_masks(replace(self, input_scale=input_scale, references=None))

    def _share_masks(self, context: Self) -> Self:
        vars(context)["masks"] = self.masks
        return context

    def __getstate__(self) -> dict[str, Any]:
        """Exclude `masks`, which is a cache, and replace the perspective's loader, which may be a closure."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.load_perspective:
            state["load_perspective"] = partial(np.asarray, self.perspective)
        return state


def make_default_context(scale: Scale = "auto") -> CameraContext:
    """Return the context of images that belong to no camera.

    Args:
        scale: "auto", or the factor by which images are resized.

    Raises:
        InputError: `scale` is outside the limits.
    """
    scale = check_scale(scale)
    return CameraContext(input_scale=None if scale == "auto" else scale)
