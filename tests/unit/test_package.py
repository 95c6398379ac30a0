import ast
import doctest
from importlib import import_module

import pytest

import jaxcount
from tests.support.helpers import ROOT

PACKAGE_DIRECTORY = ROOT / "jaxcount"
# Each may import only from itself and from those after it.
LAYERS = [
    *["__main__", "train", "cli", "labelling", "reporting", "monitoring", "losses", "training", "evaluation"],
    *["calibration", "inference", "solver", "models", "ops", "data", "web", "runtime", "config", "storage", "metrics"],
    *["geometry", "progress", "text_tables", "urls", "limits", "plugins", "errors"],
]


def list_imported_layers(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "jaxcount":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcount."):
            yield node.module.split(".")[1]


def test_imports_follow_the_layer_order():
    violations = []
    for path in set(PACKAGE_DIRECTORY.rglob("*.py")) - {PACKAGE_DIRECTORY / "__init__.py"}:
        layer = path.relative_to(PACKAGE_DIRECTORY).parts[0].removesuffix(".py")
        # Accelerator images run Python 3.12.
        tree = ast.parse(path.read_text(), feature_version=(3, 12))
        violations += [
            f"{path} imports {imported_layer}"
            for imported_layer in list_imported_layers(tree)
            if LAYERS.index(imported_layer) < LAYERS.index(layer)
        ]
    assert violations == []


@pytest.mark.parametrize("name", jaxcount.__all__)
def test_public_name_is_in_the_api_reference(name):
    assert getattr(jaxcount, name).__doc__
    assert f"`{name}" in (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize(
    "module_name",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
        if ">>> " in path.read_text()
    ],
)
def test_docstring_examples_pass(module_name):
    results = doctest.testmod(import_module(module_name))
    assert results.failed == 0
