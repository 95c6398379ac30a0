"""`count --points`, `count --blur` and the localisation scores of `evaluate`."""

import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.streams import write_clip
from jaxcount import Counter
from jaxcount.data.sources import find_cameras
from tests.support.counting import parse_csv, parse_jsonl, read_pixels


@pytest.fixture
def run_command(run_cli, tiny_model_directory):
    return lambda *arguments: run_cli(*arguments, "--model", tiny_model_directory)


@pytest.fixture
def camera_directory(dataset_directory, tmp_path):
    return shutil.copytree(dataset_directory / "new/lobby", tmp_path / "lobby")


@pytest.fixture
def frame_path(dataset_directory):
    return dataset_directory / "new/lobby/frames/frame7.jpg"


@pytest.fixture
def expected_points(tiny_model_directory, frame_path):
    points = Counter.load(tiny_model_directory).count(frame_path).points
    assert len(points) > 1
    return points


def compute_f1(rows, frames, match_distance):
    match_count = 0
    point_count = 0
    for row, frame in zip(rows, frames, strict=True):
        is_near = cdist(np.reshape(row["points"], (-1, 3))[:, :2], frame.points) <= match_distance
        match_count += is_near[linear_sum_assignment(is_near, maximize=True)].sum()
        point_count += sum(is_near.shape)
    return 2 * match_count / point_count


def test_jsonl_has_points_only_on_request(run_command, frame_path, expected_points):
    (row,) = parse_jsonl(run_command("count", frame_path, "--format=jsonl", "--points").stdout)
    (plain_row,) = parse_jsonl(run_command("count", frame_path, "--format=jsonl").stdout)
    np.testing.assert_allclose(row["points"], expected_points, atol=0.051)
    assert "points" not in plain_row


def test_csv_and_table_have_a_line_per_head(run_command, frame_path, expected_points):
    rows = parse_csv(run_command("count", frame_path, "--format=csv", "--points").stdout)
    _, *lines = run_command("count", frame_path, "--points").stdout.splitlines()
    cells = [[row["x"], row["y"], row["size"]] for row in rows]
    np.testing.assert_allclose(np.array(cells, float), expected_points, atol=0.051)
    assert [line.split()[-4:-1] for line in lines] == cells


def test_a_frame_without_heads_has_one_csv_line(run_command, camera_directory):
    roi = Image.new("L", (128, 96))
    roi.putpixel((0, 0), 255)
    roi.save(camera_directory / "roi.png")
    rows = parse_csv(run_command("count", camera_directory, "--format=csv", "--points").stdout)
    assert [row["x"] for row in rows] == [""] * 18


def test_video_points_are_in_the_pixels_of_the_video(run_command, frame_path, tmp_path):
    enlarged_pixels = read_pixels(frame_path).repeat(2, axis=0).repeat(2, axis=1)
    path = write_clip(tmp_path / "clip.mp4", [enlarged_pixels] * 2, quality=0)
    Image.fromarray(enlarged_pixels).save(tmp_path / "frame.png")
    flags = ["--format=jsonl", "--points", "--scale=0.5"]

    *video_rows, image_row = parse_jsonl(run_command("count", path, tmp_path / "frame.png", *flags).stdout)

    assert len(video_rows) == 2
    assert np.median(cdist(video_rows[1]["points"], image_row["points"]).min(axis=1)) < 2
    assert np.max(video_rows[1]["points"], axis=0)[0] > 128


def test_evaluate_scores_the_points_that_count_prints(run_command, camera_directory):
    roi = Image.new("L", (128, 96))
    roi.paste(255, (0, 0, 100, 96))
    roi.save(camera_directory / "roi.png")
    frames = find_cameras([camera_directory], "test")[0].frames
    rows = parse_jsonl(run_command("count", camera_directory, "--format=jsonl", "--points").stdout)

    summary = json.loads(run_command("evaluate", camera_directory, "--shots=0", "--json", "--match-distance=6").stdout)

    scores = summary["cameras"]["lobby"]["raw"]
    errors = [scores[metric] for metric in ("mae", "game1", "game2", "game3")]
    assert scores["f1"] == pytest.approx(compute_f1(rows, frames, 6), abs=0.01)
    assert max(x for row in rows for x, _, _ in row["points"]) <= 100
    assert errors == sorted(errors)
    assert summary["mean"]["raw"] == summary["pooled"]["raw"] == scores


def test_evaluate_scores_the_calibrated_points(run_command, camera_directory, tmp_path):
    frames = find_cameras([camera_directory], "test")[0].frames
    flags = ["--set=evaluation.first=true", "--json", "--match-distance=6"]
    scores = json.loads(run_command("evaluate", camera_directory, *flags).stdout)["mean"]
    header, *lines = (camera_directory / "points.csv").read_text().splitlines()
    support_names = tuple(frame.path.name for frame in frames[:5])
    support_lines = [line for line in lines if line.startswith(support_names)]
    (camera_directory / "points.csv").write_text("\n".join([header, *support_lines]))
    calibration = tmp_path / "lobby.calibration"
    run_command("calibrate", camera_directory, "--out", calibration)

    result = run_command("count", camera_directory, "--calibration", calibration, "--format=jsonl", "--points")

    expected_f1 = compute_f1(parse_jsonl(result.stdout)[5:], frames[5:], 6)
    assert scores["calibrated"]["f1"] == pytest.approx(expected_f1, abs=0.005)
    assert scores["calibrated"]["game3"] != scores["raw"]["game3"]
    assert list(scores["constant"]) == ["mae", "rmse", "mde"]


def test_a_camera_with_only_totals_has_no_localisation_scores(run_command, camera_directory, dataset_directory):
    (camera_directory / "points.csv").unlink()
    (camera_directory / "counts.csv").write_text("frame,count\nframe0.jpg,4\n")

    header, totals_line, points_line, mean_line, _ = run_command(
        "evaluate", camera_directory, dataset_directory / "new/yard", "--shots=0"
    ).stdout.splitlines()

    assert header.split()[-6:] == ["GAME(1)", "GAME(2)", "GAME(3)", "precision", "recall", "F1"]
    assert totals_line.split()[-6:] == ["-"] * 6
    assert mean_line.split()[-6:] == points_line.split()[-6:]


def test_blur_applies_to_image_and_video_overlays(run_command, tmp_path):
    checkerboard = (255 * (np.indices((96, 128, 3))[:2] // 2).sum(axis=0) % 510).astype(np.uint8)
    Image.fromarray(checkerboard).save(tmp_path / "a.png")
    write_clip(tmp_path / "a.mp4", [checkerboard] * 2, quality=0)

    result = run_command("count", tmp_path / "a.png", tmp_path / "a.mp4", "--overlay", tmp_path / "out", "--blur")

    with av.open(tmp_path / "out/a.mp4.overlay.mp4") as container:
        overlays = [frame.to_ndarray(format="rgb24") for frame in container.decode()]
    overlays.append(read_pixels(tmp_path / "out/a.png.overlay.jpg"))
    assert "hides whole images" in result.stderr
    assert np.abs(np.diff(np.array(overlays, float), axis=2)).mean(axis=(1, 2, 3)).max() < 10


def test_blur_without_overlay_is_rejected(run_command, frame_path):
    result = run_command("count", frame_path, "--blur")
    assert result.exit_code == 2
    assert "--overlay" in result.stderr
