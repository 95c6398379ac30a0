"""Signals and write failures in a single training process."""

import errno
import os
import signal
from contextlib import ExitStack

import pytest

from jaxcount.training.checkpoints import list_checkpoint_steps, restore_checkpoint
from jaxcount.training.run_directory import RunDirectory
from tests.support.helpers import limit_file_size, load_tiny_config, start_command, wait_until
from tests.support.training import (
    FAST_SETTINGS,
    PROCESS_TIMEOUT_SECONDS,
    assert_trees_equal,
    make_train_arguments,
    simulate_preemption,
)

# These runs never finish: each is stopped soon after a checkpoint.
SETTINGS = ("training.steps=1000000", "training.checkpoint_every=10")


def read_losses(output_directory):
    return [(entry["step"], entry["stage"], entry["loss"]) for entry in RunDirectory(output_directory).read_metrics()]


def test_a_killed_and_resumed_run_equals_an_uninterrupted_one(dataset_directory, tmp_path, run_cli):
    stages = 'stages=[{name="first", share=5e-6}, {name="second", frozen=["encoder/small/conv0"]}]'
    settings = (*SETTINGS, stages, "data.validation_share=0")
    arguments = make_train_arguments(tmp_path / "killed", dataset_directory / "known", *settings)
    checkpoint_directory = tmp_path / "killed/checkpoints"
    with start_command(*arguments, errors=tmp_path / "errors"):
        wait_until(lambda: list_checkpoint_steps(checkpoint_directory), PROCESS_TIMEOUT_SECONDS)
    saved_step = list_checkpoint_steps(checkpoint_directory)[-1]

    with simulate_preemption(saved_step + 7):
        result = run_cli(*arguments)
        run_cli(*make_train_arguments(tmp_path / "reference", dataset_directory / "known", *settings))

    assert f"resuming at step {saved_step} " in result.stderr
    config = load_tiny_config(*FAST_SETTINGS, *settings)
    actual = restore_checkpoint(checkpoint_directory, config)
    expected = restore_checkpoint(tmp_path / "reference/checkpoints", config)
    assert actual.progress.stage_index == 1
    assert actual.progress == expected.progress
    assert_trees_equal(actual.state, expected.state)
    assert read_losses(tmp_path / "killed") == read_losses(tmp_path / "reference")


@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_saves_the_current_step(dataset_directory, tmp_path, signal_number, exit_code):
    arguments = make_train_arguments(tmp_path / "run", dataset_directory / "known/a", *SETTINGS)
    with start_command(*arguments, errors=tmp_path / "errors") as process:
        wait_until(RunDirectory(tmp_path / "run").read_metrics, PROCESS_TIMEOUT_SECONDS)
        process.send_signal(signal_number)
        assert process.wait(PROCESS_TIMEOUT_SECONDS) == exit_code
    saved_step = list_checkpoint_steps(tmp_path / "run/checkpoints")[-1]
    assert f"stopped at step {saved_step}," in (tmp_path / "errors").read_text()


def test_a_failed_checkpoint_write_leaves_a_run_that_resumes(dataset_directory, tmp_path, run_cli):
    arguments = make_train_arguments(
        tmp_path / "run", dataset_directory / "known/a", *SETTINGS, "training.log_every=50"
    )
    with simulate_preemption(3):
        run_cli(*arguments)

    with ExitStack() as stack:
        with limit_file_size(4000):
            process = stack.enter_context(start_command(*arguments, errors=tmp_path / "errors"))
        assert process.wait(PROCESS_TIMEOUT_SECONDS) == 1

    stderr = (tmp_path / "errors").read_text()
    assert "Traceback" not in stderr
    assert stderr.endswith(f"could not be written, and earlier ones are kept: {os.strerror(errno.EFBIG)}\n")
    with simulate_preemption(4):
        assert "resuming at step 3 " in run_cli(*arguments).stderr
