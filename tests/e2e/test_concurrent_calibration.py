from contextlib import ExitStack

from jaxcount import Counter
from tests.support.helpers import start_command


def test_one_of_two_concurrent_runs_is_rejected(dataset_directory, tiny_model_directory, tmp_path):
    path = tmp_path / "site.calibration"
    arguments = ["--model", tiny_model_directory, "--out", path, "--method=gain", "--force"]

    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(
                start_command("calibrate", dataset_directory / "new" / name, *arguments, errors=tmp_path / name)
            )
            for name in ("lobby", "yard")
        }
        names_by_exit_code = {process.wait(timeout=300): name for name, process in processes.items()}

    assert set(names_by_exit_code) == {0, 2}, [(tmp_path / name).read_text() for name in processes]
    assert "another process is writing a calibration" in (tmp_path / names_by_exit_code[2]).read_text()
    assert Counter.load(tiny_model_directory, path).context.name == names_by_exit_code[0]
