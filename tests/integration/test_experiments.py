import json

import pytest

from jaxcount.config.loading import load_config
from jaxcount.training.run_directory import RunDirectory
from tests.support import matlab
from tests.support.helpers import ROOT, make_set_flags

CONFIG_DIRECTORY = ROOT / "configs"


@pytest.fixture(scope="module")
def reduced_flags(tmp_path_factory):
    """Flags that run the papers' configs briefly, on generated files in WorldExpo'10's layout."""
    worldexpo_directory = matlab.write_worldexpo(tmp_path_factory.mktemp("WorldExpo10"))
    return make_set_flags(
        f"data.known={worldexpo_directory}",
        f"data.new={worldexpo_directory}",
        "evaluation.shots=2",
        "evaluation.draws=1",
        "sampling.crop=[64,80]",
        "training.steps=4",
        "training.batch=2",
        "training.precision=float32",
        "finetune.steps=2",
        "finetune.batch=2",
    )


def get_row_labels(table):
    return [line.split("  ")[0] for line in table.splitlines()]


def test_the_two_stream_table_runs_once(reduced_flags, tmp_path, run_cli):
    flags = make_set_flags("network.width=0.03", "training.start=random", "calibration.steps=40")
    arguments = ["experiments", CONFIG_DIRECTORY / "two_stream", "--out", tmp_path, *reduced_flags, *flags]

    result = run_cli(*arguments)
    repeated_result = run_cli(*arguments)

    assert result.exit_code == 0
    assert get_row_labels(result.stdout) == ["MAE", "CSRNet", "CSRNet + MTL", "TSN", "TSN + fine-tuning", "TSN + MTL"]
    assert result.stdout.split()[1:4] == [*matlab.WORLDEXPO_CAMERAS["test"], "mean"]
    scores = json.loads((tmp_path / "tsn/scores.json").read_text())
    assert result.stdout.split()[-1] == f"{scores['mean']['published']['mae']:.2f}"
    assert repeated_result.stdout == result.stdout
    assert repeated_result.stderr.count("finished already") == 2


def test_mmcnn_runs_all_its_stages_and_gives_a_usable_model(reduced_flags, dataset_directory, tmp_path, run_cli):
    config_path = CONFIG_DIRECTORY / "mmcnn.toml"
    run_directory = tmp_path / "mmcnn"

    result = run_cli("experiments", config_path, "--out", tmp_path, *reduced_flags, "--set=network.width=0.15")

    assert result.exit_code == 0
    assert get_row_labels(result.stdout) == ["MAE", "MMCNN", "MMCNN, fine-tuned"]
    stage_names = [entry["stage"] for entry in RunDirectory(run_directory).read_metrics() if "stage" in entry]
    assert stage_names == [stage.name for stage in load_config(config_path).stages]
    assert len(stage_names) == 12
    camera_arguments = [dataset_directory / "new/yard", "--model", run_directory]
    assert run_cli("calibrate", *camera_arguments, "--out", tmp_path / "calibration").exit_code == 0
    count_table = run_cli("count", *camera_arguments, "--calibration", tmp_path / "calibration").stdout
    assert len(count_table.splitlines()) == 1 + 18
