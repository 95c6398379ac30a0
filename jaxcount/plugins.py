"""Registries of plug-ins, which other packages add by entry point or by a call."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from jaxcount.errors import InputError, format_suggestion


@dataclass(frozen=True, eq=False)
class Plugin:
    """One registration. It compares by identity, so a cache that it keys misses once its name is registered again."""

    name: str
    function: Callable[..., Any]

    def check_options(self, key: str, options: Mapping[str, Any], positional_count: int = 0) -> None:
        """Raise `InputError`, which names the config `key`, unless `function` takes `options` as keyword arguments."""
        try:
            inspect.signature(self.function).bind(*[None] * positional_count, **options)
        except TypeError as error:
            raise InputError(f"{key} does not fit the plug-in {self.name!r}: {error}") from None


class PluginRegistry:
    """The plug-ins of one kind. A name only selects among installed or registered code, and is never imported.

    Args:
        kind: "backbone" or "loss".
        group: The entry point group.
        built_in_names: The names that a plug-in cannot have.
    """

    def __init__(self, kind: str, group: str, built_in_names: Collection[str]) -> None:
        self._kind = kind
        self._group = group
        self._built_in_names = built_in_names
        self._plugins: dict[str, Plugin] = {}

    def register_plugin(self, name: str, function: Callable[..., Any]) -> None:
        """Register `function`, in place of any entry point or earlier registration of `name`."""
        if not isinstance(name, str) or not name:
            raise InputError(f"a {self._kind}'s name must be a non-empty string, got {name!r}")
        if name in self._built_in_names:
            raise InputError(f"{name!r} is a built-in {self._kind}; choose another name")
        if not callable(function):
            raise InputError(f"the {self._kind} {name!r} must be a class or a function, got {function!r}")
        self._plugins[name] = Plugin(name, function)

    def load_plugin(self, name: str, key: str) -> Plugin:
        """Return the plug-in `name`, and import it if only an entry point provides it.

        Args:
            name: The plug-in's name.
            key: The config key that an error message names.

        Raises:
            InputError: No package provides `name`, several do, or its import fails.
        """
        if name not in self._plugins:
            entry_point = self._find_entry_point(name, key)
            try:
                function = entry_point.load()
            # The import runs third-party code, which can raise anything.
            except Exception as error:
                raise InputError(
                    f"the {self._kind} {name!r} cannot be imported from {entry_point.value}: {format_exception(error)}"
                ) from error
            self.register_plugin(name, function)
        return self._plugins[name]

    def _find_entry_point(self, name: str, key: str) -> metadata.EntryPoint:
        entry_points = metadata.entry_points(group=self._group)
        matches = {entry_point.value: entry_point for entry_point in entry_points.select(name=name)}
        if len(matches) > 1:
            raise InputError(f"several packages provide the {self._kind} {name!r}: {', '.join(sorted(matches))}")
        if not matches:
            choices = dict.fromkeys([*self._built_in_names, *self._plugins, *sorted(entry_points.names)])
            raise InputError(
                f"{key} names {name!r}, which is not a built-in {self._kind} or an installed plug-in; install the "
                f"package that provides it (entry point group {self._group}), or {format_suggestion(name, choices)}"
            )
        return next(iter(matches.values()))


def format_exception(error: Exception) -> str:
    """Return the type and the first line of an exception that a plug-in raised."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
