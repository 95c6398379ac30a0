"""Repeating `train` after the data or a checkpoint has changed."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from jaxcount.cli import main
from jaxcount.models.serialization import load_model
from tests.support.helpers import make_random_image, make_set_flags
from tests.support.training import make_train_arguments, read_files, simulate_preemption

FRAME_SIZE = (96, 128)
ARGUMENTS = make_train_arguments(
    "run", "data/known", "data.new=data/new", "data.validation=b", "evaluation.shots=0", "training.checkpoint_every=2"
)


@pytest.fixture(scope="module")
def template_directory(dataset_directory, tmp_path_factory):
    """A finished run and its data: training camera a, validation camera b and test camera yard."""
    directory = tmp_path_factory.mktemp("template")
    for name in ("known/a", "known/b", "new/yard"):
        shutil.copytree(dataset_directory / name, directory / "data" / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert main([str(argument) for argument in ARGUMENTS]) == 0
    return directory


@pytest.fixture
def finished_site(template_directory, tmp_path, monkeypatch):
    """A copy of the template, as the working directory. Its data is therefore at a new path."""
    directory = shutil.copytree(template_directory, tmp_path / "site", copy_function=shutil.copy)
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def unfinished_site(finished_site):
    """As `finished_site`, as if the run had stopped after its checkpoint at step 2."""
    (finished_site / "run/scores.json").unlink()
    shutil.rmtree(finished_site / "run/model")
    shutil.rmtree(finished_site / "run/checkpoints/4")
    return finished_site


def shift_labels(camera_directory):
    path = camera_directory / "points.csv"
    header, *lines = path.read_text().splitlines()
    rows = [line.split(",") for line in lines]
    for row in rows:
        if row[1]:
            row[1] = str(float(row[1]) * 0.99)
    path.write_text("\n".join([header, *map(",".join, rows)]))


def replace_frame(camera_directory):
    Image.fromarray(make_random_image(FRAME_SIZE)).save(camera_directory / "frames/frame3.jpg")


def add_reference_frame(camera_directory):
    Image.fromarray(make_random_image(FRAME_SIZE)).save(camera_directory / "frames/frame.jpg")


def exclude_one_pixel(camera_directory):
    roi = np.ones(FRAME_SIZE, bool)
    roi[0, 0] = False
    Image.fromarray(roi).save(camera_directory / "roi.png")


def replace_perspective(camera_directory):
    np.save(camera_directory / "perspective.npy", np.full(FRAME_SIZE, 11, np.float32))


def duplicate_camera(camera_directory):
    shutil.copytree(camera_directory, camera_directory.with_name("extra"))


def downgrade_to_version_1(site_directory, data_directory):
    """Rewrite `run.json` as release 0.1.0 wrote it, for data that was in `data_directory`."""
    path = site_directory / "run/run.json"
    record = json.loads(path.read_text())
    del record["data"]
    record["version"] = 1
    record["config"]["data"] |= {"known": [str(data_directory / "known")], "new": [str(data_directory / "new")]}
    path.write_text(json.dumps(record))


@pytest.mark.parametrize("site_fixture", ["unfinished_site", "finished_site"])
@pytest.mark.parametrize(
    ("change_camera", "camera_path", "message"),
    [
        (shift_labels, "known/a", "training camera 'a' differs in its labels"),
        (shift_labels, "known/b", "validation camera 'b' differs in its labels"),
        (shift_labels, "new/yard", "test camera 'yard' differs in its labels"),
        (replace_frame, "known/a", "training camera 'a' differs in its frames"),
        (add_reference_frame, "new/yard", "test camera 'yard' differs in its frames"),
        (exclude_one_pixel, "new/yard", "test camera 'yard' differs in its roi"),
        (replace_perspective, "known/a", "training camera 'a' differs in its perspective"),
        (duplicate_camera, "known/a", "training camera 'extra' was added"),
        (duplicate_camera, "new/yard", "test camera 'extra' was added"),
    ],
)
def test_changed_data_is_rejected(request, run_cli, site_fixture, change_camera, camera_path, message):
    site_directory = request.getfixturevalue(site_fixture)
    change_camera(site_directory / "data" / camera_path)
    files = read_files(site_directory / "run")

    result = run_cli(*ARGUMENTS)

    assert result.exit_code == 2
    assert message in result.stderr
    assert result.stdout == ""
    assert read_files(site_directory / "run") == files


def test_removing_the_test_cameras_is_rejected(finished_site, run_cli):
    result = run_cli(*ARGUMENTS, "--set=data.new=[]")
    assert result.exit_code == 2
    assert "the test cameras were ['yard'], and are now []" in result.stderr


def test_a_changed_unlabelled_image_is_rejected(finished_site, tiny_model_directory, run_cli):
    (finished_site / "extra/photos").mkdir(parents=True)
    image_path = finished_site / "extra/photos/1.png"
    Image.fromarray(make_random_image(FRAME_SIZE, 0)).save(image_path)
    # The settings of test_distillation.py, so that the compilation cache has this step.
    flags = make_set_flags(
        "output=student",
        "data.unlabelled=extra",
        f"distillation.teacher={tiny_model_directory}",
        "network.backbone=light",
        "sampling.crop=[64,64]",
        "training.schedule=cosine",
        "training.steps=200",
    )
    with simulate_preemption(1):
        assert run_cli(*ARGUMENTS, *flags).exit_code == 143
    Image.fromarray(make_random_image(FRAME_SIZE, 1)).save(image_path)

    result = run_cli(*ARGUMENTS, *flags)

    assert result.exit_code == 2
    assert "unlabelled camera 'extra' differs in its frames" in result.stderr


def test_moved_data_resumes_to_the_same_model(unfinished_site, template_directory, run_cli):
    result = run_cli(*ARGUMENTS)
    assert "resuming at step 2" in result.stderr
    assert load_model("run").fingerprint == load_model(template_directory / "run").fingerprint


def test_labels_saved_again_by_a_spreadsheet_are_not_a_change(finished_site, run_cli):
    path = finished_site / "data/known/a/points.csv"
    header, *lines = path.read_text().splitlines()
    path.write_text("\r\n".join([header, *reversed(lines)]), encoding="utf-8-sig")
    result = run_cli(*ARGUMENTS)
    assert result.exit_code == 0
    assert "finished already" in result.stderr


def test_data_may_change_before_the_first_checkpoint(unfinished_site, run_cli):
    shutil.rmtree(unfinished_site / "run/checkpoints")
    shift_labels(unfinished_site / "data/known/a")
    with simulate_preemption(1):
        assert "training on 1 cameras" in run_cli(*ARGUMENTS).stderr
    with simulate_preemption(2):
        assert "resuming at step 1" in run_cli(*ARGUMENTS).stderr


def test_a_finished_run_prints_its_scores_after_its_data_is_deleted(finished_site, run_cli):
    downgrade_to_version_1(finished_site, finished_site / "data")
    shutil.rmtree(finished_site / "data")
    result = run_cli(*ARGUMENTS)
    assert "yard" in result.stdout
    assert "not checked for changes" in result.stderr


@pytest.mark.parametrize("original_name", ["data", "moved_away"])
def test_a_version_1_run_resumes(unfinished_site, template_directory, run_cli, original_name):
    downgrade_to_version_1(unfinished_site, unfinished_site / original_name)
    (unfinished_site / "run/checkpoints/2/checksums.json").unlink()
    assert "resuming at step 2" in run_cli(*ARGUMENTS).stderr
    assert load_model("run").fingerprint == load_model(template_directory / "run").fingerprint


def test_a_version_1_run_gains_digests_when_it_resumes(unfinished_site, run_cli):
    downgrade_to_version_1(unfinished_site, unfinished_site / "data")
    with simulate_preemption(3):
        run_cli(*ARGUMENTS)
    shift_labels(unfinished_site / "data/known/a")
    assert "differs in its labels" in run_cli(*ARGUMENTS).stderr


@pytest.mark.parametrize("camera_path", ["known/a", "new/yard"])
def test_a_finished_version_1_run_rejects_an_added_camera(finished_site, run_cli, camera_path):
    downgrade_to_version_1(finished_site, finished_site / "data")
    duplicate_camera(finished_site / "data" / camera_path)
    result = run_cli(*ARGUMENTS)
    assert result.exit_code == 2
    assert "the data has changed" in result.stderr


def test_a_version_1_run_rejects_other_paths_while_its_own_exist(finished_site, template_directory, run_cli):
    downgrade_to_version_1(finished_site, template_directory / "data")
    result = run_cli(*ARGUMENTS)
    assert result.exit_code == 2
    assert "data.known was" in result.stderr


def test_a_corrupt_latest_checkpoint_resumes_from_the_previous_one(finished_site, template_directory, run_cli):
    (finished_site / "run/scores.json").unlink()
    shutil.rmtree(finished_site / "run/model")
    (finished_site / "run/checkpoints/4/_CHECKPOINT_METADATA").write_text("{")

    result = run_cli(*ARGUMENTS)

    assert result.exit_code == 0
    assert "run/checkpoints/4: the checkpoint is corrupt" in result.stderr
    assert "resuming at step 2" in result.stderr
    assert load_model("run").fingerprint == load_model(template_directory / "run").fingerprint
