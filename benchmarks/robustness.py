"""How counts change, and how often they are flagged, when labelled frames are resized, darkened or made noisy."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
from PIL import Image

from jaxcount import Counter
from jaxcount.data.cameras import sample_evenly
from jaxcount.data.sources import find_cameras
from jaxcount.geometry import scale_size
from jaxcount.text_tables import format_table

# A relative change means little in a nearly empty frame.
MIN_TRUE_COUNT = 10

type Transform = Callable[[np.ndarray], np.ndarray]


def resize_image(pixels: np.ndarray, factor: float) -> np.ndarray:
    height, width = scale_size(pixels.shape[:2], factor)
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def darken_image(pixels: np.ndarray, gain: float, sigma: float) -> np.ndarray:
    """Multiply by `gain`, and add Gaussian noise of `sigma` grey levels to each channel."""
    noise = np.random.default_rng(0).normal(0, sigma, pixels.shape)
    return np.clip(np.rint(gain * pixels + noise), 0, 255).astype(np.uint8)


def list_transforms() -> Iterator[tuple[str, Transform]]:
    yield "unchanged", np.asarray
    for factor in (2, 3, 4, 6, 0.5, 0.33, 0.25):
        yield f"resized {factor}x", partial(resize_image, factor=factor)
    for gain, sigma in (
        (0.5, 0),
        (0.5, 3),
        (0.5, 6),
        (0.5, 10),
        (0.35, 4),
        (0.25, 0),
        (0.25, 8),
        (0.1, 2),
        (1, 10),
        (1, 20),
    ):
        yield f"gain {gain}, noise {sigma}", partial(darken_image, gain=gain, sigma=sigma)


def measure_robustness(counter: Counter, images: list[np.ndarray]) -> list[list[str]]:
    """Return a table of each transform's absolute change in count, relative to the unchanged image's."""
    original_counts = np.array([estimate.count for estimate in counter.count_all(images)])
    table = [["transform", "median change", "flagged", "largest unflagged change"]]
    for name, transform in list_transforms():
        estimates = list(counter.count_all(map(transform, images)))
        changes = np.abs([estimate.count for estimate in estimates] / original_counts - 1)
        is_flagged = np.array([bool(estimate.flags) for estimate in estimates])
        max_change = "-" if is_flagged.all() else f"{changes[~is_flagged].max():.0%}"
        table.append([name, f"{np.median(changes):.0%}", f"{is_flagged.mean():.0%}", max_change])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", nargs="+", type=Path, help="camera directories, or directories of them")
    parser.add_argument("--model")
    parser.add_argument("--frames", type=int, default=5, help="frames per camera")
    arguments = parser.parse_args()
    images = []
    for camera in find_cameras(arguments.cameras, "test"):
        crowded_frames = [frame for frame in camera.labelled_frames if (frame.total or 0) >= MIN_TRUE_COUNT]
        images += [np.asarray(frame.load_image()) for frame in sample_evenly(crowded_frames, arguments.frames)]
    print(f"{len(images)} frames")
    print(format_table(measure_robustness(Counter.load(arguments.model), images)))


if __name__ == "__main__":
    main()
