"""The time to count one scene at 4K, beside the same scene at 640 x 480, with automatic scale."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import av
import numpy as np
from PIL import Image

from benchmarks import harness
from benchmarks.harness import Row, make_row, measure_interleaved
from jaxcount import Counter

# (width, height). The second has the pixel count of 3840 x 2160, and the aspect ratio of the first.
SIZES = {"small": (640, 480), "4k": (3328, 2496)}


def write_inputs(scene: Image.Image, directory: Path, frame_count: int) -> None:
    """Write `scene` as a directory of JPEGs and as a video."""
    (directory / "images").mkdir(parents=True)
    scene.save(directory / "0.jpg", quality=90)
    for index in range(frame_count):
        shutil.copy(directory / "0.jpg", directory / f"images/{index}.jpg")
    with av.open(directory / "video.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, {"preset": "veryfast"}, width=scene.width, height=scene.height)
        for index in range(frame_count):
            # Panning gives the decoder work to do.
            pixels = np.roll(np.asarray(scene), index * scene.width // 320, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def list_cases(counter: Counter, directory: Path, frame_count: int) -> dict[str, Callable[[], object]]:
    run_count = partial(harness.run_python, "-m", "jaxcount", "count")
    return {
        "Counter.count, array": partial(counter.count, np.asarray(Image.open(directory / "0.jpg"))),
        "Counter.count, JPEG": partial(counter.count, directory / "0.jpg"),
        "jaxcount count, one JPEG": partial(run_count, directory / "0.jpg"),
        f"jaxcount count, {frame_count} JPEGs": partial(run_count, directory / "images"),
        f"jaxcount count, {frame_count} video frames": partial(run_count, directory / "video.mp4"),
    }


def measure_latencies(image_path: Path, directory: Path, frame_count: int) -> Iterator[Row]:
    scene = Image.open(image_path).convert("RGB").resize(SIZES["small"])
    counter = Counter.load()
    cases = {}
    for name, size in SIZES.items():
        write_inputs(scene.resize(size), directory / name, frame_count)
        cases[name] = list_cases(counter, directory / name, frame_count)
    for case in cases["small"]:
        seconds = measure_interleaved({name: cases[name][case] for name in SIZES}, 2)
        yield make_row(f"{case}, 4K", seconds["4k"], "the same at 640 x 480", seconds["small"])


if __name__ == "__main__":
    parser = harness.make_parser(__doc__)
    parser.add_argument("image", type=Path, help="a real image of people")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        harness.print_rows(
            measure_latencies(arguments.image, Path(temporary_directory), 2 if arguments.small else 30), arguments.json
        )
