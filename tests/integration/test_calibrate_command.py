import csv
import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from jaxcount import Counter, InputError
from jaxcount.calibration.locking import lock_calibration_file
from jaxcount.cli import main
from jaxcount.data.sources import find_cameras
from jaxcount.inference.uncertainty import CountSmoother
from jaxcount.models.serialization import load_model, save_model
from tests.support.calibration import copy_camera_with_totals
from tests.support.helpers import limit_file_size, make_random_image

SCALE_SEARCH_FLAG = "--set=calibration.zooms=[1.3]"


class CalibratedCamera(NamedTuple):
    method: str
    directory: Path
    frames: tuple
    calibration_path: Path


def load_frames(camera_directory):
    return find_cameras([camera_directory], "test")[0].frames


def calibrate(camera_directory, model_directory, output_path, *flags):
    arguments = ["calibrate", camera_directory, "--model", model_directory, "--out", output_path, *flags]
    assert main([str(argument) for argument in arguments]) == 0
    return output_path


@pytest.fixture
def run_with_model(run_cli, tiny_model_directory):
    return lambda *arguments: run_cli(*arguments, "--model", tiny_model_directory)


@pytest.fixture
def count_frames(run_with_model):
    def run_count(path, calibration_path):
        result = run_with_model("count", path, "--calibration", calibration_path, "--format=jsonl")
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run_count


@pytest.fixture(scope="module", params=["clutter", "gain", "published"])
def lobby(request, dataset_directory, tiny_model_directory, tmp_path_factory):
    """A camera with an ROI, calibrated on a copy that has five labelled frames and is then deleted."""
    method = request.param
    root = tmp_path_factory.mktemp(method)
    directory = shutil.copytree(dataset_directory / "new/lobby", root / "all_labels/lobby")
    Image.fromarray(np.tile(np.arange(128) > 36, (96, 1))).save(directory / "roi.png")
    frames = load_frames(directory)
    support_directory = root / "five_labels/lobby"
    if method == "clutter":
        shutil.copytree(directory, support_directory)
        rows = [f"{frame.path.name},{x},{y}\n" for frame in frames[:5] for x, y in frame.points]
        (support_directory / "points.csv").write_text("frame,x,y\n" + "".join(rows))
    else:
        copy_camera_with_totals(directory, support_directory, {frame.path.name: frame.total for frame in frames[:5]})
    path = root / "lobby.calibration"
    calibrate(support_directory, tiny_model_directory, path, f"--method={method}", SCALE_SEARCH_FLAG)
    shutil.rmtree(support_directory)
    return CalibratedCamera(method, directory, frames, path)


@pytest.fixture(scope="module")
def site_calibration_path(dataset_directory, tiny_model_directory, tmp_path_factory):
    """A calibration of the cameras lobby and yard."""
    path = tmp_path_factory.mktemp("site") / "site.calibration"
    return calibrate(dataset_directory / "new", tiny_model_directory, path)


@pytest.fixture
def existing_path(site_calibration_path, tmp_path):
    return shutil.copy(site_calibration_path, tmp_path / "existing.calibration")


def test_evaluate_scores_the_counts_that_calibrate_and_count_give(lobby, run_with_model, count_frames):
    flags = ["--set=evaluation.first=true", SCALE_SEARCH_FLAG, f"--method={lobby.method}", "--json"]
    scores = json.loads(run_with_model("evaluate", lobby.directory, *flags).stdout)["mean"][lobby.method]

    rows = count_frames(lobby.directory / "frames", lobby.calibration_path)

    errors = [abs(row["count"] - frame.total) for row, frame in zip(rows, lobby.frames, strict=True)]
    assert np.mean(errors[5:]) == pytest.approx(scores["mae"], abs=1e-3)


def test_python_api_matches_the_count_command(lobby, tiny_model_directory, count_frames):
    row = count_frames(lobby.directory / "frames", lobby.calibration_path)[9]

    estimate = Counter.load(tiny_model_directory, lobby.calibration_path).count(lobby.frames[9].path)

    assert estimate.count == pytest.approx(row["count"], rel=1e-5)
    assert estimate.density.sum() == pytest.approx(row["count"], rel=1e-5)
    assert estimate.interval == pytest.approx((row["low"], row["high"]), rel=1e-5)
    assert row["low"] < row["count"] < row["high"]


def test_calibration_stores_the_roi(lobby, tiny_model_directory):
    estimate = Counter.load(tiny_model_directory, lobby.calibration_path).count(lobby.frames[9].path)

    assert not estimate.density[:, :3].any()


def test_smoothing_uses_the_calibrated_interval_scale(lobby, tiny_model_directory, run_with_model, count_frames):
    frames_directory = lobby.directory / "frames"
    correction = Counter.load(tiny_model_directory, lobby.calibration_path).context.correction
    smoother = CountSmoother(correction.interval_scale)
    expected = [smoother.smooth_count(row["count"]) for row in count_frames(frames_directory, lobby.calibration_path)]

    result = run_with_model(
        "count", frames_directory, "--calibration", lobby.calibration_path, "--smooth", "--format=csv"
    )

    counts = [float(row["count"]) for row in csv.DictReader(result.stdout.splitlines())]
    assert counts == pytest.approx(expected, abs=1e-3)


def test_force_replaces_the_file_and_prints_each_camera(
    dataset_directory, tmp_path, tiny_model_directory, run_with_model
):
    path = tmp_path / "site.calibration"
    path.write_bytes(b"previous")

    result = run_with_model("calibrate", dataset_directory / "new", "--out", path, "--force", "--method=gain")

    header, *rows, _, outliers = result.stdout.splitlines()
    assert header.split() == ["camera", "most", "like", "frames", "scale", "MAE", "before", "MAE", "after"]
    assert [row.split()[0] for row in rows] == ["lobby", "yard"]
    assert outliers == "Outlier cameras: none"
    assert Counter.load(tiny_model_directory, path, "yard").context.name == "yard"
    assert list(tmp_path.iterdir()) == [path]


