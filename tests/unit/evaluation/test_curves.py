import matplotlib
import pytest

from jaxcount.evaluation.curves import plot_comparison_curves, plot_run_curves
from jaxcount.evaluation.html_page import PLOT_SETTINGS


def make_loss_records(*losses):
    return [{"step": step, "stage": "train", "loss": loss} for step, loss in enumerate(losses, start=1)]


@pytest.mark.parametrize("losses", [(900, 0.02), (25, 2), (3.1, 2.9), (4, -2), (1,)])
def test_loss_axis_has_plain_numbers(losses):
    with matplotlib.rc_context(PLOT_SETTINGS):
        figure = plot_run_curves(make_loss_records(*losses), None)
        figure.draw_without_rendering()
        labels = [label.get_text() for label in figure.axes[0].get_yticklabels(which="both")]

    numbers = [float(label.replace("\N{MINUS SIGN}", "-")) for label in labels if label]
    assert len(numbers) >= 2


def test_a_run_without_validation_has_no_validation_panel():
    figure = plot_run_curves(make_loss_records(2, 1), None)
    assert [axes.get_ylabel() for axes in figure.axes] == ["training loss"]


def test_a_run_has_one_colour_in_both_panels_of_a_comparison():
    validated_records = [*make_loss_records(2, 1), {"step": 2, "validation_mae": 3, "constant_mae": 4}]

    figure = plot_comparison_curves({"_first": make_loss_records(5, 4), "second": validated_records})

    loss_axes, validation_axes = figure.axes
    assert [text.get_text() for text in figure.legends[0].texts] == ["_first", "second"]
    assert list(validation_axes.lines[1].get_ydata()) == [3]
    assert validation_axes.lines[1].get_color() == loss_axes.lines[1].get_color()
