"""Inputs and output parsers for the tests of counting."""

import csv
import io
import json

import numpy as np
from PIL import Image

from tests.support.helpers import ROOT

STORED_DIRECTORY = ROOT / "tests/stored/1"
STORED_MODEL = STORED_DIRECTORY / "run"
STORED_CALIBRATION = STORED_DIRECTORY / "lobby.calibration"
UNIT_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def parse_counts(text):
    """Return {source: count} for JSON Lines output."""
    return {row["source"]: row["count"] for row in parse_jsonl(text)}


def load_sample_image():
    """Return a synthetic frame of 128 x 96 pixels, from the camera of `STORED_CALIBRATION`."""
    return Image.fromarray(read_pixels(STORED_DIRECTORY / "frame.png")).resize((128, 96))
