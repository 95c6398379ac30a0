"""Input beyond a limit is rejected with one message, within 1 GB of memory and 20 s of CPU time."""

import os
import shutil
import struct
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from jaxcount import limits
from tests.support.helpers import write_camera

LIMITED_COMMAND = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
runpy.run_module("jaxcount", run_name="__main__")
"""


def write_oversized_image(directory):
    header = b"IHDR" + struct.pack(">2I5B", 100_000, 100_000, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (directory / "frames/1.jpg").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")


def write_oversized_table(directory):
    with (directory / "points.csv").open("wb") as file:
        file.truncate(limits.MAX_TABLE_BYTES + 1)


def write_too_many_heads(directory):
    (directory / "points.csv").write_text("frame,x,y\n" + "1.jpg,1,1\n" * 200_001)


def write_too_many_zones(directory):
    (directory / "zones.csv").write_text("zone,x,y\n" + "".join(f"{index},1,1\n" for index in range(999)))


def write_oversized_perspective(directory):
    with (directory / "perspective.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (75_000, 100_000)})


def write_deep_directories(directory):
    shutil.rmtree(directory)
    Path(directory, *"d" * 99).mkdir(parents=True)


def write_export(name, content, directory):
    (directory / "points.csv").unlink()
    (directory / name).write_text(content)


ENTITIES = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(10))
ENTITY_EXPANSION = f'<!DOCTYPE a [<!ENTITY e0 "ha">{ENTITIES}]><annotations>&e10;</annotations>'
WRITERS_BY_MESSAGE = {
    "pixels": write_oversized_image,
    "256 MB": write_oversized_table,
    "200,000 per frame": write_too_many_heads,
    "perspective.npy": write_oversized_perspective,
    "limit of 32": write_deep_directories,
    "nested too deeply": partial(write_export, "a.json", "[" * 1_000_000),
    "amplification": partial(write_export, "a.xml", ENTITY_EXPANSION),
    "limit of 100": write_too_many_zones,
}


@pytest.mark.parametrize("message", WRITERS_BY_MESSAGE)
def test_import_rejects_input_beyond_a_limit(tmp_path, message):
    camera_directory = write_camera(tmp_path / "a", {"1.jpg": [(1, 1)]})
    WRITERS_BY_MESSAGE[message](camera_directory)
    command = [sys.executable, "-c", LIMITED_COMMAND, "import", "a", "--out", "out"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, env=environment)

    assert result.returncode == 2, result.stderr
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_too_many_cameras_are_rejected(dataset_directory, tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CAMERAS", 3)
    result = run_cli("import", dataset_directory, "--out", tmp_path)
    assert result.exit_code == 2
    assert "limit of 3 cameras" in result.stderr
