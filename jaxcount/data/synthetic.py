"""Synthetic cameras, with perspective, clutter, changing brightness and walking people."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from jaxcount.data.camera_directory import encode_points_csv
from jaxcount.data.perspective import PERSON_HEIGHT_METRES
from jaxcount.geometry import Size
from jaxcount.storage import stage_atomically

_DEFAULT_SIZE = (144, 192)
# Shapes are drawn at this multiple of the resolution and then downsampled, for antialiasing.
_SUPERSAMPLING = 2


def render_camera(folder: Path, seed: int, frames: int = 36, size: Size = _DEFAULT_SIZE, nearness: float = 1) -> None:
    """Render a camera directory with frames, points.csv and perspective.npy.

    Args:
        folder: The directory to create.
        seed: Determines the scene and the crowd.
        frames: The number of frames.
        size: The frames' (height, width).
        nearness: Multiplies the size of every person and object.

    Example:
        `render_camera(Path("lobby"), seed=3, frames=15, size=(288, 384), nearness=3)`
    """
    rng = np.random.default_rng(seed)
    height, width = size
    pixels_per_metre = nearness * np.linspace(rng.uniform(7, 11), rng.uniform(16, 23), height)
    background = _render_background(rng, size, pixels_per_metre)
    capacity = int(rng.integers(25, 55))
    start_positions = rng.uniform(0, 1, (capacity, 2))
    velocities = rng.normal(0, 0.06, (capacity, 2))
    person_colours = rng.integers(0, 256, (capacity, 3, 3))
    occupancy_phase, brightness_phase = rng.uniform(0, 2 * np.pi, 2)
    with stage_atomically(folder) as staging_directory:
        (staging_directory / "frames").mkdir(parents=True)
        annotations = {}
        for time in range(frames):
            occupancy = 0.52 + 0.4 * np.sin(time / 2.1 + occupancy_phase) + rng.normal(0, 0.04)
            person_indices = rng.permutation(capacity)[: max(0, round(capacity * occupancy))]
            # A triangle wave reflects people at the edges.
            positions = np.abs((start_positions + time * velocities) % 2 - 1)[person_indices]
            heads = positions * (width - 1, 0.75 * height) + (0, 0.12 * height)
            image = background.copy()
            draw = ImageDraw.Draw(image)
            for index in np.argsort(heads[:, 1]):
                head = heads[index]
                colours = person_colours[person_indices[index]]
                _draw_person(draw, head, pixels_per_metre[int(head[1])], colours, rng.uniform(0, 0.25))
            channel_gains = (0.9 + 0.3 * np.sin(time / 5 + brightness_phase)) * rng.uniform(0.95, 1.05, 3)
            pixels = np.asarray(image.reduce(_SUPERSAMPLING)) * channel_gains + rng.normal(0, 2, (*size, 3))
            name = f"frame{time}.jpg"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(staging_directory / "frames" / name, quality=92)
            annotations[name] = heads.round(1)
        (staging_directory / "points.csv").write_text(encode_points_csv(annotations))
        perspective = np.repeat(pixels_per_metre[:, None], width, axis=1)
        np.save(staging_directory / "perspective.npy", perspective.astype(np.float32))


def render_dataset(directory: Path, seed: int, training_count: int = 12, test_count: int = 3) -> tuple[Path, Path]:
    """Render the cameras of a synthetic dataset that do not exist yet.

    Args:
        directory: The dataset's root.
        seed: Determines every camera.
        training_count: The number of training cameras.
        test_count: The number of test cameras.

    Returns:
        The directory of training cameras, `known`, and that of test cameras, `new`.
    """
    training_directory = directory / "known"
    test_directory = directory / "new"
    for index in range(training_count + test_count):
        parent = training_directory if index < training_count else test_directory
        camera_directory = parent / f"synthetic_{index:02}"
        if not camera_directory.exists():
            render_camera(camera_directory, 1000 * seed + index)
    return training_directory, test_directory


def _make_colour(channels: np.ndarray) -> tuple[int, ...]:
    return tuple(int(channel) for channel in channels)


def _render_background(rng: np.random.Generator, size: Size, pixels_per_metre: np.ndarray) -> Image.Image:
    """Render the supersampled ground, with converging lines and clutter."""
    height, width = size
    ground = rng.uniform(100, 180) + rng.normal(0, 12, 3) + rng.normal(0, 12, (6, 8, 1))
    image = Image.fromarray(ground.clip(0, 255).astype(np.uint8))
    image = image.resize((_SUPERSAMPLING * width, _SUPERSAMPLING * height))
    draw = ImageDraw.Draw(image)
    vanishing_point = (rng.uniform(0.3, 0.7) * image.width, -image.height)
    line_colour = _make_colour(ground.mean(axis=(0, 1)) * 0.8)
    for x in np.linspace(-image.width, 2 * image.width, 16):
        draw.line([vanishing_point, (x, image.height)], fill=line_colour)
    object_count = rng.integers(8, 18)
    for x, y in rng.uniform(0, 1, (object_count, 2)) * (width, height):
        object_width, object_height = rng.uniform(0.2, 1.6, 2) * pixels_per_metre[int(y)]
        draw_shape = draw.ellipse if rng.random() < 0.4 else draw.rectangle
        box = _SUPERSAMPLING * np.array([x, y, x + object_width, y + object_height])
        draw_shape(box.tolist(), fill=_make_colour(rng.uniform(20, 235, 3)))
    return image


def _draw_person(
    draw: ImageDraw.ImageDraw, head: np.ndarray, pixels_per_metre: float, colours: np.ndarray, step_metres: float
) -> None:
    def convert_to_pixels(*offsets_metres: float) -> list[float]:
        """Convert two (x, y) offsets from the head to supersampled pixels."""
        return (_SUPERSAMPLING * (np.tile(head + 0.5, 2) + pixels_per_metre * np.array(offsets_metres))).tolist()

    shirt, trousers, hair = colours
    skin = np.array([230, 180, 150]) * (0.5 + hair[0] / 512)
    for side in (-1, 1):
        leg = convert_to_pixels(0.1 * side, 0.8, (0.1 + step_metres) * side, PERSON_HEIGHT_METRES - 0.15)
        draw.line(leg, fill=_make_colour(trousers // 2), width=round(_SUPERSAMPLING * 0.17 * pixels_per_metre))
    draw.rounded_rectangle(convert_to_pixels(-0.25, 0.15, 0.25, 0.9), radius=2, fill=_make_colour(shirt))
    draw.ellipse(convert_to_pixels(-0.15, -0.16, 0.15, 0.16), fill=_make_colour(skin))
    draw.pieslice(convert_to_pixels(-0.15, -0.17, 0.15, 0.15), 180, 360, fill=_make_colour(hair // 5))
