"""Time and peak memory at ten times the typical size. Each case is a process, beside the typical size scaled up."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
from PIL import Image

from benchmarks import harness
from benchmarks.harness import Row, make_row
from jaxcount.data.synthetic import render_camera

SOLVE = """
import time, pathlib, sys
from benchmarks.solver_problem import make_problem
from jaxcount import solve_rmtl
problem = make_problem({known}, grid={grid}, longest={longest})
start_time = time.perf_counter()
assert solve_rmtl(*problem).converged
pathlib.Path(sys.argv[1]).write_text(str(time.perf_counter() - start_time))
"""


def measure_solver(directory: Path, small: bool) -> Iterator[Row]:
    def time_solver(known: int, longest: int = 0) -> tuple[float, int]:
        code = SOLVE.format(known=known, grid=(9, 12) if small else (72, 90), longest=longest)
        megabytes = harness.run_python("-c", code, directory / "seconds", JAX_ENABLE_COMPILATION_CACHE=False)
        return float((directory / "seconds").read_text()), megabytes

    known = 2 if small else 103
    longest = 50 if small else 5000
    typical, _ = time_solver(known)
    for case, problem, factor in (
        (f"solver, one camera with {longest} frames", (known, longest), 1 + longest / (32 * known)),
        (f"solver, {10 * (known + 5)} cameras", (10 * (known + 5) - 5, 0), 10),
    ):
        seconds, megabytes = time_solver(*problem)
        yield make_row(
            case, seconds, f"{known + 5} cameras, times {factor:.1f}", factor * typical, peak_megabytes=megabytes
        )


def measure_counting(directory: Path, small: bool) -> Iterator[Row]:
    render_camera(directory / "camera", 0, frames=1, size=(576, 720))
    scene = Image.open(directory / "camera/frames/frame0.jpg")
    size_divisor = 8 if small else 1

    def time_count(sizes: list[tuple[int, int]], warm: bool = True) -> tuple[float, int]:
        images = Path(tempfile.mkdtemp(dir=directory))
        paths_by_size = {}
        for index, (width, height) in enumerate(sizes):
            path = images / f"{index}.jpg"
            if (width, height) in paths_by_size:
                os.link(paths_by_size[width, height], path)
            else:
                scene.resize((width // size_divisor, height // size_divisor)).save(
                    paths_by_size.setdefault((width, height), path)
                )
        peaks = []

        def run_count() -> None:
            peaks.append(
                harness.run_python("-m", "jaxcount", "count", "--model=starter", images, XDG_CACHE_HOME=directory)
            )

        return min(harness.measure_seconds(run_count) for _ in range(1 + warm)), max(peaks)

    image_count = 20 if small else 10_000
    size_count = 4 if small else 300
    typical, _ = time_count([(160, 120)] * (image_count // 10))
    seconds, megabytes = time_count([(160, 120)] * image_count, warm=False)
    yield make_row(
        f"count {image_count} images, 160x120",
        seconds,
        "a tenth as image_count, times 10",
        10 * typical,
        peak_megabytes=megabytes,
    )

    sizes = np.random.default_rng(0).integers((400, 300), (1000, 760), (size_count, 2))
    pixels = sizes.prod(axis=1)
    uniform_seconds, _ = time_count([(720, round(pixels.mean() / 720))] * size_count)
    seconds, megabytes = time_count([(width, height) for width, height in sizes.tolist()])
    yield make_row(
        f"count {size_count} images of different sizes",
        seconds,
        "the same pixels at one size",
        uniform_seconds,
        peak_megabytes=megabytes,
    )
    seconds, megabytes = time_count([(8000, 6000)])
    yield make_row(
        "count one 8000x6000 image",
        seconds,
        "the same pixels at one size",
        uniform_seconds * 48e6 / pixels.sum(),
        peak_megabytes=megabytes,
    )


if __name__ == "__main__":
    parser = harness.make_parser(__doc__)
    cases = {"count": measure_counting, "solver": measure_solver}
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        results_by_case = (cases[name](Path(temporary_directory), arguments.small) for name in arguments.cases)
        harness.print_rows((result for results in results_by_case for result in results), arguments.json)
