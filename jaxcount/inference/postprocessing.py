"""Turns the network's outputs into an `Estimate`: flags, correction, count, interval and zones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxcount.errors import InputError
from jaxcount.geometry import Size, scale_size
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.correction import Background, CorrectionWeights, apply_correction
from jaxcount.inference.estimate import Estimate
from jaxcount.inference.preprocessing import PreparedImage, get_decoded_size
from jaxcount.inference.quality import find_head_flags, find_image_flags, find_scene_flags
from jaxcount.inference.scale_selection import HeadStatistics
from jaxcount.inference.uncertainty import CountSmoother, compute_interval

type EstimateSmoother = Callable[[Estimate], Estimate]


def postprocess_outputs(
    image: PreparedImage, outputs: np.ndarray, heads: HeadStatistics | None, stride: int
) -> Estimate:
    """Build an image's estimate.

    Args:
        image: The network's input.
        outputs: Each cell's density, with the ROI applied, and its log head size if the model predicts one.
        heads: The statistics of `outputs`; None if the model predicts no head sizes.
        stride: A cell's side, in pixels at the working resolution.

    Returns:
        The estimate, calibrated if `image.context` has a correction.
    """
    density = outputs[..., 0]
    flags = find_image_flags(image.statistics)
    # A dark, noisy or blank image has too few reliable edges to be compared.
    if image.context.scene is not None and not flags:
        flags += find_scene_flags(image.context.scene, image.pixels, density)
    head_sizes = None
    if heads is not None:
        flags += find_head_flags(heads, image.scale)
        head_sizes = np.exp(outputs[..., 1]) / image.scale
    correction = image.context.correction
    if correction:
        density = correct_density(density, correction.weights, correction.background)
    else:
        density = _zero_if_negative(density)
    estimate = Estimate(
        count=0,
        density=density,
        size=image.size,
        stride=stride,
        flags=flags,
        scale=image.scale,
        head_sizes=head_sizes,
        input_size=get_decoded_size(image.decoded),
        roi=image.context.roi,
        uncalibrated_density=outputs[..., 0],
    )
    return _summarize_density(estimate, image.context, image.input_size)


def correct_density(density: np.ndarray, weights: CorrectionWeights, background: Background) -> np.ndarray:
    """Return one calibrated density map, whose sum is not negative. See `apply_correction`."""
    return _zero_if_negative(apply_correction(density[None], weights, background)[0])


def make_estimate_smoother(context: CameraContext) -> EstimateSmoother:
    """Return a stateful function that smooths one camera's estimates, which it takes in time order.

    Raises:
        InputError: `context` has no correction.
    """
    if not context.correction:
        raise InputError("smoothing needs a calibration, which gives the noise level of the camera's counts")
    smoother = CountSmoother(context.correction.interval_scale)

    def smooth_estimate(estimate: Estimate) -> Estimate:
        distribution = estimate.density if estimate.count else np.ones_like(estimate.density)
        density = distribution / distribution.sum() * smoother.smooth_count(estimate.count)
        input_size = context.size or scale_size(estimate.size, 1 / estimate.scale)
        return _summarize_density(replace(estimate, density=density), context, input_size)

    return smooth_estimate


def _zero_if_negative(density: np.ndarray) -> np.ndarray:
    """A linear output or the published calibration can give negative cells, but a count is never negative."""
    return density * (density.sum() > 0)


def _summarize_density(estimate: Estimate, context: CameraContext, input_size: Size) -> Estimate:
    """Return `estimate` with the count, interval and zones of its density map."""
    count = float(estimate.density.sum(dtype=np.float64))
    interval = None
    if context.correction and not estimate.flags:
        interval = compute_interval(count, context.correction.interval_scale)
    zones = {}
    if context.zones:
        aggregator = context.masks.get_zone_aggregator(input_size, estimate.size, estimate.stride)
        zones = aggregator.measure_zones(estimate.density)
    return replace(estimate, count=count, interval=interval, zones=zones)
