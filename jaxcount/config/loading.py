"""Loading of configs from TOML files, with `extends` and `--set` overrides."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxcount import limits
from jaxcount.config.conversion import UntypedText, encode_config, parse_config
from jaxcount.config.schema import Config
from jaxcount.errors import InputError, wrap_read_errors

_MAX_FILE_COUNT = 32
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@dataclass(frozen=True)
class _Inheritance:
    extends: tuple[str, ...]


def load_config(path: Path, overrides: Sequence[str] = (), inherited: Mapping[str, Any] = {}) -> Config:
    """Load a training config. `training.recipes.load_training_config` also reads the starting model's recipe.

    Args:
        path: A TOML file, or the name of a shipped config.
        overrides: `KEY=VALUE` strings, applied in order.
        inherited: The starting model's settings. They override the file's `[defaults]` table, and no other key.

    Returns:
        The validated config.
    """
    file_table = read_toml(find_config(path))
    table = file_table.pop("defaults", {})
    parse_config(Config, table, f"{path}, in [defaults]")
    _merge_table(table, inherited)
    _merge_table(table, file_table)
    config = apply_overrides(parse_config(Config, table, str(path)), overrides)
    if config.inherited:
        raise InputError(f"{path}: the key 'inherited' is written by jaxcount, and cannot be set")
    return replace(config, inherited=dict(inherited))


def find_config(path: Path) -> Path:
    """Return `path` if it exists, or else the shipped config or directory that it names.

    Both `demo` and `configs/demo.toml` name a shipped config.
    """
    # A wheel has the configs inside the package, and a checkout has them beside it.
    shipped_directory = _PACKAGE_DIRECTORY / "configs"
    if not shipped_directory.is_dir():
        shipped_directory = _PACKAGE_DIRECTORY.parent / "configs"
    name = path.relative_to("configs") if path.is_relative_to("configs") else path
    candidates = (path, shipped_directory / f"{name}.toml", shipped_directory / name)
    return next((candidate for candidate in candidates if candidate.exists()), path)


def apply_overrides(config: Config, overrides: Sequence[str]) -> Config:
    """Return `config` with each `KEY=VALUE` override applied. A list item's key is its index: `stages.0.name`."""
    table = encode_config(config)
    for override in overrides:
        key, separator, value = override.partition("=")
        if not separator:
            raise InputError(f"--set {override}: expected KEY=VALUE")
        _assign_value(table, key.strip(), UntypedText(value.strip()))
    return parse_config(Config, table, "--set")


def read_toml(path: Path) -> dict[str, Any]:
    """Return the file's table, merged over the files that its `extends` key names."""
    return _read_with_bases(path, [])


def _read_with_bases(path: Path, visited_paths: list[Path]) -> dict[str, Any]:
    visited_paths.append(path)
    if len(visited_paths) > _MAX_FILE_COUNT:
        raise InputError(f"{path}: `extends` is circular, or reads more than {_MAX_FILE_COUNT} files")
    with wrap_read_errors(path, "TOML"):
        table = tomllib.loads(limits.read_text(path, limits.MAX_CONFIG_BYTES))
    inheritance = parse_config(_Inheritance, {"extends": table.pop("extends", ())}, str(path))
    merged_table: dict[str, Any] = {}
    for base_name in inheritance.extends:
        sibling_path = path.parent / base_name
        base_path = sibling_path if sibling_path.exists() else find_config(Path(base_name))
        _merge_table(merged_table, _read_with_bases(base_path, visited_paths))
    _merge_table(merged_table, table)
    return merged_table


def _merge_table(destination: dict[str, Any], source: Mapping[str, Any]) -> None:
    for key, value in source.items():
        are_tables = isinstance(value, dict) and isinstance(destination.get(key), dict)
        if are_tables and key == "defaults":
            _merge_table(destination[key], value)
        # `rows` describes one config only, so it replaces the base's table.
        elif are_tables and key != "rows":
            destination[key] = destination[key] | value
        else:
            destination[key] = value


def _assign_value(table: dict[str, Any], key: str, value: UntypedText) -> None:
    *parent_names, leaf_name = key.split(".")
    container: Any = table
    for name in parent_names:
        index = _resolve_index(container, name, key)
        container = container.setdefault(index, {}) if isinstance(container, dict) else container[index]
    container[_resolve_index(container, leaf_name, key)] = value


def _resolve_index(container: Any, name: str, key: str) -> Any:
    if isinstance(container, dict):
        return name
    if isinstance(container, list) and name.isdecimal() and int(name) < len(container):
        return int(name)
    raise InputError(f"--set {key}: there is no {name!r} to set")
