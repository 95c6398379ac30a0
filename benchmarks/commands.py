"""Whole `jaxcount count` processes, beside a PyTorch script that counts the same JPEGs with the same weights."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import harness
from benchmarks.harness import Row, make_row, measure_interleaved, run_python
from jaxcount.config.schema import NetworkConfig
from jaxcount.data.synthetic import render_camera
from jaxcount.models.registry import initialize_params
from jaxcount.models.serialization import Model, save_model

NETWORKS = {"light": NetworkConfig("light"), "csrnet": NetworkConfig("csrnet", streams=1)}


def measure_commands(directory: Path, small: bool, csrnet_image_count: int) -> Iterator[Row]:
    render_camera(directory, 0, frames=2 if small else 200, size=(48, 64) if small else (576, 720))
    images = sorted((directory / "frames").iterdir())
    precisions = ["float32", *["bfloat16"] * (harness.has_bfloat16() and not small)]
    for name, config in NETWORKS.items():
        save_model(Model(config, initialize_params(config, 0)), {}, directory / name)

    def make_count_command(name: str, paths: list[Path]) -> Callable[[], int]:
        return partial(
            run_python, "-m", "jaxcount", "count", "--model", directory / name, *paths, XDG_CACHE_HOME=directory
        )

    def time_commands(name: str, paths: list[Path], rounds: int) -> dict[str, float]:
        baselines = {
            precision: partial(run_python, "benchmarks/baselines/torch_count.py", directory / name, precision, *paths)
            for precision in precisions
        }
        return measure_interleaved({"jaxcount": make_count_command(name, paths)} | baselines, rounds)

    def make_comparison_row(case: str, seconds: float, name: str, times: dict[str, float]) -> Row:
        bfloat16_seconds = times.get("bfloat16")
        extra_fields = {
            "peer_bfloat16_seconds": bfloat16_seconds,
            "speedup_over_bfloat16": bfloat16_seconds and bfloat16_seconds / seconds,
        }
        return make_row(case, seconds, f"PyTorch {name}, float32", times["float32"], **extra_fields)

    for name in NETWORKS:
        for case, rounds in (("first run", 1), ("second run", 1 if small else 2)):
            times = time_commands(name, images[:1], rounds)
            yield make_comparison_row(f"one image, {name}, {case}", times["jaxcount"], name, times)
    times = time_commands("light", images, 1)
    yield make_comparison_row(f"{len(images)} images, light", times["jaxcount"], "light", times)
    csrnet_images = images[:csrnet_image_count]
    times = time_commands("csrnet", csrnet_images, 1)
    yield make_comparison_row(f"{len(csrnet_images)} images, csrnet", times["jaxcount"], "csrnet", times)
    yield make_comparison_row(
        f"{len(csrnet_images)} images, light",
        harness.measure_seconds(make_count_command("light", csrnet_images)),
        "csrnet",
        times,
    )


if __name__ == "__main__":
    parser = harness.make_parser(__doc__)
    parser.add_argument(
        "--csrnet-pictures",
        dest="csrnet_image_count",
        type=int,
        default=200,
        help="the number of images for CSRNet, which takes seconds each on a CPU",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        harness.print_rows(
            measure_commands(Path(temporary_directory), arguments.small, arguments.csrnet_image_count), arguments.json
        )
