import itertools
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from jaxcount import InputError
from jaxcount.data.video import is_video, open_video
from tests.support.helpers import make_random_image
from tests.support.video_files import (
    QUIET_X265,
    compute_mean_error,
    corrupt_packet,
    make_moving_frames,
    read_video_frames,
    weave_fields,
    write_video,
)

FRAMES = make_moving_frames(30)
LOSSLESS = {"qp": "0"}


def read_times(path):
    return [frame.seconds for frame in read_video_frames(path)]


def write_rotation_matrix(path):
    """Write the track matrix with which phones request a clockwise quarter turn."""
    content = bytearray(path.read_bytes())
    offset = content.index(b"tkhd") + 44
    content[offset : offset + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(content)


def test_rotation_is_applied(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.rot90(FRAMES[0])] * 2, options=LOSSLESS, pix_fmt="yuv444p")
    write_rotation_matrix(path)

    assert compute_mean_error(read_video_frames(path)[0].to_rgb_array(), FRAMES[0]) < 2


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.h264", "libx264", {}),
        ("a.hevc", "libx265", QUIET_X265),
        ("a.m2v", "mpeg2video", {"bf": "2"}),
        ("a.avi", "libx264", {}),
        ("a.asf", "libx264", {}),
        ("a.mkv", "libx264", {}),
    ],
)
def test_times_follow_the_frame_rate(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, FRAMES, codec, options)

    assert read_times(path) == pytest.approx(np.arange(30) / 10)


def test_raw_stream_without_a_frame_rate_logs_the_assumed_one(tmp_path, caplog):
    path = write_video(tmp_path / "a.mjpeg", FRAMES[:3], "mjpeg", pix_fmt="yuvj420p")

    assert read_times(path) == pytest.approx([0, 0.04, 0.08])
    assert "assume 25 per second" in caplog.text


@pytest.mark.parametrize("first_pts", [0, 20, 5000])
def test_times_continue_when_timestamps_step_back(tmp_path, first_pts):
    first_part = write_video(tmp_path / "1.ts", FRAMES, first_pts=first_pts).read_bytes()
    second_part = write_video(tmp_path / "2.ts", FRAMES).read_bytes()
    (tmp_path / "a.ts").write_bytes(first_part + second_part)

    assert read_times(tmp_path / "a.ts") == pytest.approx(np.arange(60) / 10)


def test_gap_in_a_recording_is_kept(tmp_path):
    first_part = write_video(tmp_path / "1.ts", FRAMES, first_pts=10).read_bytes()
    second_part = write_video(tmp_path / "2.ts", FRAMES, first_pts=1010).read_bytes()
    (tmp_path / "a.ts").write_bytes(first_part + second_part)

    assert read_times(tmp_path / "a.ts")[29:31] == pytest.approx([2.9, 100])


@pytest.mark.parametrize("use_threads", [False, True])
@pytest.mark.parametrize("packet_index", [12, 28, 29])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_corrupt_packet_is_skipped_with_a_warning(tmp_path, caplog, name, packet_index, use_threads):
    path = write_video(tmp_path / name, FRAMES, options={"bf": "0", "g": "10"})
    corrupt_packet(path, packet_index)
    expected_numbers = [number for number in range(30) if number != packet_index]

    frames = read_video_frames(path, use_threads=use_threads)

    assert [frame.number for frame in frames] == expected_numbers
    assert [frame.seconds for frame in frames] == pytest.approx(np.divide(expected_numbers, 10))
    assert f"{name}: corrupt frames were skipped" in caplog.text


def test_corrupt_first_keyframe_keeps_later_times(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES, options={"bf": "0", "g": "10", "sc_threshold": "0"})
    corrupt_packet(path, 0)

    assert read_times(path)[-20:] == pytest.approx(np.arange(10, 30) / 10)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"qp": "4", "flags": "+ildct+ilme"}),
        ("a.mpg", "mpeg2video", {"qmax": "2", "flags": "+ildct+ilme"}),
        ("unflagged.mp4", "libx264", {"qp": "4"}),
    ],
)
def test_interlaced_video_is_deinterlaced(tmp_path, name, codec, options):
    expected = make_random_image((96, 128))[..., :1].repeat(3, axis=2)
    woven = weave_fields(expected, 2)
    path = write_video(tmp_path / name, [woven] * 3, codec, options, rate=25)

    actual = read_video_frames(path)[0].to_rgb_array()

    assert compute_mean_error(actual, expected) < 0.25 * compute_mean_error(woven, expected)


@pytest.mark.parametrize("pixel_format", ["yuv422p10le", "bgr0", "gray", "yuv411p"])
def test_interlaced_video_in_any_pixel_format_is_deinterlaced(tmp_path, pixel_format):
    expected = make_random_image((96, 124))[..., :1].repeat(3, axis=2)
    woven = weave_fields(expected, 2)
    path = write_video(tmp_path / "a.mkv", [woven], "ffv1", pix_fmt=pixel_format)

    actual = read_video_frames(path)[0].to_rgb_array()

    assert compute_mean_error(actual, expected) < 0.25 * compute_mean_error(woven, expected)


