"""Persistent undo and redo stacks, with one file per edit."""

from pathlib import Path

import msgspec

from jaxcount.errors import wrap_read_errors
from jaxcount.labelling.plan import Height
from jaxcount.storage import StorageFormat

HISTORY_DIRECTORY_NAME = ".history"
_MAX_EDIT_COUNT = 2000
_FORMAT = StorageFormat("labelling edit", 1)

# Rows of (x, y) or (x, y, size).
type Heads = list[list[float]]


class Edit(msgspec.Struct, frozen=True):
    """New values for some annotations. Its inverse is an `Edit` with their previous values.

    The field names are the stored keys. A plan field that is None is left unchanged.

    Attributes:
        tool: The page's tool that made the edit.
        frame_name: The frame that was shown.
        heads: The heads of each changed frame. None makes it unlabelled.
        files: The content of each changed file other than points.csv. None deletes it.
        roi_vertices: The plan's field of that name.
        pending_heights: The plan's field of that name.
        drafts: The points of each changed draft. An empty list deletes it.
    """

    tool: str
    frame_name: str
    heads: dict[str, Heads | None] = {}
    files: dict[str, bytes | None] = {}
    roi_vertices: list[tuple[float, float]] | None = None
    pending_heights: list[Height] | None = None
    drafts: dict[str, list[tuple[float, float]]] = {}


class EditStack:
    """A stack of edits in `directory`, which is created on the first push. The oldest are evicted past a limit."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._numbers = sorted(int(path.stem) for path in directory.glob("*.json") if path.stem.isdecimal())

    def __len__(self) -> int:
        return len(self._numbers)

    def read_top(self) -> Edit:
        """Return the newest edit."""
        path = self._get_path(self._numbers[-1])
        with wrap_read_errors(path, "an edit"):
            return msgspec.convert(_FORMAT.read_json(path), Edit)

    def push_edit(self, edit: Edit) -> None:
        """Add `edit` as the newest."""
        number = max(self._numbers, default=0) + 1
        _FORMAT.write_json(self._get_path(number), msgspec.to_builtins(edit))
        self._numbers.append(number)
        if len(self._numbers) > _MAX_EDIT_COUNT:
            self._get_path(self._numbers.pop(0)).unlink(missing_ok=True)

    def delete_top(self) -> None:
        """Delete the newest edit."""
        self._get_path(self._numbers.pop()).unlink(missing_ok=True)

    def delete_all(self) -> None:
        """Delete every edit."""
        while self._numbers:
            self.delete_top()

    def _get_path(self, number: int) -> Path:
        return self._directory / f"{number}.json"
