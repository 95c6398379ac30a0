"""Progress bars on standard error."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def track_progress[T](items: Iterable[T], total: int | None, description: str, completed: int = 0) -> Iterator[T]:
    """Yield `items`, with a progress bar that starts at `completed` if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=_get_console(), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total, completed, description=escape(description))


@cache
def _get_console() -> "Console":
    """Return the shared console, so that a nested bar is drawn below its parent."""
    from rich.console import Console

    return Console(file=sys.__stderr__)
