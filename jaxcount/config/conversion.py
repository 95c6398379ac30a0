"""Conversion between plain values and config dataclasses.

msgspec validates types, bounds and lengths. A normalisation pass runs first, to accept values as people type them and
to suggest the intended name for an unknown key or choice.
"""

import dataclasses
import json
import math
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from jaxcount.errors import InputError, format_suggestion

_INTEGER_LIMIT = 2**63
_TYPE_NAMES = {
    "`int`": "an integer",
    "`float`": "a number",
    "`bool`": "true or false",
    "`str`": "a string",
    "`array`": "a list",
    "`object`": "a table",
}


class UntypedText(str):
    """A value from the command line. Only the key's type determines whether `2027` is a number or a path."""


@dataclasses.dataclass
class _UnknownKeyError(Exception):
    section: str
    name: str
    choices: list[str]


def parse_config[T](config_type: type[T], table: Any, source: str) -> T:
    """Validate plain values and convert them to a config.

    Args:
        config_type: A dataclass, whose annotations may have `msgspec.Meta` constraints.
        table: Dicts, lists and scalars, as read from TOML or JSON.
        source: The file or option that error messages name.

    Returns:
        An instance of `config_type`.

    Raises:
        InputError: A key is unknown or missing, or a value is invalid.
    """
    root_type = _get_type_info(config_type)
    try:
        normalized_table = _normalize_value(root_type, table, "")
    except _UnknownKeyError as error:
        key = _join_key(error.section, error.name)
        raise InputError(f"{source}: unknown key {key!r}; {_suggest_key(root_type, error)}") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    try:
        return msgspec.convert(normalized_table, config_type)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {_format_validation_error(error, normalized_table)}") from None


def encode_config(config: Any) -> Any:
    """Return `config` as the dicts, lists and scalars that `parse_config` reads."""
    return json.loads(json.dumps(config, default=dataclasses.asdict))


def find_differences(first: Any, second: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield `(dotted key, first value, second value)` for each key at which two configs differ."""
    if dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            field_key = _join_key(key, field.name)
            yield from find_differences(getattr(first, field.name), getattr(second, field.name), field_key)
    elif first != second:
        yield key, encode_config(first), encode_config(second)


@cache
def _get_type_info(config_type: type) -> inspect.Type:
    return inspect.type_info(config_type)


def _join_key(prefix: str, name: object) -> str:
    return f"{prefix}.{name}" if prefix else str(name)


def _normalize_value(type_info: inspect.Type, value: Any, key: str) -> Any:
    if isinstance(value, UntypedText):
        value = _parse_text(type_info, str(value))
    match type_info:
        case inspect.DataclassType() if isinstance(value, dict):
            return _normalize_table(type_info, value, key)
        case inspect.DictType() if isinstance(value, dict):
            return {name: _normalize_value(type_info.value_type, item, key) for name, item in value.items()}
        case inspect.VarTupleType() | inspect.TupleType():
            return _normalize_list(type_info, value, key)
        case inspect.LiteralType():
            return _normalize_choice(type_info, value, key)
        case inspect.IntType() | inspect.FloatType():
            return _normalize_number(type_info, value, key)
        case inspect.UnionType() if isinstance(value, list | tuple):
            return [_normalize_value(type_info, item, key) for item in value]
        case inspect.UnionType():
            return _normalize_number(type_info, value, key)
    return value


def _parse_text(type_info: inspect.Type, text: str) -> Any:
    item_type = type_info.item_type if isinstance(type_info, inspect.VarTupleType) else type_info
    if isinstance(item_type, inspect.StrType) and not text.startswith(("[", '"', "'")):
        return text
    literal = text.lower() if isinstance(type_info, inspect.BoolType) else text
    try:
        return tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _normalize_table(type_info: inspect.DataclassType, table: dict[str, Any], key: str) -> dict[str, Any]:
    field_types = {field.name: field.type for field in type_info.fields}
    normalized_table = {}
    for name, value in table.items():
        if name not in field_types:
            raise _UnknownKeyError(key, name, list(field_types))
        normalized_table[name] = _normalize_value(field_types[name], value, _join_key(key, name))
    return normalized_table


def _suggest_key(root_type: inspect.Type, error: _UnknownKeyError) -> str:
    """Suggest the same name in another section, or else the closest name in the key's own section."""
    for section in getattr(root_type, "fields", ()):
        if any(field.name == error.name for field in getattr(section.type, "fields", ())):
            return f"did you mean '{section.name}.{error.name}'?"
    return format_suggestion(error.name, error.choices, prefix=_join_key(error.section, ""))


def _normalize_list(type_info: inspect.VarTupleType | inspect.TupleType, value: Any, key: str) -> Any:
    """Accept a single item for a list of one, and an empty string for an empty list."""
    if isinstance(value, list | tuple):
        items = value
    elif value == "":
        items = []
    else:
        items = [value]
    if isinstance(type_info, inspect.VarTupleType):
        item_types = [type_info.item_type] * len(items)
    else:
        item_types = type_info.item_types
    if len(items) != len(item_types):
        raise InputError(f"{key} must be a list of {len(item_types)} values, got {value!r}")
    return [_normalize_value(item_types[index], item, _join_key(key, index)) for index, item in enumerate(items)]


def _normalize_choice(type_info: inspect.LiteralType, value: Any, key: str) -> Any:
    choice = value.lower() if isinstance(value, str) else value
    if choice not in type_info.values:
        raise InputError(f"{key} cannot be {choice!r}; {format_suggestion(str(choice), map(str, type_info.values))}")
    return choice


def _normalize_number(type_info: inspect.Type, value: Any, key: str) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} must be a number, got {value}")
    if isinstance(type_info, inspect.IntType) and isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and abs(value) >= _INTEGER_LIMIT:
        raise InputError(f"{key} is too large")
    return value


def _format_validation_error(error: msgspec.ValidationError, table: Any) -> str:
    """Rewrite "Expected `int` >= 1 - at `$.a[0].b`" as "a.0.b must be an integer >= 1, got 0"."""
    message, _, location = str(error).partition(" - at ")
    names = re.findall(r"\w+", location.partition("[...]")[0])
    key = ".".join(names)
    if missing_field := re.search(r"missing required field `(\w+)`", message):
        return f"{_join_key(key, missing_field[1])} is missing"
    value = table
    for name in names:
        value = value[int(name) if isinstance(value, list) else name]
    expectation = message.removeprefix("Expected ").partition(", got")[0]
    if "[...]" in location:
        key = f"each value of {key}"
    for type_name, description in _TYPE_NAMES.items():
        expectation = expectation.replace(type_name, description)
    return f"{key or 'the top level'} must be {expectation}, got {value!r}"
