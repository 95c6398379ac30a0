import dataclasses
import re
from operator import attrgetter
from pathlib import Path

import pytest

from jaxcount import InputError
from jaxcount.config.conversion import encode_config, find_differences, parse_config
from jaxcount.config.loading import load_config
from jaxcount.config.schema import Config, StageConfig
from tests.support.helpers import ROOT, load_tiny_config


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.toml")), ids=lambda path: path.stem)
def test_shipped_config_round_trips(path):
    config = load_config(path)
    assert parse_config(Config, encode_config(config), "stored") == config


@pytest.mark.parametrize("name", ["demo", "configs/demo.toml"])
def test_shipped_config_is_found_from_any_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(Path(name)) == load_config(ROOT / "configs" / "demo.toml")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("output=2027", "2027"),
        ("output=caf\udce9", "caf\udce9"),
        ("data.known=C:\\my cameras, 2", ("C:\\my cameras, 2",)),
        ('data.new=["a", "b"]', ("a", "b")),
        ("data.new=", ()),
        ("training.steps=1e3", 1000),
        ("training.clip=3", 3.0),
        ("sampling.flip=False", False),
        ("training.optimizer=SGD", "sgd"),
        ("sampling.crop=[32, 48]", (32, 48)),
    ],
)
def test_override_is_parsed_by_the_type_of_its_key(override, expected):
    value = attrgetter(override.partition("=")[0])(load_tiny_config(override))
    assert value == expected
    assert type(value) is type(expected)


def test_override_sets_a_list_item():
    assert load_tiny_config("stages.0.patience = 3").stages[0].patience == 3


def test_encoding_preserves_a_path_that_is_not_utf8():
    assert encode_config(load_tiny_config("output=caf\udce9"))["output"] == "caf\udce9"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.setps=3", "did you mean 'training.steps'"),
        ("trainig.steps=3", "did you mean 'training'"),
        ("learning_rate=3", "did you mean 'training.learning_rate'"),
        ("sampling.learning_rate=3", "did you mean 'training.learning_rate'"),
        ("training.steps=0", "training.steps must be an integer >= 1, got 0"),
        ("training.steps=many", "training.steps must be an integer, got 'many'"),
        ("training.steps=true", "training.steps must be an integer, got True"),
        ("training.steps=1e30", "training.steps is too large"),
        ("training.learning_rate=nan", "must be a number, got nan"),
        ("sampling.alone=2", "sampling.alone must be a number <= 1.0, got 2"),
        ("sampling.flip=1", "sampling.flip must be true or false, got 1"),
        ("network.streams=3", "choose from 1, 2"),
        ("network.streams=true", "network.streams must be an integer, got True"),
        ("sampling.crop=64", "list of 2"),
        ("sampling.crop=[64, 0]", "sampling.crop.1 must be an integer >= 1, got 0"),
        ("sampling.sources=[{weight = 1}]", "sampling.sources.0.cameras is missing"),
        ("stages.4.name=x", "no '4'"),
        ("stages=[]", "stages must be a list of length >= 1"),
        ("network.columns=[]", "network.columns must be a list of length >= 1"),
        ("training=3", "training must be a table, got 3"),
        ("rows={a = 1}", "each value of rows must be a string"),
        ("training", "KEY=VALUE"),
    ],
)
def test_invalid_override_is_rejected_with_its_cause(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_tiny_config(override)


def test_file_overrides_only_its_own_keys_of_its_base(tmp_path):
    (tmp_path / "base.toml").write_text("[training]\nsteps = 5\nbatch = 3\n")
    (tmp_path / "derived.toml").write_bytes(b'\xef\xbb\xbfextends = "base.toml"\r\n[training]\r\nsteps = 7\r\n')

    training = load_config(tmp_path / "derived.toml").training

    assert training.steps == 7
    assert training.batch == 3


@pytest.mark.parametrize(
    "text",
    ['extends = "invalid.toml"', "extends = 1", "steps = ", "[training]\nsetps = 1", "a = " + "[" * 9999],
    ids=["circular", "wrong type", "syntax", "unknown key", "nested"],
)
def test_error_names_the_invalid_file(tmp_path, text):
    (tmp_path / "invalid.toml").write_text(text)
    with pytest.raises(InputError, match=r"invalid\.toml"):
        load_config(tmp_path / "invalid.toml")


def test_extends_cannot_multiply_exponentially(tmp_path):
    for index in range(20):
        (tmp_path / f"{index}.toml").write_text(f'extends = ["{index + 1}.toml", "{index + 1}.toml"]')
    (tmp_path / "20.toml").touch()
    with pytest.raises(InputError, match="more than 32 files"):
        load_config(tmp_path / "0.toml")


def test_differences_have_dotted_keys():
    differences = find_differences(load_tiny_config(), load_tiny_config("sampling.crop=[8, 8]"))
    assert list(differences) == [("sampling.crop", [64, 64], [8, 8])]


def test_every_key_is_documented():
    documented_keys = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/configuration.md").read_text()))
    sections = encode_config(Config()) | {"stages": dataclasses.asdict(StageConfig())}
    keys = {f"{section}.{key}" for section, table in sections.items() if isinstance(table, dict) for key in table}
    assert keys - documented_keys == set()


def test_defaults_tables_merge_and_have_the_lowest_precedence(tmp_path):
    (tmp_path / "base.toml").write_text("[defaults.training]\nsteps = 5\nbatch = 3\nclip = 1\naccumulate = 3\n")
    (tmp_path / "derived.toml").write_text('extends = "base.toml"\ndefaults.training.steps = 7\ntraining.clip = 2\n')

    training = load_config(tmp_path / "derived.toml", [], {"training": {"batch": 6, "clip": 9}}).training

    assert training.accumulate == 3
    assert training.steps == 7
    assert training.batch == 6
    assert training.clip == 2


@pytest.mark.parametrize("text", ["defaults = 1", "[defaults.training]\nsetps = 1", "inherited.seed = 1"])
def test_invalid_defaults_and_the_reserved_key_are_rejected(tmp_path, text):
    (tmp_path / "invalid.toml").write_text(text)
    with pytest.raises(InputError, match=r"invalid\.toml"):
        load_config(tmp_path / "invalid.toml")


@pytest.mark.parametrize("value", ["[[1]]", "nan", "[1, inf]"])
def test_invalid_plugin_option_is_rejected(value):
    with pytest.raises(InputError, match=r"network\.options"):
        load_tiny_config(f"network.options.depth={value}")
