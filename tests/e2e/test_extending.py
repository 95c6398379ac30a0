"""The manual's plug-in, installed and used through the command line; and a plug-in on several devices."""

import json
import math
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from jaxcount.cli import main
from tests.support.helpers import ROOT, assert_close, make_set_flags, require_executable, run_python

FRAME_COUNT = 3


def count_frames(working_directory, package_directory):
    """Run `count` in a new process, which finds its plug-ins in `package_directory`."""
    command = [sys.executable, "-m", "jaxcount", "count", "new", "--model=runs/small_net", "--format=jsonl"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(working_directory / package_directory)])}
    output = subprocess.check_output(command, cwd=working_directory, env=environment, text=True)
    return [json.loads(line)["count"] for line in output.splitlines()]


def copy_first_frames(source, destination):
    (destination / "frames").mkdir(parents=True)
    names = [path.name for path in sorted((source / "frames").iterdir())[:FRAME_COUNT]]
    for name in names:
        shutil.copyfile(source / "frames" / name, destination / "frames" / name)
    header, *rows = (source / "points.csv").read_text().splitlines()
    (destination / "points.csv").write_text("\n".join([header, *(row for row in rows if row.split(",")[0] in names)]))


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory, real_data):
    """The files of docs/extending.md, with the plug-in installed in site/ and trained on real frames."""
    directory = tmp_path_factory.mktemp("project")
    (directory / "my_plugin").mkdir()
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL):
        (directory / name).write_text(content)
    uv = ROOT / ".uv/bin/uv" if (ROOT / ".uv/bin/uv").exists() else require_executable("uv")
    install_command = [uv, "pip", "install", "--python", sys.executable, "--target", "site", "./my_plugin"]
    subprocess.run(install_command, cwd=directory, check=True)

    copy_first_frames(real_data / "known/brt_01", directory / "known")
    copy_first_frames(real_data / "new/brt_04", directory / "new")
    settings = ["data.known=known", "training.steps=4", "sampling.crop=[64,64]", "training.precision=float32"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.syspath_prepend(directory / "site")
        assert main(["train", "--config=small_net.toml", *make_set_flags(*settings)]) == 0
        yield directory


@pytest.fixture(scope="module")
def counts(project_directory):
    return count_frames(project_directory, "site")


def test_trained_plugin_counts_and_gets_mae_game_and_f1(project_directory, counts, run_cli):
    result = run_cli("evaluate", "new", "--model=runs/small_net", "--shots=0", "--json")

    scores = json.loads(result.stdout)["mean"]["raw"]
    frame_names = [row.split(",")[0] for row in (project_directory / "new/points.csv").read_text().splitlines()[1:]]
    _, true_counts = np.unique(frame_names, return_counts=True)
    assert scores["mae"] == pytest.approx(np.abs(counts - true_counts).mean(), rel=1e-3)
    assert scores["mae"] - 1e-3 <= scores["game1"] <= scores["game3"] < math.inf
    assert 0 <= scores["f1"] <= 1


def test_edit_to_the_plugin_changes_the_next_count(project_directory, counts):
    source_path = shutil.copytree(project_directory / "site", project_directory / "edited") / "my_plugin.py"
    source_path.write_text(source_path.read_text().replace("nn.relu(x)", "3 * nn.relu(x)"))

    assert count_frames(project_directory, "edited") != pytest.approx(counts, rel=0.01)


@pytest.fixture(scope="module")
def sharded_results(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sharded")
    run_python("-m", "tests.support.sharded_plugin", dataset_directory / "known/a", directory, devices=3)
    return dict(np.load(directory / "results.npz"))


def test_training_step_with_batch_norm_and_dropout_does_not_depend_on_the_device_count(sharded_results):
    np.testing.assert_allclose(sharded_results["update_3"], sharded_results["update_1"], rtol=1e-3, atol=1e-6)


def test_module_gradient_on_an_explicit_mesh_equals_that_on_one_device(sharded_results):
    assert_close(sharded_results["gradient_3"], sharded_results["gradient_1"])
