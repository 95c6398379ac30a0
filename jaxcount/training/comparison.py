"""Compares finished runs: tables of their scores and of the settings that differ, and a page with their curves."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxcount.config.conversion import find_differences
from jaxcount.config.schema import Config
from jaxcount.evaluation.methods import RAW
from jaxcount.text_tables import TextTable
from jaxcount.training.metrics_writer import MetricsEntry
from jaxcount.training.run_directory import RunDirectory

log = logging.getLogger(__name__)

_IGNORED_KEYS = ("output", "rows", "inherited")
_MAX_SETTING_LENGTH = 24


class RunRecord(NamedTuple):
    """A finished run. `scores` is the contents of `scores.json`, or None if it had no cameras to score."""

    name: str
    config: Config
    scores: dict[str, Any] | None
    metrics: list[MetricsEntry]


def read_run_records(runs: Sequence[tuple[RunDirectory, Config]]) -> list[RunRecord]:
    """Read the runs' results, and warn of each camera that they score on different numbers of frames.

    Args:
        runs: The result of `run_experiments`.

    Returns:
        One record per run, named after its directory or, if another has that name, after its path.
    """
    names = [run_directory.path.resolve().name for run_directory, _ in runs]
    name_counts = Counter(names)
    records = []
    for name, (run_directory, config) in zip(names, runs, strict=True):
        unique_name = name if name_counts[name] == 1 else str(run_directory.path)
        records.append(RunRecord(unique_name, config, run_directory.read_scores(), run_directory.read_metrics()))
    for camera_name in _list_camera_names(records):
        frame_counts = {_get_section(record, camera_name).get("frames") for record in records if record.scores}
        if len(frame_counts) > 1:
            log.warning(
                "%s: the runs are not scored on the same frames, so their scores are not comparable", camera_name
            )
    return records


def build_comparison_table(records: Sequence[RunRecord], metric: str) -> TextTable:
    """Tabulate the scores.

    Args:
        records: The runs.
        metric: "mae", "rmse" or "mde".

    Returns:
        A row for each entry of each config's `rows`, or else for the run's raw count; and a column for each camera
        and for each run's mean.
    """
    camera_names = _list_camera_names(records)
    format_spec = ".1%" if metric == "mde" else ".2f"
    label_counts = Counter(label for record in records for label in record.config.rows)
    table = [[metric.upper(), *camera_names, "mean"]]
    for record in records:
        sections = [_get_section(record, name) for name in camera_names]
        sections.append(record.scores["mean"] if record.scores else {})
        for label, method in (record.config.rows or {record.name: RAW}).items():
            scores = [section.get(method, {}).get(metric) for section in sections]
            cells = ["-" if score is None else format(score, format_spec) for score in scores]
            table.append([f"{label} ({record.name})" if label_counts[label] > 1 else label, *cells])
    return table


def build_settings_table(records: Sequence[RunRecord]) -> TextTable:
    """Tabulate the lowest validation MAE and each config key at which the runs differ, with a column per run."""
    first_config = records[0].config
    values_by_key: dict[str, list[Any]] = {}
    for index, record in enumerate(records):
        for key, first_value, value in find_differences(first_config, record.config):
            values_by_key.setdefault(key, [first_value] * len(records))[index] = value
    table = [
        ["run", *(record.name for record in records)],
        ["lowest validation MAE", *map(_format_lowest_validation_mae, records)],
    ]
    for key, values in values_by_key.items():
        if key not in _IGNORED_KEYS:
            table.append([key, *map(_format_setting, values)])
    return table


def render_comparison(records: Sequence[RunRecord], metric: str) -> str:
    """Return a self-contained HTML page with both tables, and the runs' loss and validation curves."""
    import matplotlib

    from jaxcount.evaluation.curves import plot_comparison_curves
    from jaxcount.evaluation.html_page import PLOT_SETTINGS, render_figure, render_page, render_table

    with matplotlib.rc_context(PLOT_SETTINGS):
        figure = plot_comparison_curves({record.name: record.metrics for record in records})
        curves = render_figure(figure, "Training curves of each run, by step")
    sections = {
        "Scores": render_table(build_comparison_table(records, metric), 1),
        "Training curves": f"{curves}<p>Losses are comparable only between runs with the same loss and sampling.</p>",
        "Differences": render_table(build_settings_table(records), 1),
    }
    return render_page("jaxcount: comparison of runs", "", sections)


def _list_camera_names(records: Sequence[RunRecord]) -> list[str]:
    return list(dict.fromkeys(name for record in records if record.scores for name in record.scores["cameras"]))


def _get_section(record: RunRecord, camera_name: str) -> dict[str, Any]:
    return record.scores["cameras"].get(camera_name, {}) if record.scores else {}


def _format_lowest_validation_mae(record: RunRecord) -> str:
    errors = [entry["validation_mae"] for entry in record.metrics if "validation_mae" in entry]
    return f"{min(errors):.2f}" if errors else "-"


def _format_setting(value: Any) -> str:
    """Abbreviate a long value to its end, at which paths differ."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SETTING_LENGTH else f"...{text[-_MAX_SETTING_LENGTH:]}"
