import pytest

from jaxcount import InputError
from jaxcount.plugins import PluginRegistry


@pytest.fixture
def registry():
    return PluginRegistry("loss", "jaxcount.test_group", ["bayesian"])


@pytest.fixture
def add_entry_point(tmp_path, monkeypatch):
    """A function that makes a distribution with one entry point discoverable."""

    def write_distribution(package, line):
        directory = tmp_path / package / f"{package}-1.dist-info"
        directory.mkdir(parents=True)
        (directory / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (directory / "entry_points.txt").write_text(f"[jaxcount.test_group]\n{line}\n")
        monkeypatch.syspath_prepend(directory.parent)

    return write_distribution


def test_entry_point_is_loaded_by_name(registry, add_entry_point):
    add_entry_point("first", "mine = builtins:abs")

    assert registry.load_plugin("mine", "loss.terms").function is abs


def test_call_takes_precedence_over_an_entry_point(registry, add_entry_point):
    add_entry_point("first", "mine = builtins:abs")
    registry.register_plugin("mine", max)

    assert registry.load_plugin("mine", "loss.terms").function is max


def test_broken_entry_point_affects_only_its_own_name(registry, add_entry_point):
    add_entry_point("first", "broken = no_such_module:function")
    add_entry_point("second", "mine = builtins:abs")

    assert registry.load_plugin("mine", "loss.terms").function is abs
    with pytest.raises(InputError, match="cannot be imported from no_such_module:function: ModuleNotFoundError"):
        registry.load_plugin("broken", "loss.terms")


def test_name_that_two_packages_provide_is_rejected(registry, add_entry_point):
    add_entry_point("first", "mine = builtins:abs")
    add_entry_point("second", "mine = builtins:max")

    with pytest.raises(InputError, match="several packages provide the loss 'mine': builtins:abs, builtins:max"):
        registry.load_plugin("mine", "loss.terms")


@pytest.mark.parametrize("name", ["builtins:abs", "builtins.abs", "math"])
def test_name_is_never_an_import_path(registry, name):
    with pytest.raises(InputError, match="not a built-in loss or an installed plug-in"):
        registry.load_plugin(name, "loss.terms")


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [("bayesian", abs, "is a built-in loss"), ("", abs, "non-empty string"), ("mine", "abs", "a class or a function")],
)
def test_invalid_registration_is_rejected(registry, name, function, message):
    with pytest.raises(InputError, match=message):
        registry.register_plugin(name, function)
