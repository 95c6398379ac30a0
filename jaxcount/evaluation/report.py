"""Renders a training run's report as one self-contained HTML file."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from jaxcount.calibration.samples import CalibrationFit
from jaxcount.evaluation.curves import LogRecords, plot_run_curves
from jaxcount.evaluation.html_page import PLOT_SETTINGS, render_figure, render_image, render_page, render_table
from jaxcount.evaluation.methods import CALIBRATED, CONSTANT, RAW
from jaxcount.evaluation.results import CameraResult, Evaluation
from jaxcount.evaluation.run_summary import START_TABLE_TEXT_COLUMNS, build_start_table, describe_selection
from jaxcount.evaluation.tables import build_score_table
from jaxcount.geometry import ceil_div
from jaxcount.inference.overlay import encode_overlay_jpeg
from jaxcount.inference.pipeline import count_image
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.metrics import METRICS

_MAX_PLOTTED_CAMERAS = 24
_MAX_AXIS_LABELS = 40
_SCATTER_COLUMN_COUNT = 4
_OVERLAY_MAX_SIDE = 480


def render_report(
    title: str,
    note: str,
    log_records: LogRecords,
    scores: Mapping[str, Any],
    evaluation: Evaluation,
    predictor: DensityPredictor,
) -> str:
    """Render scores, training curves, scatter plots, overlays and camera similarity.

    Args:
        title: The page's title, as plain text.
        note: Plain text to highlight below the title, or "".
        log_records: The records of the run's metrics.jsonl.
        scores: The contents of the run's scores.json.
        evaluation: The run's evaluation.
        predictor: The evaluated model, which counts the frames of the overlays.

    Returns:
        An HTML document with its images embedded.
    """
    cameras = evaluation.cameras[:_MAX_PLOTTED_CAMERAS]
    selected_step = scores.get("validation", {}).get("step")
    with matplotlib.rc_context(PLOT_SETTINGS):
        sections = {
            "Scores": _render_scores(scores),
            "Starting model and result": _render_start_scores(scores),
            "Training curves": render_figure(plot_run_curves(log_records, selected_step), "Training curves by step"),
            "Predicted against true counts": render_figure(
                _plot_counts(cameras), "Predicted against true counts, by camera"
            ),
            "Overlays": "".join(_render_overlays(camera, predictor) for camera in cameras),
        }
        if evaluation.fit is not None and len(evaluation.fit_camera_names) > 1:
            sections["Camera similarity"] = _render_similarity(evaluation.fit, evaluation.fit_camera_names)
    return render_page(title, note, sections)


def _render_scores(scores: Mapping[str, Any]) -> str:
    definitions = "<i>raw</i> is the uncalibrated count. MDE excludes empty frames."
    if CONSTANT in scores["mean"]:
        definitions += " <i>constant</i> is the mean count of the support set."
    metrics = METRICS
    if any("f1" in method_scores for method_scores in scores["mean"].values()):
        metrics = (*METRICS, "game2", "f1")
        definitions += " GAME(2) sums the count errors of 16 regions, and F1 scores the heads' locations."
    selection = describe_selection(scores["validation"]) if "validation" in scores else ""
    return f"{render_table(build_score_table(scores, metrics), 3)}<p>{definitions} {escape(selection)}</p>"


def _render_start_scores(scores: Mapping[str, Any]) -> str:
    return render_table(build_start_table(scores), START_TABLE_TEXT_COLUMNS) if "start" in scores else ""


def _plot_counts(cameras: Sequence[CameraResult]) -> Figure:
    column_count = min(len(cameras), _SCATTER_COLUMN_COUNT)
    row_count = ceil_div(len(cameras), column_count)
    panel_size = 2.7 if column_count > 2 else 4
    figure = Figure((panel_size * column_count, panel_size * row_count), layout="constrained")
    for position, camera in enumerate(cameras, start=1):
        axes = figure.add_subplot(
            row_count, column_count, position, title=camera.name, xlabel="true", ylabel="predicted"
        )
        for method in (RAW, CALIBRATED):
            if method in camera.predicted_counts:
                axes.scatter(camera.true_counts, camera.predicted_counts[method][0], s=10, alpha=0.7, label=method)
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    figure.axes[0].legend()
    return figure


def _render_overlays(camera: CameraResult, predictor: DensityPredictor) -> str:
    """Render the query frames with the smallest and the largest true count."""
    figures = []
    for index in dict.fromkeys([camera.true_counts.argmin(), camera.true_counts.argmax()]):
        frame = camera.query_frames[index]
        estimate = count_image(predictor, camera.context, frame.path)
        caption = f"{camera.name}: {frame.total:g} people"
        image = render_image(encode_overlay_jpeg(frame.path, estimate, (), _OVERLAY_MAX_SIDE), "jpeg", caption)
        figures.append(f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>")
    return "".join(figures)


def _render_similarity(fit: CalibrationFit, camera_names: Sequence[str]) -> str:
    figure = Figure((7.5, 6.2), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(fit.compute_similarity(), cmap="RdBu_r", vmin=-1, vmax=1), label="cosine")
    if len(camera_names) <= _MAX_AXIS_LABELS:
        axes.set_xticks(range(len(camera_names)), camera_names, rotation=90)
        axes.set_yticks(range(len(camera_names)), camera_names)
    outlier_names = ", ".join(camera_names[index] for index in fit.outliers) or "none"
    image = render_figure(figure, "Heat map of the similarity between cameras")
    return f"{image}<p>The scored cameras come first. Outliers: {escape(outlier_names)}.</p>"
