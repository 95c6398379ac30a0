import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from jaxcount import Counter
from jaxcount.models.serialization import load_model
from jaxcount.storage import acquire_lock
from jaxcount.training.batch_loader import BatchLoader
from jaxcount.training.run_directory import RunDirectory
from tests.support.helpers import TINY_CONFIG, make_set_flags
from tests.support.training import make_train_arguments, read_files, simulate_preemption


@pytest.fixture
def finished_run_arguments(trained_run_directory, dataset_directory):
    flags = make_set_flags(
        f"output={trained_run_directory}",
        f"data.known={dataset_directory / 'known'}/",
        f"data.new={dataset_directory / 'new'}",
        "training.steps=200",
    )
    return ["train", "--config", TINY_CONFIG, *flags]


@pytest.fixture
def arguments(dataset_directory, tmp_path):
    return make_train_arguments(tmp_path / "run", dataset_directory / "known/a")


def test_a_finished_run_prints_its_scores_and_writes_nothing(trained_run_directory, finished_run_arguments, run_cli):
    files = read_files(trained_run_directory)
    result = run_cli(*finished_run_arguments)
    assert result.exit_code == 0
    assert {"lobby", "yard", "MAE", "RMSE", "MDE", "calibrated", "constant"} <= set(result.stdout.split())
    assert read_files(trained_run_directory) == files


def test_another_config_is_rejected(trained_run_directory, finished_run_arguments, run_cli):
    files = read_files(trained_run_directory)
    result = run_cli(*finished_run_arguments, "--set", "training.batch=2")
    assert result.exit_code == 2
    assert "training.batch was 4, and is now 2" in result.stderr
    assert read_files(trained_run_directory) == files


def test_validation_error_is_below_the_constant_baseline(trained_run_directory):
    last_entry = RunDirectory(trained_run_directory).read_metrics()[-1]
    assert last_entry["validation_mae"] < 0.6 * last_entry["constant_mae"]


def test_the_model_directory_is_self_contained(trained_run_directory, dataset_directory, tmp_path):
    model_directory = shutil.copytree(trained_run_directory / "model", tmp_path / "copy")
    frame_path = dataset_directory / "new/yard/frames/frame3.jpg"
    expected = Counter.load(trained_run_directory).count(frame_path).count
    assert Counter.load(model_directory).count(frame_path).count == expected
    assert sorted(load_model(model_directory).load_training_maps()) == ["a", "b", "c", "d"]
    assert str(dataset_directory) not in (model_directory / "model.json").read_text()


def test_a_directory_of_other_files_is_rejected(dataset_directory, tmp_path, run_cli):
    (tmp_path / "thesis.tex").write_text("content")
    result = run_cli(*make_train_arguments(tmp_path, dataset_directory))
    assert result.exit_code == 2
    assert "not a run's" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_locked_run_is_rejected(arguments, tmp_path, run_cli):
    (tmp_path / "run").mkdir()
    with acquire_lock(tmp_path / "run"):
        result = run_cli(*arguments)
    assert result.exit_code == 2
    assert "another process is training" in result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.known=nowhere"], "nowhere"),
        (["evaluation.shots=7"], "18"),
        (["evaluation.methods=gian"], "did you mean 'gain'"),
        (["network.backbone=vit"], "network.backbone"),
        (["training.start=imagenet"], "no ImageNet weights"),
        (["training.start=starter"], "does not fit this config's network"),
        (["network.head_sizes=true", "network.backbone=light"], "a size column in points.csv"),
        (["network.head_sizes=true"], "which mmcnn lacks"),
        (["data.unlabelled=photos"], "requires distillation.teacher"),
        (["distillation.teacher=starter"], "has stride 8"),
    ],
)
def test_an_invalid_config_is_rejected_before_the_output_exists(
    arguments, dataset_directory, tmp_path, run_cli, settings, message
):
    result = run_cli(*arguments, *make_set_flags(f"data.new={dataset_directory / 'new'}", *settings))
    assert result.exit_code == 2
    assert result.stderr.count("error:") == 1
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("log_every", [1, 100])
def test_nan_stops_the_run_and_keeps_the_last_finite_checkpoint(arguments, tmp_path, run_cli, monkeypatch, log_every):
    load_batch = BatchLoader.load_batch

    def load_batch_with_nan(loader, step, group_indices):
        batch = load_batch(loader, step, group_indices)
        return batch._replace(densities=batch.densities * np.nan) if step == 5 else batch

    arguments += make_set_flags("training.steps=9", "training.checkpoint_every=2", f"training.log_every={log_every}")
    with monkeypatch.context() as patch:
        patch.setattr(BatchLoader, "load_batch", load_batch_with_nan)
        result = run_cli(*arguments)
    assert result.exit_code == 1
    assert "NaN" in result.stderr
    assert not (tmp_path / "run/model").exists()
    assert "resuming at step 4" in run_cli(*arguments).stderr


def test_a_full_disk_is_reported_before_a_checkpoint_is_written(arguments, run_cli, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=999))
    result = run_cli(*arguments)
    assert result.exit_code == 1
    assert "the disk is full" in result.stderr


def test_a_run_resumes_after_its_starting_model_is_deleted(arguments, dataset_directory, tmp_path, run_cli):
    known_directory = dataset_directory / "known/a"
    start_directory = tmp_path / "start"
    assert run_cli(*make_train_arguments(start_directory, known_directory)).exit_code == 0
    start_setting = f"training.start={start_directory}"
    assert run_cli(*make_train_arguments(tmp_path / "reference", known_directory, start_setting)).exit_code == 0
    arguments += make_set_flags(start_setting)
    with simulate_preemption(2):
        assert run_cli(*arguments).exit_code == 143
    shutil.rmtree(start_directory)

    result = run_cli(*arguments)

    assert result.exit_code == 0
    assert "resuming at step 2" in result.stderr
    assert load_model(tmp_path / "run").fingerprint == load_model(tmp_path / "reference").fingerprint
