"""Formats an evaluation's scores as tables."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from jaxcount.calibration.intervals import COVERAGE
from jaxcount.evaluation.localization import GAME_LEVELS
from jaxcount.metrics import METRICS
from jaxcount.text_tables import TextTable, format_table

# Each metric's title and format specification.
_COLUMNS = {
    "mae": ("MAE", ".2f"),
    "rmse": ("RMSE", ".2f"),
    "mde": ("MDE", ".1%"),
    **{f"game{level}": (f"GAME({level})", ".2f") for level in GAME_LEVELS},
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "f1": ("F1", ".3f"),
}


def build_score_table(summary: Mapping[str, Any], metrics: Sequence[str] = METRICS) -> TextTable:
    """Tabulate scores.

    Args:
        summary: The result of `Evaluation.summarize_scores`.
        metrics: The keys of the columns. A score that is absent or undefined is shown as "-".

    Returns:
        A header, then one row per method for each camera and, with several cameras, for `mean` and `pooled`.
    """
    table = [["camera", "frames", "method", *(_COLUMNS[metric][0] for metric in metrics)]]
    sections = list(summary["cameras"].items())
    if len(sections) > 1:
        sections += [("mean", summary["mean"]), ("pooled", summary["pooled"])]
    for name, section in sections:
        leading_cells = [name, _format_frame_count(section)]
        methods = [method for method in summary["mean"] if method in section]
        for method in methods:
            score_cells = [_format_score(section[method].get(metric), metric) for metric in metrics]
            table.append([*leading_cells, method, *score_cells])
            leading_cells = ["", ""]
    return table


def format_scores(summary: Mapping[str, Any]) -> str:
    """Return the text that `jaxcount evaluate` prints for the result of `Evaluation.summarize_scores`."""
    metrics = [metric for metric in _COLUMNS if any(metric in scores for scores in summary["mean"].values())]
    text = format_table(build_score_table(summary, metrics), 3)
    if "coverage" not in summary:
        return text
    mean_coverage = fmean(summary["coverage"].values())
    return f"{text}\nThe {COVERAGE:.0%} intervals contained {mean_coverage:.0%} of the true counts."


def _format_score(score: float | None, metric: str) -> str:
    _, format_spec = _COLUMNS[metric]
    return "-" if score is None else format(score, format_spec)


def _format_frame_count(section: Mapping[str, Any]) -> str:
    if section.get("empty_frames"):
        return f"{section['frames']} ({section['empty_frames']} empty)"
    return str(section.get("frames", ""))
