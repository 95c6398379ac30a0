"""Matching of the image names in label files to image files."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from jaxcount.errors import InputError


class ImageIndex:
    """Looks up image files by name, ignoring letter case, Unicode form, directories and a missing suffix."""

    def __init__(self, image_paths: Iterable[Path]) -> None:
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        self._labelled_directory_names: dict[Path, str] = {}
        for path in image_paths:
            for key in {normalize_name(path.name), normalize_name(path.stem)}:
                self._paths_by_name[key].append(path)

    def find_image(self, name: str, location: object) -> Path | None:
        """Find the image that a label refers to. Among equal file names, the closest directory match is chosen.

        Args:
            name: The name in the label file, which may be a POSIX or a Windows path.
            location: The label's file and line, as the prefix of an error message.

        Returns:
            The image's path, or None if there is no match.

        Raises:
            InputError: `name` matches several images, or names in different directories match the same image.
        """
        *directory_names, file_name = name.replace("\\", "/").split("/")
        matches = self._paths_by_name.get(normalize_name(file_name))
        if not matches:
            return None
        if len(matches) > 1:
            scores = [(_count_matching_parents(path, directory_names), path.name == file_name) for path in matches]
            best_score = max(scores)
            matches = [path for path, score in zip(matches, scores, strict=True) if score == best_score]
        if len(matches) > 1:
            first, second = matches[:2]
            candidates = f"{first.name} or {second.name}" if first.parent == second.parent else f"{first} or {second}"
            raise InputError(f"{location}: {name!r} could be {candidates}")
        path = matches[0]
        directory_name = normalize_name(directory_names[-1]) if directory_names else "."
        if directory_name != "." and self._labelled_directory_names.setdefault(path, directory_name) != directory_name:
            raise InputError(f"{location}: {file_name} is labelled in two directories, but only {path} was found")
        return path


def normalize_name(name: str) -> str:
    """Return a key that is equal for all spellings of `name`. Spreadsheets drop a number's leading zeros."""
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return unicodedata.normalize("NFKC", name).casefold()


def _count_matching_parents(path: Path, directory_names: list[str]) -> int:
    """Return the length of the common suffix of the directories of `path` and `directory_names`."""
    match_count = 0
    for actual, expected in zip(reversed(path.parent.parts), reversed(directory_names), strict=False):
        if normalize_name(actual) != normalize_name(expected):
            break
        match_count += 1
    return match_count
