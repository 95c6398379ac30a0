"""Recognition of a dataset's train, validation and test splits from the names of its directories and files."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

type Split = Literal["train", "val", "test"]

_SPLIT_NAME_PATTERN = re.compile(
    r"(?P<prefix>.+?[-_. ])??"
    r"(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id|idation)?|dev|eval|evaluation)|(?P<test>test(?:ing)?))"
    r"(?P<suffix>(?:[-_ ]?(?:\d{4}|data|dataset|set|split|frames?|images?|imgs?|dev|challenge))*)",
    re.IGNORECASE,
)
# These denote a split even without a sibling. A single directory named `test` may be a camera.
_UNAMBIGUOUS_SUFFIXES = ("_data", "_frame")


def parse_split_name(name: str) -> Split | None:
    """Return the split that `name` denotes without any prefix, such as "val" for `valid` or `val2017`, or None."""
    match = _SPLIT_NAME_PATTERN.fullmatch(name)
    return _get_split(match) if match and not match["prefix"] else None


def assign_splits(names: Iterable[str]) -> dict[str, Split]:
    """Find the names that denote splits, such as `train` beside `valid`, or `obj_train` beside `obj_test`.

    Args:
        names: The names of sibling directories, or the stems of sibling files.

    Returns:
        The split of each name that has a sibling with the same prefix and another split, or an unambiguous suffix.
    """
    matches_by_prefix = defaultdict(list)
    for name in names:
        if match := _SPLIT_NAME_PATTERN.fullmatch(name):
            matches_by_prefix[(match["prefix"] or "").casefold()].append(match)
    splits: dict[str, Split] = {}
    for prefix, matches in matches_by_prefix.items():
        has_several_splits = len({_get_split(match) for match in matches}) > 1
        for match in matches:
            if has_several_splits or (not prefix and match["suffix"].lower() in _UNAMBIGUOUS_SUFFIXES):
                splits[match.string] = _get_split(match)
    return splits


def resolve_split(requested: Split | None, available: Collection[Split]) -> Split | None:
    """Return `requested`, or "val" in place of "test" for a dataset that has a validation split and no test split."""
    if requested == "test" and "test" not in available and "val" in available:
        return "val"
    return requested


def _get_split(match: re.Match[str]) -> Split:
    if match["train"]:
        return "train"
    return "val" if match["val"] else "test"
