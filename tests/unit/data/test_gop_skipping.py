import numpy as np
import pytest

from jaxcount.data.video import open_video
from jaxcount.errors import InputError
from tests.support.video_files import QUIET_X265, make_moving_frames, read_video_frames, write_video

FRAME_COUNT = 200
# Every 35th frame, which is a keyframe only sometimes.
RATE = 1 / 3.5
ENCODINGS = {
    "closed.mp4": ("libx264", {"g": "10"}),
    "closed.ts": ("libx264", {"g": "10"}),
    "closed.avi": ("libx264", {"g": "10"}),
    "open.mkv": ("libx264", {"g": "10", "x264-params": "open-gop=1:b-adapt=0"}),
    "intra_refresh.mp4": ("libx264", {"g": "10", "intra-refresh": "1"}),
    "hevc.mp4": ("libx265", {"g": "10", "preset": "ultrafast", **QUIET_X265}),
    "mpeg2.mpg": ("mpeg2video", {"g": "10", "bf": "2"}),
    "intra.mkv": ("ffv1", {"g": "1"}),
}


def write_encoding(directory, name):
    return write_video(directory / name, make_moving_frames(FRAME_COUNT), *ENCODINGS[name], first_pts=7)


def sample_frames(path):
    with open_video(path) as video:
        return list(video.decode_frames(RATE))


@pytest.mark.parametrize("name", ENCODINGS)
def test_sampled_frames_equal_those_of_a_full_decode(tmp_path, name):
    path = write_encoding(tmp_path, name)
    expected_frames = read_video_frames(path)[::35]

    frames = sample_frames(path)

    assert [frame.number for frame in frames] == [frame.number for frame in expected_frames]
    assert [frame.seconds for frame in frames] == [frame.seconds for frame in expected_frames]
    np.testing.assert_array_equal(
        [frame.to_rgb_array() for frame in frames], [frame.to_rgb_array() for frame in expected_frames]
    )


def test_unused_gops_are_not_decoded(tmp_path, monkeypatch):
    path = write_encoding(tmp_path, "closed.mp4")
    decoded_sizes = []
    monkeypatch.setattr("jaxcount.data.video.check_image_size", lambda size, name: decoded_sizes.append(size))

    sample_frames(path)

    assert len(decoded_sizes) < 0.6 * FRAME_COUNT


def test_truncation_is_still_reported(tmp_path):
    path = write_encoding(tmp_path, "intra.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    with pytest.raises(InputError, match="is truncated at"):
        sample_frames(path)
