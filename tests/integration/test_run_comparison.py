import json
import shutil

import pytest

from tests.support.helpers import ROOT, TINY_CONFIG
from tests.support.training import read_files

STORED_RUN = ROOT / "tests/stored/1/run"


@pytest.fixture
def runs_directory(tmp_path):
    """Two finished runs. The second has another seed, and a mean MAE of 7.25."""
    directory = tmp_path / "runs"
    shutil.copytree(STORED_RUN, directory / "first")
    second_directory = shutil.copytree(STORED_RUN, directory / "<b>$second")
    record = json.loads((second_directory / "run.json").read_text())
    record["config"]["seed"] = 77
    (second_directory / "run.json").write_text(json.dumps(record))
    scores = json.loads((second_directory / "scores.json").read_text())
    scores["mean"]["raw"]["mae"] = 7.25
    (second_directory / "scores.json").write_text(json.dumps(scores))
    return directory


def parse_rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}


def test_finished_runs_are_compared_and_not_modified(runs_directory, tmp_path, run_cli):
    files = read_files(runs_directory)

    result = run_cli("experiments", runs_directory / "first", runs_directory / "<b>$second", "--out", tmp_path / "out")

    rows = parse_rows(result.stdout)
    stored_mae = json.loads((STORED_RUN / "scores.json").read_text())["mean"]["raw"]["mae"]
    assert rows["first"][-1] == f"{stored_mae:.2f}"
    assert rows["<b>$second"][-1] == "7.25"
    assert rows["seed"] == ["0", "77"]
    page = (tmp_path / "out/comparison.html").read_text()
    assert "7.25" in page
    assert "data:image/png" in page
    assert "<b>" not in page
    assert read_files(runs_directory) == files


def test_a_directory_of_runs_skips_an_unfinished_one(runs_directory, run_cli):
    shutil.rmtree(runs_directory / "first/model")

    result = run_cli("experiments", runs_directory)

    assert result.exit_code == 0
    assert "first" not in parse_rows(result.stdout)
    assert "first: has not finished" in result.stderr


def test_runs_with_the_same_name_are_labelled_by_path(runs_directory, tmp_path, run_cli):
    other_directory = shutil.copytree(STORED_RUN, tmp_path / "first")
    result = run_cli("experiments", runs_directory / "first", other_directory)
    assert {str(runs_directory / "first"), str(other_directory)} <= parse_rows(result.stdout).keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([TINY_CONFIG], "requires --out"), ([STORED_RUN, "--set=seed=1"], "--set applies to configs")],
)
def test_invalid_arguments_are_rejected(arguments, message, run_cli):
    result = run_cli("experiments", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_runs_that_score_different_frames_get_a_warning(runs_directory, run_cli):
    scores_path = runs_directory / "first/scores.json"
    scores = json.loads(scores_path.read_text())
    next(iter(scores["cameras"].values()))["frames"] += 1
    scores_path.write_text(json.dumps(scores))
    assert "not scored on the same frames" in run_cli("experiments", runs_directory).stderr
