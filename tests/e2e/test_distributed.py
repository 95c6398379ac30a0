"""Two processes on the loopback interface."""

import json
import shutil
import signal
from contextlib import ExitStack, contextmanager

import pytest

from benchmarks.streams import find_free_port
from jaxcount.models.serialization import load_model
from jaxcount.training.checkpoints import list_checkpoint_steps, restore_checkpoint
from jaxcount.training.run_directory import RunDirectory
from tests.support.helpers import assert_close, load_tiny_config, start_command, wait_until
from tests.support.training import FAST_SETTINGS, PROCESS_TIMEOUT_SECONDS, make_train_arguments, simulate_preemption

# SGD, because Adam would amplify the rounding error of gradients near zero. The batch does not divide by two.
SETTINGS = ("training.optimizer=sgd", "training.learning_rate=1e-4", "training.batch=3", "evaluation.shots=0")
ENDLESS_SETTINGS = (
    *SETTINGS,
    "training.steps=1000000",
    "training.validate_every=1000000",
    "training.checkpoint_every=10",
)


@contextmanager
def start_two_processes(log_directory, *arguments):
    flags = [f"--coordinator=127.0.0.1:{find_free_port()}", "--processes=2"]
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                start_command(*arguments, *flags, f"--rank={rank}", errors=log_directory / f"errors{rank}")
            )
            for rank in (0, 1)
        ]


def assert_params_close(actual, expected):
    for name in expected:
        assert_close(actual[name], expected[name], 1e-3)


def test_preempting_one_process_stops_both_at_a_saved_step(dataset_directory, tmp_path, run_cli):
    arguments = make_train_arguments(tmp_path / "run", dataset_directory / "known", *ENDLESS_SETTINGS)
    with start_two_processes(tmp_path, *arguments) as processes:
        wait_until(RunDirectory(tmp_path / "run").read_metrics, PROCESS_TIMEOUT_SECONDS)
        processes[1].send_signal(signal.SIGTERM)
        assert [process.wait(PROCESS_TIMEOUT_SECONDS) for process in processes] == [143, 143]
    saved_step = list_checkpoint_steps(tmp_path / "run/checkpoints")[-1]
    assert f"stopped at step {saved_step}," in (tmp_path / "errors0").read_text()

    with simulate_preemption(saved_step + 2):
        result = run_cli(*arguments)
        run_cli(*make_train_arguments(tmp_path / "reference", dataset_directory / "known", *ENDLESS_SETTINGS))

    assert f"resuming at step {saved_step} on 3 cameras, 54 frames, with 1 x cpu" in result.stderr
    config = load_tiny_config(*FAST_SETTINGS, *ENDLESS_SETTINGS)
    actual = restore_checkpoint(tmp_path / "run/checkpoints", config)
    expected = restore_checkpoint(tmp_path / "reference/checkpoints", config)
    assert_params_close(actual.state.trained, expected.state.trained)


def test_killing_one_process_stops_the_other_with_a_message(dataset_directory, tmp_path, run_cli):
    arguments = make_train_arguments(tmp_path / "run", dataset_directory / "known", *ENDLESS_SETTINGS)
    with start_two_processes(tmp_path, *arguments) as (primary, secondary):
        wait_until(lambda: list_checkpoint_steps(tmp_path / "run/checkpoints"), PROCESS_TIMEOUT_SECONDS)
        secondary.kill()
        assert primary.wait(PROCESS_TIMEOUT_SECONDS) == 1
    stderr = (tmp_path / "errors0").read_text()
    assert "another process has stopped" in stderr
    assert "Traceback" not in stderr
    with simulate_preemption(0):
        assert "resuming at step" in run_cli(*arguments).stderr


def test_two_processes_skip_a_corrupt_checkpoint_and_finish_as_one_does(dataset_directory, tmp_path, run_cli):
    run_directory = tmp_path / "run"
    settings = (*SETTINGS, f"data.new={dataset_directory / 'new/yard'}", "training.checkpoint_every=2")
    arguments = make_train_arguments(run_directory, dataset_directory / "known", *settings)
    assert run_cli(*arguments).exit_code == 0
    reference = RunDirectory(shutil.copytree(run_directory, tmp_path / "reference"))
    (run_directory / "scores.json").unlink()
    shutil.rmtree(run_directory / "model")
    (run_directory / "checkpoints/4/position/metadata").write_text("{")

    with start_two_processes(tmp_path, *arguments) as processes:
        outputs = [process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)[0] for process in processes]

    assert [process.returncode for process in processes] == [0, 0]
    assert "yard" in outputs[0]
    assert outputs[1] == ""
    stderr = (tmp_path / "errors0").read_text()
    assert "checkpoints/4: the checkpoint is corrupt" in stderr
    assert "resuming at step 2 on 3 cameras, 54 frames, with 2 x cpu" in stderr
    assert_params_close(load_model(run_directory).weights, load_model(reference.path).weights)
    actual = RunDirectory(run_directory)
    assert actual.read_metrics()[-1] == pytest.approx(reference.read_metrics()[-1], rel=1e-4)
    assert actual.read_scores()["mean"]["raw"] == pytest.approx(reference.read_scores()["mean"]["raw"])


def test_evaluation_over_two_processes_equals_one(tiny_model_directory, dataset_directory, tmp_path, run_cli):
    arguments = ["evaluate", dataset_directory / "new", "--model", tiny_model_directory, "--json"]
    with start_two_processes(tmp_path, *arguments) as processes:
        outputs = [process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)[0] for process in processes]
    expected = json.loads(run_cli(*arguments).stdout)["mean"]["calibrated"]
    assert json.loads(outputs[0])["mean"]["calibrated"] == pytest.approx(expected)
    assert outputs[1] == ""
