import json

import pytest

from tests.support.helpers import run_python


@pytest.mark.parametrize(
    "command",
    [
        ["benchmarks/mtl_solver.py"],
        ["benchmarks/networks.py", "--networks", "mmcnn", "--tasks", "count", "--precision", "float32"],
        ["benchmarks/density_maps.py"],
    ],
    ids=lambda command: command[0],
)
def test_benchmark_prints_the_documented_keys(command):
    rows = json.loads(run_python(*command, "--json", "--small").stdout)
    assert rows
    for row in rows:
        assert row.keys() >= {"case", "device", "seconds", "peer", "peer_seconds", "speedup"}
        assert row["speedup"] == pytest.approx(row["peer_seconds"] / row["seconds"])
