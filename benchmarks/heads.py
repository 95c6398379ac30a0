"""Localisation F1, for all heads and for isolated ones, and the fraction of labelled heads that --blur hides."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
from scipy.spatial import KDTree

from jaxcount import Counter, Estimate
from jaxcount.data.cameras import Frame, sample_evenly
from jaxcount.data.sources import find_cameras
from jaxcount.evaluation.localization import DEFAULT_MATCH_DISTANCE, count_matches
from jaxcount.geometry import Points, get_pixel_values, rescale_points
from jaxcount.inference.anonymization import compute_blur_levels
from jaxcount.inference.camera_setup import build_camera_context
from jaxcount.text_tables import format_table

# No prediction can be within the match distance of two heads that are this far apart.
ISOLATION_DISTANCE = 2 * DEFAULT_MATCH_DISTANCE


class FrameTotals(NamedTuple):
    """One frame's terms. Each triple is (matches, predicted points, true points)."""

    all_heads: tuple[int, int, int]
    isolated_heads: tuple[int, int, int]
    hidden_centre_count: int
    hidden_head_count: int
    hidden_area_fraction: float


def match_points(predicted_points: Points, true_points: Points) -> tuple[int, int, int]:
    match_count = count_matches(predicted_points, true_points, DEFAULT_MATCH_DISTANCE)
    return match_count, len(predicted_points), len(true_points)


def match_isolated_points(predicted_points: Points, true_points: Points) -> tuple[int, int, int]:
    """Exclude the heads that are not isolated, and the predictions that could match them."""
    neighbour_distances, _ = KDTree(true_points).query(true_points, 2)
    is_isolated = neighbour_distances[:, 1] > ISOLATION_DISTANCE
    crowd_distances, _ = KDTree(true_points[~is_isolated]).query(predicted_points)
    return match_points(predicted_points[crowd_distances > DEFAULT_MATCH_DISTANCE], true_points[is_isolated])


def count_hidden_heads(is_hidden: np.ndarray, points: Points, estimate: Estimate) -> int:
    """Count the points around which a square of the predicted head size is entirely hidden."""
    if estimate.head_sizes is None:
        return len(points) * bool(is_hidden.all())
    cells = rescale_points(points, is_hidden.shape, estimate.size) / estimate.stride
    half_sides = get_pixel_values(estimate.head_sizes, cells)[:, None] / 2
    starts = np.maximum(np.rint(points - half_sides), 0).astype(int)
    stops = np.rint(points + half_sides).astype(int) + 1
    boxes = np.hstack([starts, stops])
    return sum(is_hidden[top:bottom, left:right].all() for left, top, right, bottom in boxes)


def measure_frame(frame: Frame, estimate: Estimate) -> FrameTotals:
    assert frame.points is not None
    predicted_points = rescale_points(estimate.points[:, :2], estimate.input_size or frame.size, frame.size)
    is_hidden = compute_blur_levels(estimate, frame.size) > 0
    return FrameTotals(
        all_heads=match_points(predicted_points, frame.points),
        isolated_heads=match_isolated_points(predicted_points, frame.points),
        hidden_centre_count=get_pixel_values(is_hidden, frame.points).sum(),
        hidden_head_count=count_hidden_heads(is_hidden, frame.points, estimate),
        hidden_area_fraction=is_hidden.mean(),
    )


def format_row(name: str, frames: list[FrameTotals]) -> list[str]:
    all_heads, isolated_heads, centre_count, head_count, area_fraction = (
        np.sum(values, axis=0) for values in zip(*frames, strict=True)
    )
    cells = [name]
    for match_count, predicted_count, true_count in (all_heads, isolated_heads):
        f1 = 2 * match_count / max(predicted_count + true_count, 1)
        cells += [str(true_count), f"{match_count / max(true_count, 1):.3f}", f"{f1:.3f}"]
    label_count = max(all_heads[2], 1)
    fractions = centre_count / label_count, head_count / label_count, area_fraction / len(frames)
    return [*cells, *(f"{fraction:.1%}" for fraction in fractions)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", nargs="+", type=Path, help="camera directories with point annotations")
    parser.add_argument("--model", default="light")
    parser.add_argument("--frames", type=int, default=sys.maxsize, help="frames per camera (default: all)")
    arguments = parser.parse_args()

    predictor = Counter.load(arguments.model).predictor
    totals_by_camera = {}
    for camera in find_cameras(arguments.cameras, "test"):
        frames = sample_evenly([frame for frame in camera.frames if frame.points is not None], arguments.frames)
        if frames:
            counter = Counter(predictor, build_camera_context(predictor, camera))
            estimates = counter.count_all([frame.path for frame in frames])
            totals_by_camera[camera.name] = list(map(measure_frame, frames, estimates))
    if not totals_by_camera:
        parser.error("no frame has point annotations")
    pooled_totals = [totals for frames in totals_by_camera.values() for totals in frames]
    header = ["camera", "heads", "recall", "F1", "isolated", "recall", "F1", "centre hidden", "head hidden", "area"]
    rows = [format_row(name, frames) for name, frames in [*totals_by_camera.items(), ("pooled", pooled_totals)]]
    print(format_table([header, *rows]))


if __name__ == "__main__":
    main()
