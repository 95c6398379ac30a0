"""`jaxcount count` on video files."""

import os

import av
import pytest
from PIL import Image

from benchmarks.streams import write_clip
from jaxcount import Counter
from tests.support.counting import parse_jsonl, read_pixels
from tests.support.helpers import limit_file_size


@pytest.fixture(scope="module")
def frames(dataset_directory):
    return [read_pixels(dataset_directory / f"new/lobby/frames/frame{index}.jpg") for index in range(18)]


@pytest.fixture
def run_count(run_cli, tiny_model_directory):
    return lambda *arguments: run_cli("count", *arguments, "--model", tiny_model_directory, "--format", "jsonl")


def write_lossless_video(path, frames, width, height):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10, width=width, height=height)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def test_a_video_is_counted_as_its_frames_are(run_count, tiny_model_directory, frames, tmp_path):
    path = write_clip(tmp_path / "a: b.MP4", frames, quality=0)
    expected_counts = [estimate.count for estimate in Counter.load(tiny_model_directory).count_all(frames)]

    result = run_count(path)

    rows = parse_jsonl(result.stdout)
    assert result.exit_code == 0
    assert {row["source"] for row in rows} == {str(path)}
    assert [row["frame"] for row in rows] == list(range(18))
    assert [row["seconds"] for row in rows] == [index / 10 for index in range(18)]
    assert [row["count"] for row in rows] == pytest.approx(expected_counts, rel=0.05, abs=0.5)


def test_rate_subsamples_the_rows(run_count, frames, tmp_path):
    write_clip(tmp_path / "a.mp4", frames)
    all_rows = parse_jsonl(run_count(tmp_path).stdout)
    assert len(all_rows) == 18
    assert parse_jsonl(run_count(tmp_path, "--rate", "2,5").stdout) == all_rows[::4]


def test_overlay_of_an_odd_size_has_even_sides_a_plot_and_is_not_counted(run_count, frames, tmp_path):
    write_lossless_video(tmp_path / "odd.mkv", frames, width=127, height=95)
    for _ in range(2):
        result = run_count(tmp_path, "--rate", 2, "--overlay", tmp_path)
        assert result.exit_code == 0
        assert len(parse_jsonl(result.stdout)) == 4
    with av.open(tmp_path / "odd.mkv.overlay.mp4") as container:
        overlay_frames = list(container.decode(video=0))
    assert [frame.time for frame in overlay_frames] == [0, 0.5, 1, 1.5]
    assert {(frame.width, frame.height) for frame in overlay_frames} == {(128, 96)}
    assert Image.open(tmp_path / "odd.mkv.overlay.png").size == (900, 320)


@pytest.mark.parametrize(("name", "options"), [("truncated.mp4", {"movflags": "faststart"}), ("truncated.mkv", {})])
def test_a_truncated_video_is_counted_up_to_its_end_and_reported(run_count, frames, tmp_path, name, options):
    path = write_clip(tmp_path / name, frames * 3, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / "text.avi").write_text("not a video")

    result = run_count(tmp_path)

    assert result.exit_code == 2
    assert name in result.stderr
    assert "text.avi" in result.stderr
    assert 10 <= len(parse_jsonl(result.stdout)) < 39


@pytest.mark.parametrize("stem", ["a" * 245, os.fsdecode("café".encode("latin-1"))], ids=["long", "latin-1"])
def test_a_video_with_an_unusual_name_gets_its_overlay(run_count, frames, tmp_path, stem):
    write_clip(tmp_path / "a.mp4", frames[:2]).rename(tmp_path / f"{stem}.mp4")
    result = run_count(tmp_path, "--overlay", tmp_path / "out")
    assert result.exit_code == 0
    assert len(parse_jsonl(result.stdout)) == 2
    assert sorted(path.suffix for path in (tmp_path / "out").iterdir()) == [".mp4", ".png"]


@pytest.mark.parametrize("obstacle", ["file", "full disk"])
def test_every_frame_is_counted_when_the_overlay_cannot_be_written(run_count, frames, tmp_path, obstacle):
    path = write_clip(tmp_path / "a.mp4", frames)
    expected = run_count(path).stdout
    if obstacle == "file":
        (tmp_path / "out").touch()

    with limit_file_size(1000):
        result = run_count(path, "--overlay", tmp_path / "out")

    assert result.exit_code == 2
    assert "a.mp4: its overlay could not be written" in result.stderr
    assert result.stdout == expected
