"""The result of counting one image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxcount.geometry import Size, scale_size
from jaxcount.inference.head_points import locate_heads
from jaxcount.inference.zone_statistics import ZoneCount


@dataclass(frozen=True, eq=False)
class Estimate:
    """A count, and the density map that it sums.

    Attributes:
        count: People in the image, or in its ROI. It is never negative.
        density: People per cell.
        size: The working resolution, as (height, width): the size at which the network ran.
        stride: A cell's side, in pixels at `size`.
        interval: The 90% interval of the count. None without a calibration, and for a flagged count.
        zones: Each zone's statistics, by name.
        flags: The reasons why the count is unreliable; empty for a reliable count.
        scale: The factor from the image, or from its camera's frame size, to `size`.
        head_sizes: The head size at each cell, in pixels before scaling. None if the model does not predict it.
        input_size: The (height, width) of the image that was counted. None stands for `size` divided by `scale`.
        roi: The camera's ROI, at its frame size. None if the whole image is counted.
        uncalibrated_density: The density map before calibration and smoothing.

    Example:
        ```
        estimate = counter.count("frame5.jpg")
        if not estimate.flags:
            print(round(estimate.count), estimate.interval)
        ```
    """

    count: float
    density: Float[np.ndarray, "rows columns"]
    size: Size
    stride: int
    interval: tuple[float, float] | None = None
    zones: Mapping[str, ZoneCount] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    scale: float = 1.0
    head_sizes: Float[np.ndarray, "rows columns"] | None = None
    input_size: Size | None = None
    roi: Bool[np.ndarray, "height width"] | None = field(default=None, repr=False)
    uncalibrated_density: Float[np.ndarray, "rows columns"] | None = field(default=None, repr=False)

    @cached_property
    def points(self) -> Float[np.ndarray, "heads 3"]:
        """The heads inside the ROI, as rows of (x, y, head size) in the input's pixels, the most confident first.

        They are computed on first use. Their number is near `count`, which also sums density too faint to be a head.
        """
        input_size = self.input_size or scale_size(self.size, 1 / self.scale)
        head_sizes = None if self.head_sizes is None else self.head_sizes * self.scale
        return locate_heads(self.density, head_sizes, self.stride, self.size, input_size, self.roi)


def encode_estimate(estimate: Estimate) -> dict[str, Any]:
    """Return the JSON fields that `count` and the HTTP API report. `low`, `high` and `zones` are omitted if unset."""
    fields: dict[str, Any] = {"count": estimate.count}
    if estimate.interval:
        fields["low"], fields["high"] = estimate.interval
    fields["flags"] = estimate.flags
    if estimate.zones:
        fields["zones"] = {
            name: {"count": zone.count, "density": zone.density, "peak": zone.peak, "spot": zone.spot}
            for name, zone in estimate.zones.items()
        }
    return fields
