"""Batch loading throughput against an equivalent PyTorch DataLoader, and the start-up time of a large run."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import cv2
import numpy as np
import psutil
import torch
from torchvision.io import decode_image
from torchvision.transforms.v2 import functional

from benchmarks import harness
from benchmarks.harness import Row, make_row, measure_interleaved
from jaxcount.config.schema import Config, DataConfig, SamplingConfig, TrainingConfig
from jaxcount.data.camera_directory import encode_points_csv
from jaxcount.data.cameras import Camera
from jaxcount.data.sources import find_cameras
from jaxcount.data.synthetic import render_camera
from jaxcount.runtime.prefetch import map_with_prefetch
from jaxcount.training.batch_loader import BatchLoader

CORE_COUNT = len(os.sched_getaffinity(0))
PAIRS_PER_BATCH = 16
STRIDE = 8
KERNEL_SIGMA = 6
CAMERA_COUNT = 50
BASELINE_FRAME_COUNT = 100


class TorchPairDataset(torch.utils.data.Dataset):
    """The baseline. Like jaxcount, it keeps images as uint8, and leaves the colour transform to the device."""

    def __init__(self, camera: Camera, crop_side: int, is_cached: bool) -> None:
        self.paths = [frame.path for frame in camera.frames]
        self.points = [torch.from_numpy(frame.points).float() for frame in camera.frames]
        self.images = [decode_image(path) for path in self.paths] if is_cached else None
        self.crop_side = crop_side

    def __len__(self) -> int:
        return 1 << 30

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        rng = np.random.default_rng(index)
        scale = np.exp(rng.uniform(*np.log(SamplingConfig.scale)))
        relative_origin = rng.random(2)
        is_flipped = rng.random() < 0.5
        source_side = round(self.crop_side / scale)
        crops = []
        density_maps = []
        for frame_index in rng.choice(len(self.paths), 2, replace=False):
            image = self.images[frame_index] if self.images else decode_image(self.paths[frame_index])
            top, left = (relative_origin * np.subtract(image.shape[1:], source_side)).astype(int).tolist()
            crop_size = [self.crop_side, self.crop_side]
            crop = functional.resized_crop(image, top, left, source_side, source_side, crop_size, antialias=False)
            cells_per_pixel = self.crop_side / source_side / STRIDE
            centres = (self.points[frame_index] + 0.5 - torch.tensor([left, top])) * cells_per_pixel
            cell_edges = torch.arange(self.crop_side // STRIDE + 1)
            profiles = torch.special.ndtr((cell_edges - centres[..., None]) / (KERNEL_SIGMA / STRIDE)).diff()
            density = profiles[:, 1].T @ profiles[:, 0]
            crops.append(crop.flip(-1) if is_flipped else crop)
            density_maps.append(density.flip(-1) if is_flipped else density)
        colour_transforms = torch.from_numpy(rng.random((2, 4, 3), np.float32))
        return torch.stack(crops), colour_transforms, torch.stack(density_maps)


def consume_batches(batches: Iterator[object], batch_count: int) -> None:
    for _ in range(batch_count):
        next(batches)


def measure_loader(camera: Camera, crop_side: int, is_cached: bool, batch_count: int) -> Row:
    """Compare the time per batch with that of the faster DataLoader configuration."""
    config = Config(
        data=DataConfig(cache_megabytes=1024 if is_cached else 0),
        sampling=SamplingConfig(crop=(crop_side, crop_side)),
        training=TrainingConfig(batch=PAIRS_PER_BATCH),
    )
    loader = BatchLoader([camera], config)
    iterators = {"jaxcount": map_with_prefetch(loader.load_batch, itertools.count(), CORE_COUNT)}
    dataset = TorchPairDataset(camera, crop_side, is_cached)
    for worker_count in (0, CORE_COUNT):
        torch_loader = torch.utils.data.DataLoader(
            dataset, PAIRS_PER_BATCH, num_workers=worker_count, multiprocessing_context="fork" if worker_count else None
        )
        iterators[f"DataLoader, {worker_count} workers"] = iter(torch_loader)
    workloads = {name: partial(consume_batches, batches, batch_count) for name, batches in iterators.items()}
    timings = {name: seconds / batch_count for name, seconds in measure_interleaved(workloads, 3).items()}
    seconds = timings.pop("jaxcount")
    baseline = min(timings, key=timings.__getitem__)
    source = "from memory" if is_cached else "decoding 576x720 JPEGs"
    case = f"{PAIRS_PER_BATCH} pairs of {crop_side}x{crop_side}, {source}"
    throughput = PAIRS_PER_BATCH / seconds / CORE_COUNT
    return make_row(case, seconds, baseline, timings[baseline], pairs_per_second_per_core=throughput)


def write_linked_dataset(directory: Path, camera: Camera, frame_count: int) -> None:
    """Write `CAMERA_COUNT` cameras, whose frames are hard links to those of `camera`."""
    frames = itertools.islice(itertools.cycle(camera.frames), frame_count // CAMERA_COUNT)
    frames_by_name = {f"{index}.jpg": frame for index, frame in enumerate(frames)}
    points_csv = encode_points_csv({name: frame.annotated_points for name, frame in frames_by_name.items()})
    for camera_index in range(CAMERA_COUNT):
        camera_directory = directory / str(camera_index)
        (camera_directory / "frames").mkdir(parents=True)
        for name, frame in frames_by_name.items():
            os.link(frame.path, camera_directory / "frames" / name)
        (camera_directory / "points.csv").write_text(points_csv)


def time_first_step(directory: Path, camera: Camera, frame_count: int) -> tuple[float, int]:
    """Return the seconds from the command to its first logged step, with a cold cache, and the peak RSS in MiB."""
    write_linked_dataset(directory / "data", camera, frame_count)
    settings = [
        f"data.known={directory / 'data'}",
        f"output={directory / 'run'}",
        "training.log_every=1",
        "training.start=random",
    ]
    flags = [f"--set={setting}" for setting in settings]
    command = [sys.executable, "-m", "jaxcount.train", "--config=cameras", *flags]
    metrics_path = directory / "run" / "metrics.jsonl"
    peak_megabytes = 0
    start_time = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | {"XDG_CACHE_HOME": str(directory / "cache")}) as process:
        while not (metrics_path.exists() and metrics_path.stat().st_size):
            assert process.poll() is None
            peak_megabytes = max(peak_megabytes, psutil.Process(process.pid).memory_info().rss >> 20)
            time.sleep(0.05)
        process.kill()
    return time.perf_counter() - start_time, peak_megabytes


def measure_startup(directory: Path, camera: Camera, frame_count: int) -> Row:
    seconds, peak_megabytes = time_first_step(directory / "large", camera, frame_count)
    baseline_seconds, _ = time_first_step(directory / "baseline", camera, BASELINE_FRAME_COUNT)
    case = f"start training on {frame_count} frames"
    return make_row(case, seconds, f"on {BASELINE_FRAME_COUNT} frames", baseline_seconds, peak_megabytes=peak_megabytes)


def measure_cases(directory: Path, is_small: bool) -> Iterator[Row]:
    render_camera(directory / "camera", 0, frames=4 if is_small else 40, size=(576, 720))
    (camera,) = find_cameras([directory / "camera"], None)
    for crop_side, is_cached, batch_count in ((192, True, 100), (384, True, 40), (192, False, 30)):
        yield measure_loader(camera, crop_side, is_cached, 1 if is_small else batch_count)
    yield measure_startup(directory, camera, 200 if is_small else 50_000)


if __name__ == "__main__":
    arguments = harness.make_parser(__doc__).parse_args()
    # The `train` command also restricts OpenCV to one thread.
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        harness.print_rows(measure_cases(Path(temporary_directory), arguments.small), arguments.json)
