"""Whatever happens to the cache of compiled code, the results are the same."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.helpers import ROOT

STORED_DIRECTORY = ROOT / "tests" / "stored" / "1"
IMAGE_PATH = STORED_DIRECTORY / "frame.png"
MODEL_DIRECTORY = STORED_DIRECTORY / "mmcnn_run"
COUNT_ARGUMENTS = ["count", IMAGE_PATH, "--model", MODEL_DIRECTORY, "--precision", "float32", "--format", "jsonl"]
COUNT_STATEMENT = (
    f"print(jaxcount.Counter.load({str(MODEL_DIRECTORY)!r}, precision='float32').count({str(IMAGE_PATH)!r}).count)"
)


def run_with_cache(cache_home, *arguments, working_directory=ROOT, **variables):
    """Run Python with the default cache settings, and return its standard output and standard error."""
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    if cache_home is not None:
        environment["XDG_CACHE_HOME"] = str(cache_home)
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=working_directory,
        env=environment | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout, process.stderr


def run_count(cache_home, **variables):
    return run_with_cache(cache_home, "-m", "jaxcount", *COUNT_ARGUMENTS, **variables)


def list_entries(cache_home):
    return sorted(path for path in cache_home.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def warm_cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def expected_output(warm_cache_home):
    """The output of the run that fills `warm_cache_home`."""
    return run_count(warm_cache_home)


def test_corrupt_entries_are_replaced_silently(expected_output, warm_cache_home, tmp_path):
    shutil.copytree(warm_cache_home, tmp_path, dirs_exist_ok=True)
    corrupt_contents = {}
    for index, path in enumerate(list_entries(tmp_path)):
        content = bytearray(path.read_bytes())
        middle = len(content) // 2
        if index % 2:
            content[middle] ^= 1
        else:
            del content[middle:]
        path.write_bytes(content)
        corrupt_contents[path] = content
    assert corrupt_contents

    assert run_count(tmp_path) == expected_output
    assert [path for path, content in corrupt_contents.items() if path.read_bytes() == content] == []


def test_corrupt_entry_of_jaxs_persistent_cache_is_replaced_silently(tmp_path):
    script = f"""
from pathlib import Path
import jax, jaxcount

def compile_and_run():
    jaxcount.configure_process()
    return jax.jit(lambda x: 2 * x)(3)

compile_and_run()
[path] = Path({str(tmp_path)!r}, "jaxcount").iterdir()
corrupt_content = path.read_bytes()[:-1]
path.write_bytes(corrupt_content)
print(compile_and_run())
assert path.read_bytes() != corrupt_content
"""

    assert run_with_cache(tmp_path, "-c", script) == ("6\n", "")


def test_library_reuses_executables_without_tracing(expected_output, warm_cache_home):
    script = (
        f"import jaxcount, jaxcount.models.density_network as module; del module.preprocess_images; {COUNT_STATEMENT}"
    )

    count, _ = run_with_cache(warm_cache_home, "-c", script)

    assert f'"count": {count.strip()},' in expected_output[0]


def test_concurrent_processes_agree_and_keep_the_size_limit(expected_output, warm_cache_home, tmp_path):
    max_bytes = sum(path.stat().st_size for path in list_entries(warm_cache_home)) // 2

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run_count, tmp_path, JAX_COMPILATION_CACHE_MAX_SIZE=str(max_bytes)) for _ in range(2)]

    assert [future.result() for future in futures] == [expected_output] * 2
    assert 0 < sum(path.stat().st_size for path in list_entries(tmp_path)) <= max_bytes


def test_count_works_with_an_unwritable_cache_directory(expected_output, tmp_path):
    (tmp_path / "file").touch()

    assert run_count(tmp_path / "file") == expected_output


def test_count_works_without_a_home_directory(expected_output):
    # As for a container's user that has no HOME and no entry in the password database.
    script = (
        "import os, pwd; os.environ.pop('HOME', None); pwd.getpwuid = {}.__getitem__;"
        "from jaxcount.cli import process; process()"
    )

    assert run_with_cache(None, "-c", script, *COUNT_ARGUMENTS) == expected_output


def test_source_edited_after_import_does_not_poison_later_runs(tmp_path):
    shutil.copytree(ROOT / "jaxcount", tmp_path / "jaxcount", ignore=shutil.ignore_patterns("*.safetensors"))
    edit_script = f"""
from pathlib import Path
import jaxcount, jaxcount.models.registry
with Path("jaxcount/models/output_activations.py").open("a") as file:
    file.write("def apply_output_activation(x, name, training): return jnp.zeros_like(x)")
{COUNT_STATEMENT}
"""
    old_count, _ = run_with_cache(tmp_path / "cache", "-c", edit_script, working_directory=tmp_path)

    new_count, _ = run_with_cache(
        tmp_path / "cache", "-c", f"import jaxcount; {COUNT_STATEMENT}", working_directory=tmp_path
    )

    assert float(old_count) > 0
    assert float(new_count) == 0
