"""`jaxcount import` as a process."""

import signal
import subprocess
import sys

from jaxcount.data.sources import find_cameras
from tests.support.helpers import ROOT, summarize_cameras

KILL_WHILE_WRITING_CAMERA_B = """
import os, re, signal, sys

def kill_on_open(event, arguments):
    if event == "open" and re.search("partial-.*/b/frames", str(arguments[0])):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_on_open)
"""

# As in a container whose user has no entry in /etc/passwd.
REMOVE_HOME_DIRECTORY = """
import os, pwd

def fail_lookup(uid):
    raise KeyError(uid)

os.environ.pop("HOME", None)
pwd.getpwuid = fail_lookup
"""


def run_import_process(setup_code, *arguments):
    program = f"{setup_code}\nimport runpy\nrunpy.run_module('jaxcount', run_name='__main__')"
    command = [sys.executable, "-c", program, "import", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def summarize_directory(directory):
    return summarize_cameras(find_cameras([directory], None))


def test_killed_import_leaves_only_complete_cameras_and_resumes(dataset_directory, tmp_path, run_cli):
    source = dataset_directory / "known"

    process = run_import_process(KILL_WHILE_WRITING_CAMERA_B, source, "--out", tmp_path)

    assert process.returncode == -signal.SIGKILL
    assert summarize_directory(tmp_path) == summarize_directory(source / "a")
    assert run_cli("import", source, "--out", tmp_path).exit_code == 0
    assert summarize_directory(tmp_path) == summarize_directory(source)


def test_tfds_import_requires_no_home_directory(dataset_directory, tmp_path):
    source = dataset_directory / "new/yard"

    process = run_import_process(REMOVE_HOME_DIRECTORY, source, "--out", tmp_path, "--tfds")

    assert process.stderr == ""
    assert process.returncode == 0
    assert summarize_directory(tmp_path) == summarize_directory(source)
