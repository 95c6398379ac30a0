import pytest

from tests.support.helpers import run_python


@pytest.mark.parametrize(
    "arguments", [["-c", "import jaxcount"], ["-m", "jaxcount", "--help"], ["-m", "jaxcount.train", "-h"]]
)
def test_import_and_help_load_no_numerical_library(arguments):
    import_log = run_python("-X", "importtime", *arguments).stderr
    imported_modules = {line.split("|")[-1].strip() for line in import_log.splitlines()}
    assert "jaxcount" in imported_modules
    assert imported_modules.isdisjoint({"jax", "numpy"})
