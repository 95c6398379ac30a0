"""Plots of the training loss and the validation MAE, for one run or for several."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The records of one metrics.jsonl.
type LogRecords = Sequence[Mapping[str, Any]]

_PANEL_WIDTH = 5
_PANEL_HEIGHT = 3.2
_LEGEND_ROW_HEIGHT = 0.22
_LEGEND_COLUMN_COUNT = 3
# The loss axis is logarithmic if the losses span more than this ratio.
_MIN_LOGARITHMIC_RATIO = 10
_MAX_MARKED_POINTS = 30
_COLOUR_COUNT = 10
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_run_curves(records: LogRecords, selected_step: int | None) -> Figure:
    """Plot one run's loss by stage and, if it was validated, its validation MAE.

    Args:
        records: The run's metrics.
        selected_step: The step of the exported weights, which is marked, or None.

    Returns:
        A figure with one or two panels.
    """
    figure = _create_figure(records, _PANEL_HEIGHT)
    loss_axes = figure.axes[0]
    stages = list(dict.fromkeys(record["stage"] for record in records if "loss" in record))
    for index, stage in enumerate(stages):
        _plot_metric(loss_axes, [record for record in records if record.get("stage") == stage], "loss", index)
    if len(stages) > 1:
        loss_axes.legend(loss_axes.lines, stages, fontsize="x-small")
    if len(figure.axes) > 1:
        validation_axes = figure.axes[1]
        labels = ["model", "constant baseline"]
        for index, key in enumerate(("validation_mae", "constant_mae")):
            _plot_metric(validation_axes, records, key, index)
        if selected_step is not None:
            validation_axes.axvline(selected_step, color="grey", linestyle=":")
            labels.append("exported weights")
        validation_axes.legend(validation_axes.lines, labels, fontsize="small")
        _include_zero(validation_axes)
    return figure


def plot_comparison_curves(records_by_run: Mapping[str, LogRecords]) -> Figure:
    """Plot the loss and, if any run was validated, the validation MAE, with one line per run.

    Args:
        records_by_run: Each run's metrics, by name.

    Returns:
        A figure with one or two panels, and a legend below them.
    """
    all_records = [record for records in records_by_run.values() for record in records]
    legend_height = _LEGEND_ROW_HEIGHT * (1 + len(records_by_run) / _LEGEND_COLUMN_COUNT)
    figure = _create_figure(all_records, _PANEL_HEIGHT + legend_height)
    for axes, key in zip(figure.axes, ("loss", "validation_mae"), strict=False):
        for index, records in enumerate(records_by_run.values()):
            _plot_metric(axes, records, key, index)
    if len(figure.axes) > 1:
        _include_zero(figure.axes[1])
    figure.legend(
        figure.axes[0].lines, records_by_run, loc="outside lower center", ncols=_LEGEND_COLUMN_COUNT, frameon=False
    )
    return figure


def _create_figure(records: LogRecords, height: float) -> Figure:
    """Create a loss panel, and a validation panel if `records` has a validation."""
    labels = ["training loss"]
    if any("validation_mae" in record for record in records):
        labels.append("validation MAE")
    figure = Figure((_PANEL_WIDTH * max(len(labels), 1.5), height), layout="constrained")
    for position, label in enumerate(labels, start=1):
        axes = figure.add_subplot(1, len(labels), position, xlabel="step", ylabel=label)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    losses = [record["loss"] for record in records if "loss" in record]
    if losses and 0 < _MIN_LOGARITHMIC_RATIO * min(losses) < max(losses):
        loss_axes = figure.axes[0]
        loss_axes.set_yscale("log")
        # The default formatters of a logarithmic axis write TeX.
        loss_axes.yaxis.set_major_formatter("{x:g}")
        loss_axes.yaxis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(2, 0.4)))
    return figure


def _plot_metric(axes: Axes, records: LogRecords, key: str, series_index: int) -> None:
    metric_records = [record for record in records if key in record]
    axes.plot(
        [record["step"] for record in metric_records],
        [record[key] for record in metric_records],
        color=f"C{series_index % _COLOUR_COUNT}",
        linestyle=_LINE_STYLES[series_index // _COLOUR_COUNT % len(_LINE_STYLES)],
        marker="o" if len(metric_records) <= _MAX_MARKED_POINTS else "",
        markersize=4,
    )


def _include_zero(axes: Axes) -> None:
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
