"""Class labels: reading their names, and selecting those that denote people."""

import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from jaxcount import limits
from jaxcount.errors import InputError, format_suggestion, wrap_read_errors

log = logging.getLogger(__name__)

_HEAD_WORDS = {"head", "face"}
_PERSON_WORDS = {
    *("person", "people", "pedestrian", "human", "body", "bodies", "man", "men", "woman", "women", "adult", "child"),
    *("children", "kid", "student", "customer", "passenger", "worker", "visitor", "rider", "cyclist", "player"),
}
# An export whose only label is one of these has no annotations of people.
_OBJECT_LABELS = {"car", "bus", "truck", "van", "vehicle", "bicycle", "bike", "motorbike", "motorcycle", "dog", "cat"}


def read_class_names(path: Path) -> list[str]:
    """Read a text file that has one class name per line."""
    with wrap_read_errors(path, "a list of class names"):
        return [line.strip() for line in limits.read_text(path, limits.MAX_CONFIG_BYTES).strip().splitlines()]


def split_words(name: str) -> set[str]:
    """Return the lower-case words of a snake_case, camelCase or spaced name, each also without a plural s."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return words | {word.removesuffix("s") for word in words}


def is_head_label(label: str) -> bool:
    """Return whether `label` names a head, such as "head" or "person_face"."""
    return bool(split_words(label) & _HEAD_WORDS)


def is_person_label(label: str) -> bool:
    """Return whether `label` names a whole person, such as "person" or "pedestrians"."""
    return bool(split_words(label) & _PERSON_WORDS) and not is_head_label(label)


def normalize_label(label: str) -> str:
    """Return `label` without surrounding whitespace or letter case."""
    return label.strip().casefold()


def select_labels(used_labels: Collection[str], requested_labels: Iterable[str], source: Path) -> set[str]:
    """Select the labels whose annotations are counted.

    Args:
        used_labels: The normalized labels that have annotations.
        requested_labels: The values of `--label`. By default, the only label is selected, or else `head`.
        source: The export, for messages.

    Returns:
        A subset of `used_labels`.
    """
    available = sorted(used_labels)
    selected = set(map(normalize_label, requested_labels))
    if unknown := sorted(selected - set(available)):
        suggestion = format_suggestion(unknown[0], available)
        raise InputError(f"{source}: no annotation has the label {unknown[0]!r}; {suggestion}")
    selected = selected or _select_default_labels(available, source)
    if excluded := [label for label in available if label not in selected]:
        log.warning("%s: annotations labelled %s are excluded; --label includes them", source, _quote_labels(excluded))
    return selected


def _select_default_labels(available: list[str], source: Path) -> set[str]:
    if len(available) <= 1 and _OBJECT_LABELS.isdisjoint(available):
        return set(available)
    if "head" in available and "" not in available:
        return {"head"}
    raise InputError(
        f"{source}: has the labels {_quote_labels(available)}; select those of people with `import --label`"
    )


def _quote_labels(labels: Iterable[str]) -> str:
    return ", ".join(map(repr, labels))
