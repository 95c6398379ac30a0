import shutil
from html.parser import HTMLParser

import pytest

from jaxcount.config.schema import Config
from jaxcount.data.sources import find_cameras
from jaxcount.evaluation.few_shot import evaluate_cameras
from jaxcount.evaluation.report import render_report
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.serialization import load_model

MARKUP_NAME = "<b onclick=x>$\\bad{$"
# Three plots, and two overlays for each of two cameras.
IMAGE_COUNT = 3 + 2 * 2


@pytest.fixture(scope="module")
def report_html(tiny_model_directory, dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cameras")
    shutil.copytree(dataset_directory / "new/yard", directory / MARKUP_NAME)
    shutil.copytree(dataset_directory / "new/lobby", directory / "lobby")
    predictor = DensityPredictor(load_model(tiny_model_directory))
    evaluation = evaluate_cameras(predictor, find_cameras([directory], "test"), Config())
    log_records = [
        {"step": 1, "stage": MARKUP_NAME, "loss": 2.0},
        {"step": 2, "stage": MARKUP_NAME, "loss": 1.0},
        {"step": 2, "validation_mae": 3.0, "constant_mae": 4.0},
    ]
    return render_report(MARKUP_NAME, MARKUP_NAME, log_records, evaluation.summarize_scores(), evaluation, predictor)


def parse_start_tags(html):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    return tags


def test_names_are_escaped(report_html):
    assert "b" not in {tag for tag, _ in parse_start_tags(report_html)}


def test_report_is_self_contained(report_html):
    tags = parse_start_tags(report_html)

    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:11] for tag, attributes in tags if tag == "img"] == ["data:image/"] * IMAGE_COUNT


def test_browser_decodes_every_image(report_html, page, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(report_html, encoding="utf-8")

    page.goto(path.as_uri())

    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == IMAGE_COUNT
    assert min(widths) >= 128
