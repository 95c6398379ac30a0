import json

import numpy as np
import pytest

from benchmarks.streams import find_free_port, write_clip
from jaxcount import Counter
from jaxcount.data.sources import find_cameras
from jaxcount.labelling.directory_setup import lock_camera_directory, prepare_camera_directory
from jaxcount.storage import acquire_lock
from tests.support.helpers import make_random_image


@pytest.fixture(scope="module")
def counter(tiny_model_directory):
    return Counter.load(tiny_model_directory)


def read_planned_frames(directory):
    return json.loads((directory / "labelling.json").read_text())["frames"]


def test_video_gives_camera_directory(counter, dataset_directory, tmp_path):
    (camera,) = find_cameras([dataset_directory / "new/lobby"], None)
    clip = write_clip(tmp_path / "clip.mp4", (np.asarray(frame.load_image()) for frame in camera.frames))
    prepare_camera_directory(counter, str(clip), tmp_path / "door", 4, 1)
    frame_names = read_planned_frames(tmp_path / "door")
    assert len(frame_names) == 4
    assert {path.name for path in (tmp_path / "door/frames").iterdir()} > set(frame_names)


def test_image_directory_gives_camera_directory(counter, dataset_directory, tmp_path):
    prepare_camera_directory(counter, str(dataset_directory / "new/lobby/frames"), tmp_path / "door", 4, 1)
    assert len(read_planned_frames(tmp_path / "door")) == 4


def test_output_directory_with_other_files_is_rejected(tiny_model_directory, dataset_directory, tmp_path, run_cli):
    (tmp_path / "notes.txt").touch()
    result = run_cli("label", dataset_directory / "new/lobby", "--out", tmp_path, "--model", tiny_model_directory)
    assert result.exit_code == 2
    assert "contains other files" in result.stderr


def test_second_process_on_same_camera_is_rejected(counter, tiny_model_directory, dataset_directory, tmp_path, run_cli):
    directory = tmp_path / "door"
    prepare_camera_directory(counter, str(dataset_directory / "new/lobby"), directory, 1, 1)
    with acquire_lock(directory):
        result = run_cli("label", "unread.mp4", "--out", directory, "--model", tiny_model_directory)
    assert result.exit_code == 2
    assert "another process is labelling it" in result.stderr


def test_second_process_is_rejected_while_first_samples_frames(tiny_model_directory, tmp_path, run_cli):
    with lock_camera_directory(tmp_path / "door"):
        result = run_cli("label", "unread.mp4", "--out", tmp_path / "door", "--model", tiny_model_directory)
    assert result.exit_code == 2
    assert "another process is labelling it" in result.stderr
    assert not (tmp_path / "door").exists()


@pytest.mark.parametrize(
    ("name", "rate", "muxer_options"),
    [("short.mp4", 10, {"movflags": "faststart"}), ("long.mp4", 1, {"movflags": "faststart"}), ("long.mkv", 1, {})],
)
def test_truncated_recording_keeps_readable_frames(counter, tmp_path, caplog, monkeypatch, name, rate, muxer_options):
    monkeypatch.setattr("benchmarks.streams.FRAME_RATE", rate)
    frames = (make_random_image((96, 128), seed) for seed in range(300))
    content = write_clip(tmp_path / name, frames, **muxer_options).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 12])

    prepare_camera_directory(counter, str(tmp_path / name), tmp_path / "door", 5, 1)

    contents = {(tmp_path / "door/frames" / name).read_bytes() for name in read_planned_frames(tmp_path / "door")}
    assert len(contents) == 5
    assert "the frames before that are used" in caplog.text


@pytest.mark.parametrize("prefix", ["rstp://", "", "rtsp:/", "//", "rtsp://", "http://"])
@pytest.mark.parametrize("password", ["${CAMERA_PASSWORD}", "hunter2"])
def test_error_never_shows_password(tiny_model_directory, tmp_path, run_cli, monkeypatch, prefix, password):
    monkeypatch.setenv("CAMERA_PASSWORD", "hunter2 @/#")
    source = f"{prefix}admin:{password}@127.0.0.1:{find_free_port()}/a"

    result = run_cli("label", source, "--out", tmp_path / "door", "--model", tiny_model_directory)

    assert result.exit_code == 2
    assert "hunter2" not in result.stdout + result.stderr
    assert (source if "$" in password else "127.0.0.1") in result.stderr
