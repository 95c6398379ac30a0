"""The base install, from a wheel and outside the checkout. The manual and the notebooks run on it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from jaxcount import Counter
from jaxcount.data.synthetic import render_camera
from jaxcount.monitoring.config import load_site_config
from tests.support.helpers import ROOT, require_executable

pytestmark = pytest.mark.usefixtures("optimized_compiler")


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STORED_FRAME = ROOT / "tests/stored/1/frame.png"
OFFLINE_COMMAND = """
import runpy, sys

def reject_network_access(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"network access: {event}")

sys.addaudithook(reject_network_access)
runpy.run_module("jaxcount", run_name="__main__")
"""


def run_program(*command, cwd, expected_status=0, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, env=environment)
    assert result.returncode == expected_status, result.stderr
    return result


@pytest.fixture(scope="module")
def uv():
    return ROOT / ".uv/bin/uv" if (ROOT / ".uv/bin/uv").exists() else require_executable("uv")


@pytest.fixture(scope="module")
def home(uv, tmp_path_factory):
    """A directory with the wheel installed in env/."""
    directory = tmp_path_factory.mktemp("a user's home")
    run_program(uv, "build", "--wheel", "--out-dir", directory, cwd=ROOT)
    run_program(uv, "venv", "--python", "3.14", "env", cwd=directory)
    run_program(uv, "pip", "install", "--python", "env", *directory.glob("*.whl"), cwd=directory)
    return directory


@pytest.fixture(scope="module")
def demo(home):
    """Run the demo, and return its standard output."""
    return run_program(
        home / "env/bin/python", "-m", "jaxcount.train", "--config", "configs/demo.toml", cwd=home
    ).stdout


def test_demo_halves_the_error_of_the_constant_baseline(home, demo):
    mean = json.loads((home / "runs/demo/scores.json").read_text())["mean"]
    assert mean["calibrated"]["mae"] <= 0.5 * mean["constant"]["mae"]
    assert "These cameras are synthetic" in demo
    assert "These cameras are synthetic" in (home / "runs/demo/report.html").read_text()


@pytest.fixture(scope="module")
def expected_count():
    """The default model's count of `STORED_FRAME`, from the checkout."""
    return Counter.load().count(STORED_FRAME).count


def test_count_needs_no_network(home, expected_count):
    result = run_program(
        home / "env/bin/python", "-c", OFFLINE_COMMAND, "count", STORED_FRAME, "--format=jsonl", cwd=home
    )
    assert json.loads(result.stdout)["count"] == pytest.approx(expected_count, abs=1e-3)


def test_report_runs_on_the_base_install(home, demo):
    arguments = ["runs/demo/data/new/synthetic_12", "--model=runs/demo", "--interval=10s", "--out=occupancy.html"]
    run_program(home / "env/bin/jaxcount", "report", *arguments, cwd=home)
    frame_count = len(list((home / "runs/demo/data/new/synthetic_12/frames").iterdir()))
    assert len((home / "occupancy.csv").read_text().splitlines()) == 1 + frame_count


def test_wheel_contains_the_data_files(home):
    (package_directory,) = home.glob("env/lib/*/site-packages/jaxcount")
    expected_paths = [path.relative_to(ROOT / "jaxcount") for path in (ROOT / "jaxcount").glob("*/static/*")]
    expected_paths += [path.relative_to(ROOT) for path in (ROOT / "configs").rglob("*.toml")]
    assert [path for path in expected_paths if not (package_directory / path).exists()] == []


def test_wheel_is_under_50_megabytes(home):
    (wheel,) = home.glob("*.whl")
    assert wheel.stat().st_size < 50_000_000


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("count a.mp4", "video"),
        ("label a.mp4 --out a", "live"),
        ("watch --config site.toml", "live"),
        ("import runs/demo/data/new --out b --tfds", "tfds"),
    ],
)
def test_missing_extra_is_reported_with_its_install_command(home, demo, arguments, extra):
    (home / "site.toml").write_text('cameras = [{name = "a", source = "a.mp4"}]')
    (home / "a.mp4").touch()
    assert (
        f"--extra {extra}"
        in run_program(home / "env/bin/jaxcount", *arguments.split(), cwd=home, expected_status=2).stderr
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_manual_examples_run(home, demo, page, run_cli, monkeypatch):
    """Blocks marked `sh` or `python` run unchanged, and site configs load."""
    monkeypatch.chdir(home)
    text = page.read_text()
    for language, code in re.findall(r"```(sh|python|toml)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
        if "[[cameras]]" in code:
            (home / "site.toml").write_text(code)
            assert load_site_config(home / "site.toml").cameras
        for arguments in re.findall(r"^jaxcount (.*)", code, re.MULTILINE):
            assert run_cli(*arguments.split()).exit_code == 0


@pytest.fixture
def run_notebook(uv, monkeypatch):
    """A function that executes a notebook in a directory, checks that it shows an image, and returns its text."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(uv).parent}")

    def execute_notebook(name, working_directory, install_directory, source=""):
        monkeypatch.setenv("JAXCOUNT_NOTEBOOK_HOME", str(install_directory))
        notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
        notebook.cells[0].source = notebook.cells[0].source.replace('SOURCE = ""', f'SOURCE = "{source}"')
        NotebookClient(notebook, timeout=400, resources={"metadata": {"path": working_directory}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        assert any(media_type.startswith("image/") for output in outputs for media_type in output.get("data", ()))
        return "".join(output.get("text", "") for output in outputs)

    return execute_notebook


def test_solver_notebook_installs_from_source_beside_a_jaxcount_directory(run_notebook, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("requires a clone")
    (tmp_path / "jaxcount").mkdir()
    (tmp_path / "content").mkdir()

    text = run_notebook("solver", tmp_path / "content", tmp_path / "install", source=ROOT.as_uri())

    assert "outliers: [7, 29]" in text
    assert (tmp_path / "content/solution.png").exists()
    (installed_weights,) = tmp_path.glob("install/env/lib/*/site-packages/jaxcount/weights/light/weights.safetensors")
    assert installed_weights.stat().st_size > 1_000_000


def test_counting_notebook_uses_the_camera_in_its_own_directory(run_notebook, home, tmp_path):
    render_camera(tmp_path / "lobby", seed=1, frames=15, size=(96, 128))
    label_count = (tmp_path / "lobby/points.csv").read_text().count("frame14.jpg")

    text = run_notebook("count_and_calibrate", tmp_path, home)

    assert f"true count: {label_count}\n" in text
    assert "MAE after" in text


def test_training_notebook_resumes_the_demo(run_notebook, home, demo):
    shutil.rmtree(home / "runs/demo/model")
    (home / "runs/demo/scores.json").unlink()
    assert "calibrated" in run_notebook("train", home, home)
