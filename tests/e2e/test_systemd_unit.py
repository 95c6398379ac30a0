import subprocess

from tests.support.helpers import ROOT, require_executable


def test_systemd_accepts_unit_without_warnings():
    command = [require_executable("systemd-analyze"), "verify", ROOT / "deploy/jaxcount.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0
    assert "jaxcount" not in result.stderr
