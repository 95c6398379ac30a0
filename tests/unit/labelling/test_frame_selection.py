from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from jaxcount import Estimate, InputError
from jaxcount.labelling.frame_selection import select_frames


def select_scenes(directory, scenes, frame_count):
    """Run the selection on frames with these (count, brightness) pairs, and return the selected pairs."""
    scenes_by_path = {directory / f"{index}.png": scene for index, scene in enumerate(scenes)}
    for path, (_, brightness) in scenes_by_path.items():
        Image.new("L", (8, 8), brightness).save(path)
    estimates = [Estimate(count, np.zeros((1, 1)), (8, 8), 8) for count, _ in scenes]
    counter = SimpleNamespace(count_many=lambda _: iter(estimates))
    return [scenes_by_path[path] for path in select_frames(counter, list(scenes_by_path), frame_count)]


def test_selected_frames_differ_in_count_and_brightness(tmp_path):
    scenes = [(5, 120)] * 8 + [(40, 120), (5, 50), (0, 3)] + [(5, 120)] * 3
    assert sorted(select_scenes(tmp_path, scenes, 3)) == [(5, 50), (5, 120), (40, 120)]


def test_source_with_only_dark_frames_is_rejected(tmp_path):
    with pytest.raises(InputError, match="every frame is dark"):
        select_scenes(tmp_path, [(0, 3), (0, 5)], 1)
