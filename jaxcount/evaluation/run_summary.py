"""Describes a run's selected weights, and compares its scores with those of its starting model."""

from collections.abc import Mapping
from typing import Any

from jaxcount.evaluation.methods import CALIBRATED, RAW
from jaxcount.evaluation.tables import format_scores
from jaxcount.text_tables import TextTable, format_table

# The columns of `build_start_table` that hold text.
START_TABLE_TEXT_COLUMNS = 2


def format_run_scores(scores: Mapping[str, Any]) -> str:
    """Return the text that `jaxcount train` prints for the contents of `scores.json`."""
    paragraphs = [format_scores(scores)]
    if "start" in scores:
        paragraphs.append(format_table(build_start_table(scores), START_TABLE_TEXT_COLUMNS))
    if "validation" in scores:
        paragraphs.append(describe_selection(scores["validation"]))
    return "\n\n".join(paragraphs)


def build_start_table(scores: Mapping[str, Any]) -> TextTable:
    """Tabulate the starting model's errors beside the result's.

    Args:
        scores: The contents of `scores.json`, with the key "start".

    Returns:
        A header, then the raw and the calibrated errors of each camera and, if there are several, of their mean.
    """
    start_scores = scores["start"]
    sections = [(name, start_scores["cameras"][name], section) for name, section in scores["cameras"].items()]
    if len(sections) > 1:
        sections.append(("mean", start_scores["mean"], scores["mean"]))
    table = [["camera", "method", "starting MAE", "result MAE", "starting RMSE", "result RMSE"]]
    for name, start_section, section in sections:
        for method in (RAW, CALIBRATED):
            if method in section:
                pair = (start_section[method], section[method])
                cells = [f"{errors[metric]:.2f}" for metric in ("mae", "rmse") for errors in pair]
                table.append([name if method == RAW else "", method, *cells])
    return table


def describe_selection(validation: Mapping[str, Any]) -> str:
    """Return sentences that state which weights the model has, given the "validation" object of `scores.json`."""
    step = validation["step"]
    if step == 0:
        text = f"No step improved on the validation MAE of {validation['mae']:.2f}, so the starting weights are kept."
    else:
        text = f"The model has the weights of step {step}, whose validation MAE is {validation['mae']:.2f}"
        text += f" ({validation['start_mae']:.2f} at the start)." if "start_mae" in validation else "."
    if validation["is_scored_split"]:
        text += " The scores are of validation data; set data.new for an independent test."
    return text
