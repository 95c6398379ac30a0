"""Files that release 0.1.0 wrote, with the results that it gave. They never change: a later format adds its own."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from jaxcount import Counter
from jaxcount.config.conversion import parse_config
from jaxcount.config.schema import Config
from jaxcount.data.sources import find_cameras
from jaxcount.models.serialization import load_model
from jaxcount.training.checkpoints import restore_checkpoint
from jaxcount.training.run_directory import RunDirectory
from jaxcount.training.trainer import Trainer
from tests.support.helpers import ROOT

STORED = ROOT / "tests/stored/1"
# Muon with a camera layer and a frozen stage; MMCNN with SGD and a count head; CSRNet with Adam.
RUN_NAMES = ["muon_run", "mmcnn_run", "csrnet_run"]


def restore_trainer(run_directory, cameras):
    config = parse_config(Config, json.loads((run_directory / "run.json").read_text())["config"], "run.json")
    return Trainer(config, cameras, restore_checkpoint(run_directory / "checkpoints", config))


def flatten_row(row, prefix=""):
    if not isinstance(row, dict | list):
        return {prefix: row}
    items = row.items() if isinstance(row, dict) else enumerate(row)
    return {path: leaf for key, value in items for path, leaf in flatten_row(value, f"{prefix}/{key}").items()}


def test_model_and_its_calibration_give_the_same_counts():
    expected = json.loads((STORED / "counts.json").read_text())
    uncalibrated, calibrated = Counter.load(STORED / "run"), Counter.load(STORED / "run", STORED / "lobby.calibration")
    counts = [counter.count(STORED / "frame.png").count for counter in (uncalibrated, calibrated)]
    assert counts == pytest.approx(expected, rel=1e-4)
    assert [maps.shape for maps, _ in uncalibrated.predictor.model.load_training_maps().values()] == [(1, 72, 90)]
    assert uncalibrated.predictor.model.build_config([])[1].calibration.known_frames == 1


@pytest.mark.parametrize("name", RUN_NAMES)
def test_each_backbone_gives_the_same_count(name):
    expected = json.loads((STORED / "run_counts.json").read_text())[name]
    assert Counter.load(STORED / name).count(STORED / "frame.png").count == pytest.approx(expected, rel=1e-4)


def test_run_restores_its_checkpoint(dataset_directory, tmp_path):
    run_directory = RunDirectory(shutil.copytree(STORED / "run", tmp_path / "run"))
    trainer = restore_trainer(run_directory.path, find_cameras([dataset_directory], "train"))
    assert trainer.progress.step == run_directory.read_metrics()[-1]["step"] == 4
    assert all(
        (trainer.export_params()[name] == value).all() for name, value in load_model(run_directory.path).weights.items()
    )
    assert run_directory.read_scores()["cameras"]["lobby"]["frames"] == 4


@pytest.mark.parametrize("name", RUN_NAMES)
def test_unfinished_run_resumes_to_the_same_weights(name, tmp_path):
    run_directory = shutil.copytree(STORED / name, tmp_path / name)
    trainer = restore_trainer(run_directory, find_cameras([STORED / "cameras"], "train"))
    assert len(list(trainer.run_steps())) == 2
    actual = trainer.export_params()
    for parameter_name, expected in load_model(run_directory).weights.items():
        np.testing.assert_allclose(actual[parameter_name], expected, rtol=1e-4, atol=2e-5, err_msg=parameter_name)


def test_calibration_of_the_starter_model_selects_that_model(run_cli, monkeypatch):
    monkeypatch.chdir(STORED)
    _, output, _ = run_cli("count", "cameras/door/frames", "--calibration", "starter.calibration", "--format", "jsonl")
    expected_rows = (STORED / "starter_rows.jsonl").read_text().splitlines()
    for actual, expected in zip(output.splitlines(), expected_rows, strict=True):
        assert flatten_row(json.loads(actual)) == pytest.approx(flatten_row(json.loads(expected)), abs=1e-3)
    estimate = Counter.load(calibration="starter.calibration").count("cameras/door/frames/frame1.jpg")
    assert estimate.count == pytest.approx(json.loads(expected_rows[1])["count"], rel=1e-4)


def test_csv_columns_keep_their_positions(run_cli, monkeypatch):
    monkeypatch.chdir(STORED)
    _, output, _ = run_cli("count", "cameras/door/frames", "--calibration", "starter.calibration", "--format", "csv")
    expected = next(csv.reader(io.StringIO((STORED / "starter_rows.csv").read_text())))
    assert next(csv.reader(io.StringIO(output))) == [*expected, "flags"]


def test_prepared_dataset_opens():
    (camera,) = find_cameras([STORED / "data_set"], "train")
    assert camera.name == "door"
    assert [frame.total for frame in camera.frames] == [2, None]
    assert camera.frames[0].points.tolist() == [[1.5, 2], [3, 4]]
    assert camera.frames[1].load_image().size == (16, 12)


def set_newer_version(content):
    return content.replace(b'"version": 1', b'"version": 9').replace(b'\\"version\\": 1', b'\\"version\\": 9')


@pytest.mark.parametrize("name", ["run/model/model.json", "run/model/weights.safetensors", "lobby.calibration"])
@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda content: content[: len(content) // 2], "cannot be read"),
        (lambda content: b"", "cannot be read"),
        (set_newer_version, "newer jaxcount"),
    ],
    ids=["truncated", "empty", "newer"],
)
def test_corrupt_or_newer_file_is_named(tmp_path, run_cli, name, modify, message):
    shutil.copytree(STORED / "run/model", tmp_path / "run/model")
    calibration_path = shutil.copy(STORED / "lobby.calibration", tmp_path)
    (tmp_path / name).write_bytes(modify((STORED / name).read_bytes()))

    result = run_cli(
        "count", STORED / "frame.png", "--model", tmp_path / "run/model", "--calibration", calibration_path
    )

    assert result.exit_code == 2
    assert name in result.stderr
    assert message in result.stderr
