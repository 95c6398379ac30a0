from pathlib import Path

import pytest

from jaxcount import InputError
from jaxcount.config.schema import EvaluationConfig
from jaxcount.data.cameras import Camera, Frame
from jaxcount.evaluation.few_shot import split_camera

FRAMES = [Frame(Path(f"frame{index}.jpg"), (96, 128), total=index) for index in range(18)]
CAMERA = Camera("lobby", Path("lobby"), tuple(FRAMES))


def test_support_sets_come_from_the_first_third():
    split = split_camera(CAMERA, EvaluationConfig(shots=2))

    assert split.query_frames == FRAMES[6:]
    assert [len(set(support_set) & set(FRAMES[:6])) for support_set in split.support_sets] == [2] * 5
    assert len(set(map(tuple, split.support_sets))) > 1


def test_first_uses_the_leading_frames_as_the_only_support_set():
    split = split_camera(CAMERA, EvaluationConfig(shots=10, first=True))

    assert split.support_sets == [FRAMES[:10]]
    assert split.query_frames == FRAMES[10:]


@pytest.mark.parametrize(("shots", "first", "min_frame_count"), [(7, False, 21), (18, True, 19)])
def test_too_many_shots_are_rejected(shots, first, min_frame_count):
    with pytest.raises(InputError, match=f"shots={shots} requires at least {min_frame_count} labelled frames, got 18"):
        split_camera(CAMERA, EvaluationConfig(shots=shots, first=first))
