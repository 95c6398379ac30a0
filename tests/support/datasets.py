"""Writing small datasets, and reading their points back."""

import json

from PIL import Image

from jaxcount.data.sources import find_cameras
from tests.support.helpers import make_random_image


def write_image(path, seed=0, size=(48, 64)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_random_image(size, seed)).save(path)


def write_files(root, contents):
    """Write {relative path: content}. None is a 64 x 48 image, a string is text, and anything else is JSON."""
    for seed, (name, content) in enumerate(contents.items()):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_image(path, seed)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return root


def read_points(root, split=None):
    """Return {camera name: {image stem: points}} for the labelled frames under `root`."""
    return {
        camera.name: {frame.path.stem: frame.points.round(6).tolist() for frame in camera.labelled_frames}
        for camera in find_cameras([root], split)
    }
