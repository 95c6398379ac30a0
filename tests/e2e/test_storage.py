import signal
import subprocess
import sys

from jaxcount import storage

KILLED_WRITE = """
import os, pathlib
from jaxcount import storage
os.fsync = lambda _: os.kill(os.getpid(), 9)
with storage.acquire_lock(pathlib.Path("file")):
    storage.write_atomically(pathlib.Path("file"), b"new")
"""


def test_killed_writer_leaves_the_previous_file_unlocked(tmp_path):
    path = tmp_path / "file"
    storage.write_atomically(path, b"previous")

    result = subprocess.run([sys.executable, "-c", KILLED_WRITE], cwd=tmp_path, check=False)

    assert result.returncode == -signal.SIGKILL
    with storage.acquire_lock(path):
        assert path.read_bytes() == b"previous"