def test_static_interlaced_video_keeps_its_colours(tmp_path):
    options = {"qp": "4", "x264-params": "colormatrix=bt709:fullrange=on"}
    expected = read_video_frames(write_video(tmp_path / "a.mp4", FRAMES[:1], options=options))[0].to_rgb_array()
    path = write_video(tmp_path / "b.mp4", FRAMES[:1], options=options | {"flags": "+ildct"})

    assert compute_mean_error(read_video_frames(path)[0].to_rgb_array(), expected) < 1.5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
@pytest.mark.parametrize(("ratio", "expected_size"), [(Fraction(2), (48, 128)), (Fraction(1, 2), (96, 64))])
def test_non_square_pixels_are_stretched(tmp_path, name, ratio, expected_size):
    frame = read_video_frames(write_video(tmp_path / name, FRAMES[:3], sample_aspect_ratio=ratio))[0]

    assert frame.stored_size == (48, 64)
    assert frame.size == expected_size
    assert frame.to_rgb_array().shape == (*expected_size, 3)


def test_container_aspect_ratio_overrides_the_codec(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES[:3], sample_aspect_ratio=Fraction(2))
    path.write_bytes(path.read_bytes().replace(b"pasp\0\0\0\2", b"pasp\0\0\0\3"))

    assert read_video_frames(path)[0].size == (48, 192)


def test_pixels_are_stretched_along_the_rotated_axis(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES[:3], sample_aspect_ratio=Fraction(2))
    write_rotation_matrix(path)

    assert read_video_frames(path)[0].to_rgb_array().shape == (128, 48, 3)


@pytest.mark.parametrize(("camera_size", "expected_width"), [((48, 64), 64), ((96, 128), 64), ((48, 128), 128)])
def test_camera_labelled_at_the_stored_size_gets_stored_pixels(tmp_path, camera_size, expected_width):
    frame = read_video_frames(write_video(tmp_path / "a.mp4", FRAMES[:3], sample_aspect_ratio=Fraction(2)))[0]

    assert frame.to_rgb_array(camera_size).shape == (48, expected_width, 3)


@pytest.mark.parametrize(("frame_count", "expected"), [(1, False), (2, True)])
def test_gif_is_a_video_only_if_animated(tmp_path, frame_count, expected):
    images = [Image.fromarray(pixels) for pixels in FRAMES[:frame_count]]
    images[0].save(tmp_path / "a.GIF", append_images=images[1:])

    assert is_video(tmp_path / "a.GIF") == expected


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"bf": "0"}),
        ("libx264", {"x264-params": "open-gop=1:bframes=2:b-adapt=0"}),
        ("libx264", {"x264-params": "intra-refresh=1:bframes=0"}),
        ("libx265", {"x265-params": "log-level=none:scenecut=0"}),
        ("libx265", {"x265-params": "log-level=none:intra-refresh=1:bframes=0"}),
    ],
)
def test_deferred_decoding_yields_exact_frames(tmp_path, codec, options):
    image = make_random_image((96, 128))
    moving_frames = [np.roll(image, shift, axis=0) for shift in range(120)]
    path = write_video(tmp_path / "a.ts", moving_frames, codec, {"g": "10", "preset": "superfast"} | options)
    with av.open(path) as container:
        expected = {frame.pts: frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)}
    packet_count = 0
    due_packet_count = 0

    def can_defer():
        nonlocal packet_count
        packet_count += 1
        return packet_count < due_packet_count

    frames = []
    with open_video(path, use_threads=False) as video:
        for frame in video.decode_frames(can_defer=can_defer):
            frames.append(frame)
            due_packet_count = packet_count + 23

    assert 4 <= len(frames) <= 7
    for frame in frames:
        np.testing.assert_array_equal(frame.to_rgb_array(), expected[frame.frame.pts])


def test_deferred_decoding_reports_the_latest_keyframe(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES, options={"bf": "0", "g": "10", "sc_threshold": "0"})
    packet_indices = itertools.count()

    with open_video(path, use_threads=False) as video:
        frame = next(video.decode_frames(can_defer=lambda: next(packet_indices) < 15))

    assert frame.frame.time == pytest.approx(1.5)
    assert frame.keyframe.time == pytest.approx(1)


@pytest.mark.parametrize(
    "source",
    [
        "rstp://admin:hunter2@127.0.0.1/a",
        "admin:hunter2@127.0.0.1/a",
        "rtsp:/admin:hunter2@127.0.0.1/a",
        "127.0.0.1/snapshot.cgi?user=admin&password=hunter2",
    ],
)
def test_error_for_a_mistyped_url_omits_the_password(source):
    with pytest.raises(InputError, match="cannot be read as video") as error:
        read_video_frames(source)

    assert "hunter2" not in str(error.value)
