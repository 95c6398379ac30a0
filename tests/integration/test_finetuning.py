import json
import shutil
from dataclasses import replace

import pytest

from jaxcount.models.serialization import load_model, save_model
from jaxcount.training.run_directory import RunDirectory
from tests.support.helpers import TINY_CONFIG, make_set_flags
from tests.support.training import simulate_preemption


def make_arguments(output_directory, start_directory, known_directory, *overrides):
    flags = make_set_flags(
        f"output={output_directory}",
        f"training.start={start_directory}",
        f"data.known={known_directory}",
        "training.validate_every=1",
        *overrides,
    )
    return ["train", "--config", TINY_CONFIG, *flags]


@pytest.fixture(scope="module")
def mislabelled_directory(dataset_directory, tmp_path_factory):
    """A camera whose training frames are labelled as empty. Its last three frames have the right labels."""
    directory = shutil.copytree(dataset_directory / "known/a", tmp_path_factory.mktemp("mislabelled") / "a")
    header, *rows = (directory / "points.csv").read_text().splitlines()
    validation_rows = [row for row in rows if row.startswith(("frame15.", "frame16.", "frame17."))]
    empty_rows = [f"frame{index}.jpg,," for index in range(15)]
    (directory / "points.csv").write_text("\n".join([header, *empty_rows, *validation_rows]))
    return directory


def test_harmful_training_keeps_the_starting_weights_across_a_preemption(
    tiny_model_directory, mislabelled_directory, tmp_path, run_cli
):
    arguments = make_arguments(tmp_path, tiny_model_directory, mislabelled_directory)
    with simulate_preemption(2):
        assert run_cli(*arguments).exit_code == 143

    result = run_cli(*arguments)

    assert result.exit_code == 0
    assert "the starting weights are kept" in result.stdout
    assert "The scores are of validation data" in result.stdout
    assert load_model(tmp_path).fingerprint == load_model(tiny_model_directory).fingerprint


def test_keep_last_exports_the_last_weights(tiny_model_directory, mislabelled_directory, tmp_path, run_cli):
    result = run_cli(*make_arguments(tmp_path, tiny_model_directory, mislabelled_directory, "training.keep=last"))

    scores = RunDirectory(tmp_path).read_scores()
    assert "the weights of step 4" in result.stdout
    assert scores["mean"]["raw"]["mae"] > scores["start"]["mean"]["raw"]["mae"]


def test_finetuning_improves_a_biased_model_and_shows_both_scores(
    tiny_model_directory, dataset_directory, tmp_path, run_cli
):
    model = load_model(tiny_model_directory)
    output_weights = {name: 0.3 * value for name, value in model.weights.items() if name.startswith("decoder/output")}
    start_directory = tmp_path / "biased"
    save_model(replace(model, weights=model.weights | output_weights), {}, start_directory)
    run_directory = RunDirectory(tmp_path / "run")
    test_directory = dataset_directory / "new/yard"
    arguments = make_arguments(
        run_directory.path, start_directory, dataset_directory / "known/a", f"data.new={test_directory}"
    )

    result = run_cli(*arguments)

    start_mae, result_mae = [
        json.loads(run_cli("evaluate", test_directory, "--model", directory, "--json").stdout)["mean"]["raw"]["mae"]
        for directory in (start_directory, run_directory.path)
    ]
    assert result_mae < start_mae
    assert ["yard", "raw", f"{start_mae:.2f}", f"{result_mae:.2f}"] in [
        line.split()[:4] for line in result.stdout.splitlines()
    ]
    assert "starting MAE" in run_directory.report_path.read_text()
    validations = [entry for entry in run_directory.read_metrics() if "validation_mae" in entry]
    best_validation = min(validations, key=lambda entry: entry["validation_mae"])
    assert [entry["step"] for entry in validations] == [0, 1, 2, 3, 4]
    assert run_directory.read_scores()["validation"]["step"] == best_validation["step"]
    assert load_model(run_directory.path).trained_on[0] == "a"
    assert set(model.trained_on) <= set(load_model(run_directory.path).trained_on)
