"""Full-size geometry-adaptive density maps, beside one SciPy `gaussian_filter` for each head."""

import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks import harness
from benchmarks.harness import Row, make_row, measure_seconds
from jaxcount import density_map
from jaxcount.data.cameras import Frame
from jaxcount.data.density import compute_neighbour_sigmas
from jaxcount.data.sources import find_cameras
from jaxcount.geometry import swap_axes


def compute_density_by_filtering(frame: Frame) -> np.ndarray:
    density = np.zeros(frame.size, np.float32)
    for (x, y), sigma in zip(frame.points.astype(int), compute_neighbour_sigmas(frame.points, 6), strict=True):
        head = np.zeros_like(density)
        head[y, x] = 1
        density += gaussian_filter(head, sigma, mode="constant")
    return density


def make_synthetic_frames(small: bool) -> list[Frame]:
    """Return frames with the mean head count and size of ShanghaiTech A."""
    rng = np.random.default_rng(0)
    head_count = 9 if small else 500
    size = (40, 60) if small else (590, 870)
    return [Frame(Path(), size, rng.beta((2, 1.5), (2, 3), (head_count, 2)) * swap_axes(size)) for _ in range(4)]


def measure_density_maps(frames: list[Frame]) -> Iterator[Row]:
    def compute_density_maps() -> None:
        for frame in frames:
            density_map(frame.points, frame.size, kernel="adaptive")

    case = f"density maps, {len(frames)} images, {sum(len(frame.points) for frame in frames)} heads"
    best_seconds = min(measure_seconds(compute_density_maps) for _ in range(3))
    yield make_row(
        case,
        best_seconds,
        "gaussian_filter per head",
        measure_seconds(lambda: list(map(compute_density_by_filtering, frames))),
    )


if __name__ == "__main__":
    parser = harness.make_parser(__doc__)
    parser.add_argument("--data", type=Path, help="ShanghaiTech A, of which every 20th training image is used")
    arguments = parser.parse_args()
    frames = (
        find_cameras([arguments.data], "train")[0].labelled_frames[::20]
        if arguments.data
        else make_synthetic_frames(arguments.small)
    )
    harness.print_rows(measure_density_maps(frames), arguments.json)
