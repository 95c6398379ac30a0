"""A camera directory's annotation files, with backups, undo and redo."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxcount import geometry
from jaxcount.data import camera_directory
from jaxcount.data.filesystem import find_entry
from jaxcount.errors import InputError
from jaxcount.labelling.edit_history import HISTORY_DIRECTORY_NAME, Edit, EditStack, Heads
from jaxcount.labelling.plan import load_plan, save_plan
from jaxcount.storage import write_atomically


class AnnotationStore:
    """Applies edits to a camera directory. Each file is replaced atomically, after the edit's inverse is stored.

    Args:
        directory: A directory from `prepare_camera_directory`.

    Attributes:
        camera: The camera, as last read. Its frames' labels may be older than `heads_by_frame`.
        frames: The camera's frames, by name.
        heads_by_frame: The heads of each labelled frame.
        plan: The content of labelling.json.
        undo_stack: The inverse of each applied edit.
        redo_stack: The edits that were undone.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._backup_directory = directory / ".backups" / time.strftime("%Y-%m-%d-%H%M%S")
        self._modified_paths: set[Path] = set()
        self.reload_files()

    def reload_files(self) -> None:
        """Read the directory again."""
        self._read_camera()
        self.plan = load_plan(self._directory)
        self.undo_stack = EditStack(self._directory / HISTORY_DIRECTORY_NAME / "undo")
        self.redo_stack = EditStack(self._directory / HISTORY_DIRECTORY_NAME / "redo")

    def get_path(self, name: str) -> Path:
        """Return the path of a file of the directory, in whichever letter case it exists."""
        if Path(name).name != name:
            raise InputError(f"{self._directory}: {name!r} is not a file of this directory")
        return find_entry(self._directory, name) or self._directory / name

    def read_file(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        path = self.get_path(name)
        return path.read_bytes() if path.exists() else None

    def compute_digest(self, names: Sequence[str]) -> str:
        """Return a digest of the contents of the files `names`."""
        file_digests = [hashlib.sha256(self.read_file(name) or b"").digest() for name in names]
        return hashlib.sha256(b"".join(file_digests)).hexdigest()

    def update_plan(self, **changes: Any) -> None:
        """Save the plan with `changes` to its fields."""
        plan = replace(self.plan, **changes)
        if plan != self.plan:
            save_plan(self._directory, plan)
            self.plan = plan

    def back_up_file(self, path: Path) -> None:
        """Copy a file before its first change: it may have data that the page does not show, such as other columns."""
        if path not in self._modified_paths and path.exists():
            write_atomically(self._backup_directory / path.name, path.read_bytes())
        self._modified_paths.add(path)

    def commit_edit(self, edit: Edit) -> None:
        """Apply a new edit, so that it can be undone."""
        self._apply_edit(edit, self.undo_stack)
        self.redo_stack.delete_all()

    def undo_edit(self) -> Edit:
        """Revert the newest edit, and return the inverse that was applied."""
        return self._replay_edit(self.undo_stack, self.redo_stack, "undo")

    def redo_edit(self) -> Edit:
        """Apply the edit that was undone last, and return it."""
        return self._replay_edit(self.redo_stack, self.undo_stack, "redo")

    def _read_camera(self) -> None:
        (self.camera,) = camera_directory.read_cameras(self._directory)
        self.frames = {frame.path.name: frame for frame in self.camera.frames}
        self.heads_by_frame = {
            name: _encode_heads(frame.annotated_points)
            for name, frame in self.frames.items()
            if frame.annotated_points is not None
        }
        self._points_content = self.read_file("points.csv")

    def _replay_edit(self, source_stack: EditStack, inverse_stack: EditStack, action: str) -> Edit:
        if not source_stack:
            raise InputError(f"there is nothing to {action}")
        edit = source_stack.read_top()
        self._apply_edit(edit, inverse_stack)
        source_stack.delete_top()
        return edit

    def _apply_edit(self, edit: Edit, inverse_stack: EditStack) -> None:
        self._merge_external_points()
        inverse = self._invert_edit(edit)
        if inverse == edit:
            return
        inverse_stack.push_edit(inverse)
        try:
            self._write_edit(edit)
        except OSError:
            # After a partial write, the inverse is the only copy of the previous values.
            if self._invert_edit(edit) == inverse:
                inverse_stack.delete_top()
            raise

    def _merge_external_points(self) -> None:
        """Read points.csv again if another program changed it, as it is rewritten from `heads_by_frame`."""
        if self.read_file("points.csv") != self._points_content:
            self._read_camera()

    def _invert_edit(self, edit: Edit) -> Edit:
        fields = {
            "tool": edit.tool,
            "frame_name": edit.frame_name,
            "heads": {name: self.heads_by_frame.get(name) for name in edit.heads},
            "files": {name: self.read_file(name) for name in edit.files},
            "roi_vertices": None if edit.roi_vertices is None else self.plan.roi_vertices,
            "pending_heights": None if edit.pending_heights is None else self.plan.pending_heights,
            "drafts": {key: self.plan.drafts.get(key, []) for key in edit.drafts},
        }
        return msgspec.convert(fields, Edit)

    def _write_edit(self, edit: Edit) -> None:
        if edit.heads:
            merged_heads = self.heads_by_frame | edit.heads
            heads_by_frame = {name: heads for name in self.frames if (heads := merged_heads.get(name)) is not None}
            annotations = {name: _decode_heads(heads) for name, heads in heads_by_frame.items()}
            content = camera_directory.encode_points_csv(annotations).encode()
            self._replace_file("points.csv", content)
            self._points_content = content
            self.heads_by_frame = heads_by_frame
        for name, content in edit.files.items():
            self._replace_file(name, content)
        drafts = {**self.plan.drafts, **edit.drafts}
        self.update_plan(
            roi_vertices=self.plan.roi_vertices if edit.roi_vertices is None else edit.roi_vertices,
            pending_heights=self.plan.pending_heights if edit.pending_heights is None else edit.pending_heights,
            drafts={key: points for key, points in drafts.items() if points},
        )
        if edit.files:
            self._read_camera()

    def _replace_file(self, name: str, content: bytes | None) -> None:
        path = self.get_path(name)
        self.back_up_file(path)
        if content is None:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, content)


def _encode_heads(annotations: geometry.Annotations) -> Heads:
    """Convert an array to rows that omit an unknown size, as JSON has no NaN."""
    return [[value for value in row if not math.isnan(value)] for row in annotations.tolist()]


def _decode_heads(heads: Heads) -> geometry.Annotations:
    return np.reshape([[*head, np.nan][:3] for head in heads], (-1, 3))
