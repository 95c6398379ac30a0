import logging
import shutil

import jax
import numpy as np
import pytest

from jaxcount import InputError
from jaxcount.training.checkpoints import CheckpointWriter, list_checkpoint_steps, restore_checkpoint
from jaxcount.training.train_step import create_train_state
from jaxcount.training.trainer import Checkpoint, TrainingProgress
from tests.support.helpers import load_tiny_config
from tests.support.training import assert_trees_equal, read_files

CONFIG = load_tiny_config("training.average_decay=0.9", "stages.0.frozen=bias")


def make_checkpoint(step):
    kernel = np.random.default_rng(step).random((3, 3, 8, 8), np.float32)
    state = create_train_state(CONFIG, CONFIG.stages[0], {"kernel": kernel, "bias": kernel[0, 0, 0]})
    progress = TrainingProgress(step, stage_step=step, window_losses=[0.5], best_loss=1.5, stale_window_count=1)
    return Checkpoint(jax.device_get(state), progress)


def save_checkpoints(directory, *steps):
    with CheckpointWriter(directory) as writer:
        for step in steps:
            writer.save_checkpoint(make_checkpoint(step))


def truncate_content(content):
    return content[: len(content) // 2]


def flip_one_bit(content):
    changed = bytearray(content)
    changed[len(content) // 2] ^= 1
    return changed


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    save_checkpoints(directory, 8, 9, 10)
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "checkpoints")


def test_the_latest_checkpoint_is_restored_exactly(directory):
    actual = restore_checkpoint(directory, CONFIG)
    expected = make_checkpoint(10)
    assert actual.progress == expected.progress
    assert_trees_equal(actual.state, expected.state)


def test_only_the_latest_two_checkpoints_are_kept(directory):
    assert sorted(path.name for path in directory.iterdir()) == ["10", "9"]


def test_a_missing_directory_has_no_checkpoint(tmp_path):
    assert restore_checkpoint(tmp_path / "missing", CONFIG) is None


@pytest.mark.parametrize("corrupt_content", [truncate_content, flip_one_bit])
def test_corrupting_any_file_falls_back_to_the_previous_checkpoint(directory, caplog, corrupt_content):
    files = read_files(directory / "10")
    assert len(files) > 5
    for path, content in files.items():
        caplog.clear()
        path.write_bytes(corrupt_content(content))
        with caplog.at_level(logging.WARNING, "jaxcount"):
            assert restore_checkpoint(directory, CONFIG).progress.step == 9, path
        assert "10: the checkpoint is corrupt" in caplog.text
        path.write_bytes(content)


@pytest.mark.parametrize("name", ["position/metadata", "state/_METADATA", "state/manifest.ocdbt"])
def test_a_truncated_checkpoint_without_checksums_is_skipped(directory, name):
    (directory / "10/checksums.json").unlink()
    path = directory / "10" / name
    path.write_bytes(truncate_content(path.read_bytes()))
    assert restore_checkpoint(directory, CONFIG).progress.step == 9


def test_a_checkpoint_with_a_missing_item_is_skipped(directory):
    shutil.rmtree(directory / "10/state")
    assert restore_checkpoint(directory, CONFIG).progress.step == 9


def test_if_every_checkpoint_is_corrupt_none_is_deleted(directory):
    for step in (9, 10):
        (directory / f"{step}/position/metadata").write_text("")
    files = read_files(directory)
    with pytest.raises(InputError, match="no earlier one is valid; delete"):
        restore_checkpoint(directory, CONFIG)
    assert read_files(directory) == files


def test_saving_after_a_fallback_replaces_the_corrupt_checkpoint_and_keeps_the_valid_one(tmp_path):
    save_checkpoints(tmp_path, 2, 9)
    (tmp_path / "9/position/metadata").write_text("")
    save_checkpoints(tmp_path, 5)
    assert list_checkpoint_steps(tmp_path) == [2, 5]


def test_an_incomplete_write_is_deleted(directory):
    (directory / ".partial-abc/11").mkdir(parents=True)
    save_checkpoints(directory)
    assert sorted(path.name for path in directory.iterdir()) == ["10", "9"]
