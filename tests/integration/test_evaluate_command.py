import json
import shutil

import numpy as np
import pytest

from jaxcount.evaluation.tables import format_scores


@pytest.fixture
def run_evaluate(run_cli, dataset_directory, tiny_model_directory):
    return lambda *flags: run_cli("evaluate", dataset_directory / "new", "--model", tiny_model_directory, *flags)


def test_json_has_the_documented_keys(run_evaluate):
    methods = ["published", "finetune", "last_layer", "smoothed"]

    result = run_evaluate("--json", "--set=evaluation.draws=1", *(f"--method={method}" for method in methods))

    assert result.exit_code == 0
    summary = json.loads(result.stdout)
    cameras = summary["cameras"].values()
    assert list(summary["mean"]) == ["raw", "calibrated", "constant", *methods]
    assert list(summary["coverage"]) == ["lobby", "yard"]
    assert [camera["frames"] for camera in cameras] == [12, 12]
    assert summary["mean"]["raw"]["mae"] == pytest.approx(np.mean([camera["raw"]["mae"] for camera in cameras]))
    assert len({scores["mae"] for scores in summary["mean"].values()}) == 7


def test_zero_shots_score_every_frame_uncalibrated(run_evaluate):
    summary = json.loads(run_evaluate("--json", "--shots=0").stdout)

    assert list(summary["mean"]) == ["raw"]
    assert summary["cameras"]["yard"]["frames"] == 18
    assert "coverage" not in summary


def test_table_shows_the_json_scores(run_evaluate):
    summary = json.loads(run_evaluate("--json", "--set=evaluation.draws=1").stdout)

    lines = run_evaluate("--set=evaluation.draws=1").stdout.splitlines()

    (mean_row,) = [line.split() for line in lines if line.startswith("mean")]
    assert mean_row[1:3] == ["raw", f"{summary['mean']['raw']['mae']:.2f}"]
    assert lines[-1].startswith("The 90% intervals contained")


def test_photos_beside_a_camera_are_all_scored_uncalibrated(run_cli, dataset_directory, tiny_model_directory, tmp_path):
    directory = shutil.copytree(dataset_directory / "new", tmp_path / "new")
    (directory / "lobby/frames").rename(directory / "lobby/photos")

    result = run_cli("evaluate", directory, "--model", tiny_model_directory, "--json", "--set=evaluation.draws=1")

    summary = json.loads(result.stdout)
    assert summary["cameras"]["lobby"]["frames"] == 18
    assert "calibrated" not in summary["cameras"]["lobby"]
    assert summary["mean"]["calibrated"] == summary["cameras"]["yard"]["calibrated"]
    assert list(summary["coverage"]) == ["yard"]
    assert format_scores(summary).count("calibrated") == 3


def test_unknown_method_is_rejected(run_evaluate):
    result = run_evaluate("--method=gian")

    assert result.exit_code == 2
    assert "did you mean 'gain'" in result.stderr
