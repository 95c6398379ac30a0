import os
import shutil
from pathlib import Path
from typing import NamedTuple

# Set before JAX starts. Silent broadcasting is an error, and compiled code stays out of the user's cache.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parent.parent / ".pytest_cache" / "xla")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Most tests spend far longer compiling programs than running them. See `optimized_compiler`.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# The workers already occupy every core, so idle BLAS and OpenMP threads would only spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from jaxcount import configure_process

configure_process()

# ruff: noqa: E402
import jax
import pytest
from hypothesis import settings

from jaxcount.cli import main
from jaxcount.data.synthetic import render_camera
from tests.support.helpers import ROOT, TINY_CONFIG, require_executable

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def optimized_compiler():
    """Enable XLA's optimisations, as users have them, in this process and its subprocesses."""
    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", False)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
        yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def real_data():
    if "JAXCOUNT_DATA" not in os.environ:
        pytest.skip("JAXCOUNT_DATA is not set")
    return Path(os.environ["JAXCOUNT_DATA"])


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """Synthetic cameras: four for training in known/, and two for testing in new/."""
    directory = tmp_path_factory.mktemp("site")
    for seed, name in enumerate(["known/a", "known/b", "known/c", "known/d", "new/lobby", "new/yard"]):
        render_camera(directory / name, seed, frames=18, size=(96, 128))
    return directory


@pytest.fixture(scope="session")
def trained_run_directory(dataset_directory, tmp_path_factory):
    """A finished run of 200 steps, after which the count correlates with the crowd size."""
    directory = tmp_path_factory.mktemp("run") / "run"
    settings = [
        f"output={directory}",
        f"data.known={dataset_directory / 'known'}",
        f"data.new={dataset_directory / 'new'}",
        "training.steps=200",
    ]
    assert main(["train", "--config", str(TINY_CONFIG), *(f"--set={setting}" for setting in settings)]) == 0
    return directory


@pytest.fixture(scope="session")
def tiny_model_directory():
    """A stored model: 200 steps of tiny.toml on the known cameras of `dataset_directory`. Tests must not modify it."""
    return ROOT / "tests" / "support" / "tiny_model"


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys):
    """A function that runs a command in this process, and returns a `CliResult`."""

    def run_command(*arguments):
        capsys.readouterr()
        exit_code = main([str(argument) for argument in arguments])
        return CliResult(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    # The headless shell uses less than half the CPU time of the full browser.
    executable_path = shutil.which("chromium-headless-shell") or require_executable("chromium")
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=executable_path, args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A tab in Chromium. An error in its scripts, or a request to another host, fails the test."""
    failures = []

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "http://localhost:", "file:", "data:", "blob:")):
            failures.append(request.url)

    tab = browser.new_page(viewport={"width": 1100, "height": 700})
    tab.on("pageerror", lambda error: failures.append(error))
    tab.on("request", check_request)
    yield tab
    tab.close()
    assert failures == []


@pytest.fixture(scope="session")
def rtsp_url(tmp_path_factory):
    from benchmarks.streams import run_rtsp_server

    require_executable("mediamtx")
    with run_rtsp_server(tmp_path_factory.mktemp("rtsp")) as url:
        yield url
