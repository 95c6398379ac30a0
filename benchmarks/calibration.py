"""Calibrating one 640 x 480 camera from five frames, against 100 steps of fine-tuning on them in PyTorch."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
import torch

from benchmarks import harness
from benchmarks.harness import Row, make_row, measure_interleaved, measure_seconds
from benchmarks.networks import TORCH_DEVICE, build_torch_network
from jaxcount import configure_process, density_map
from jaxcount.calibration.methods import DEFAULT_METHOD
from jaxcount.calibration.pipeline import calibrate_cameras
from jaxcount.config.schema import CalibrationConfig
from jaxcount.data.cameras import Camera
from jaxcount.data.sources import find_cameras
from jaxcount.data.synthetic import render_camera
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.serialization import Model, load_model

FINETUNING_STEP_COUNT = 100


def time_finetuning(model: Model, camera: Camera, timed_step_count: int) -> float:
    """Return the seconds of `FINETUNING_STEP_COUNT` steps, extrapolated from `timed_step_count`."""
    network = build_torch_network(model)
    optimizer = torch.optim.Adam(network.parameters(), 1e-5, fused=True)
    images = torch.tensor(np.array([frame.load_image() for frame in camera.frames]), device=TORCH_DEVICE)
    density_maps = np.array([density_map(frame.points, camera.size, 8) for frame in camera.frames])
    targets = torch.tensor(density_maps, device=TORCH_DEVICE)

    def run_steps(step_count: int) -> float:
        for _ in range(step_count):
            optimizer.zero_grad()
            features = network.encode_images(images)
            loss = (network.decode_features(features, features.roll(1, 0)) - targets).square().sum()
            loss.backward()
            optimizer.step()
        return loss.item()

    run_steps(1)
    return measure_seconds(lambda: run_steps(timed_step_count)) * FINETUNING_STEP_COUNT / timed_step_count


def measure_calibration(directory: Path, small: bool) -> Iterator[Row]:
    size = (48, 64) if small else (480, 640)
    timed_step_count = 2 if small else 10
    render_camera(directory / "camera", 0, frames=5, size=size)
    (camera,) = find_cameras([directory / "camera"], "test")
    predictor = DensityPredictor(load_model(None))

    def run_command() -> None:
        arguments = ["calibrate", camera.directory, "--out", directory / "calibration", "--force", "--scale=1"]
        harness.run_python("-m", "jaxcount", *arguments, XDG_CACHE_HOME=directory)

    def run_in_process() -> None:
        calibrate_cameras(predictor, [camera], DEFAULT_METHOD, CalibrationConfig(), scale=1)

    cold_seconds = measure_seconds(run_command)
    warm_seconds = measure_seconds(run_command)
    timings = {
        "compiled": measure_interleaved({"jaxcount": run_in_process}, 2)["jaxcount"],
        "whole process, first run": cold_seconds,
        "whole process, second run": warm_seconds,
    }
    baseline_name = f"{FINETUNING_STEP_COUNT} steps in PyTorch float32, from {timed_step_count} timed"
    baseline_seconds = time_finetuning(predictor.model, camera, timed_step_count)
    for case, case_seconds in timings.items():
        yield make_row(f"calibrate, {case}", case_seconds, baseline_name, baseline_seconds)


if __name__ == "__main__":
    arguments = harness.make_parser(__doc__).parse_args()
    configure_process()
    with tempfile.TemporaryDirectory() as temporary_directory:
        harness.print_rows(measure_calibration(Path(temporary_directory), arguments.small), arguments.json)