def test_existing_file_is_kept_without_force(dataset_directory, existing_path, run_with_model):
    content = existing_path.read_bytes()

    result = run_with_model("calibrate", dataset_directory / "new/yard", "--out", existing_path)

    assert result.exit_code == 2
    assert "pass --force" in result.stderr
    assert existing_path.read_bytes() == content


def test_directory_as_output_is_rejected(dataset_directory, tmp_path, run_with_model):
    result = run_with_model("calibrate", dataset_directory / "new/yard", "--out", tmp_path, "--force")

    assert result.exit_code == 2
    assert "is a directory" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_locked_output_is_rejected_before_any_camera_is_read(tmp_path, run_with_model, flags):
    path = tmp_path / "lobby.calibration"
    (tmp_path / "alias").symlink_to(tmp_path)
    alias_path = tmp_path / "alias" / path.name

    with lock_calibration_file(path, overwrite=False):
        result = run_with_model("calibrate", tmp_path / "missing_camera", "--out", alias_path, *flags)

    assert result.exit_code == 2
    assert result.stderr == f"error: {alias_path}: another process is writing a calibration to it\n"


def test_full_disk_keeps_the_previous_calibration(dataset_directory, existing_path, run_with_model):
    arguments = ["calibrate", dataset_directory / "new/yard", "--out", existing_path, "--force", "--method=gain"]
    # This run also compiles the network, whose cache entry must not meet the limit.
    assert run_with_model(*arguments).exit_code == 0
    content = existing_path.read_bytes()

    with limit_file_size(5000):
        result = run_with_model(*arguments)

    assert result.exit_code == 2
    assert result.stderr == f"error: {existing_path}: {os.strerror(errno.EFBIG)}\n"
    assert existing_path.read_bytes() == content
    assert list(existing_path.parent.iterdir()) == [existing_path]


@pytest.mark.parametrize(("camera_name", "message"), [(None, "lobby, yard"), ("yrad", "did you mean 'yard'")])
def test_file_with_several_cameras_requires_a_valid_name(
    tiny_model_directory, site_calibration_path, camera_name, message
):
    with pytest.raises(InputError, match=message):
        Counter.load(tiny_model_directory, site_calibration_path, camera_name)


def test_count_selects_each_directorys_camera(
    dataset_directory, tiny_model_directory, site_calibration_path, count_frames
):
    last_row = count_frames(dataset_directory / "new", site_calibration_path)[-1]

    counter = Counter.load(tiny_model_directory, site_calibration_path, "yard")

    assert last_row["count"] == counter.count(last_row["source"]).count


def test_frame_with_the_same_aspect_ratio_is_resized(tiny_model_directory, site_calibration_path):
    counter = Counter.load(tiny_model_directory, site_calibration_path, "yard")

    assert counter.count(make_random_image((192, 256))).size == counter.count(make_random_image((96, 128))).size


def test_frame_with_another_aspect_ratio_is_rejected(tiny_model_directory, site_calibration_path):
    counter = Counter.load(tiny_model_directory, site_calibration_path, "yard")

    with pytest.raises(InputError, match=r"128 x 96.*yard|yard.*128 x 96"):
        counter.count(make_random_image((96, 96)))


def test_another_model_is_rejected(tiny_model_directory, site_calibration_path, tmp_path):
    model = load_model(tiny_model_directory)
    doubled_weights = {name: 2 * value for name, value in model.weights.items()}
    save_model(replace(model, weights=doubled_weights), {}, tmp_path / "other")

    with pytest.raises(InputError, match="another model"):
        Counter.load(tmp_path / "other", site_calibration_path, "yard")


def test_mistyped_total_is_reported(dataset_directory, tmp_path, run_with_model):
    source = dataset_directory / "new/yard"
    totals = {frame.path.name: frame.total for frame in load_frames(source)[:5]} | {"frame3.jpg": 300}
    directory = copy_camera_with_totals(source, tmp_path / "yard", totals)

    result = run_with_model("calibrate", directory, "--out", tmp_path / "yard.calibration")

    assert result.exit_code == 0
    assert "frame3.jpg: excluded, because its label of 300" in result.stderr


def test_corrupt_unlabelled_frame_is_reported_once_and_skipped(dataset_directory, tmp_path, run_with_model):
    directory = shutil.copytree(dataset_directory / "new/yard", tmp_path / "yard")
    (directory / "frames/frame0b.jpg").write_bytes((directory / "frames/frame0.jpg").read_bytes()[:900])

    result = run_with_model("calibrate", directory, "--out", tmp_path / "yard.calibration", SCALE_SEARCH_FLAG)

    assert result.exit_code == 0
    assert result.stderr.count("frame0b.jpg") == 1


def test_unrelated_photos_are_calibrated(dataset_directory, tmp_path, run_with_model, count_frames):
    directory = shutil.copytree(dataset_directory / "new/yard", tmp_path / "yard")
    (directory / "frames").rename(directory / "photos")
    path = tmp_path / "yard.calibration"
    frames = load_frames(directory)
    raw_counts = [
        json.loads(line)["count"] for line in run_with_model("count", directory, "--format=jsonl").stdout.splitlines()
    ]
    expected_gain = (sum(frame.total for frame in frames) + 20) / (sum(raw_counts) + 20)

    run_with_model("calibrate", directory, "--out", path, "--method=gain", SCALE_SEARCH_FLAG)

    counts = [row["count"] for row in count_frames(directory, path)]
    assert counts == pytest.approx(np.multiply(raw_counts, expected_gain), rel=1e-3)
