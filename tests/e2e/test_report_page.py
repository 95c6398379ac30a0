"""An occupancy report in a real browser."""

from playwright.sync_api import expect

from jaxcount.cli import main
from tests.support.counting import read_pixels
from tests.support.helpers import run_python
from tests.support.reports import ZONES_CSV, to_timestamp, write_photo, write_site

MARKUP_NAME = "<img src=x onerror=alert(1)>"
PHONE_SIZE = {"width": 360, "height": 740}
OVERLAPPING_LABELS_SCRIPT = """labels => labels
    .map(label => label.getBoundingClientRect())
    .filter(box => box.width)
    .filter((box, index, boxes) => index && box.left < boxes[index - 1].right)"""


def test_report_is_readable_on_a_desktop_and_a_phone(page, dataset_directory, tiny_model_directory, tmp_path):
    frame = read_pixels(dataset_directory / "new/lobby/frames/frame0.jpg")
    for time in ("04_2200", "04_2300", "05_0000", "05_2100", "05_2200", "05_2300", "06_0000"):
        write_photo(tmp_path / MARKUP_NAME / f"202701{time}00.jpg", 0 * frame if time == "05_2200" else frame)
    (tmp_path / "zones.csv").write_text(ZONES_CSV.replace("Door", MARKUP_NAME))
    path = tmp_path / "report.html"
    options = [f"--model={tiny_model_directory}", f"--zones={tmp_path / 'zones.csv'}", "--limit=1", f"--out={path}"]
    assert main(["report", str(tmp_path / MARKUP_NAME), *options]) == 0

    page.goto(path.as_uri())

    expect(page.locator("h1")).to_have_text(f"Occupancy report: {MARKUP_NAME}")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [128]
    chart = page.locator(".chart").first
    assert chart.locator("path.mean").get_attribute("d").count("M") == 3
    assert max(band.bounding_box()["width"] for band in chart.locator("rect.gap").all()) > 500
    expect(chart.locator("rect.flagged").first).to_be_visible()

    page.set_viewport_size(PHONE_SIZE)
    page.locator(".zone summary").first.click()

    expect(page.locator(".zone .grid")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_SIZE["width"]
    assert chart.locator("text.x").evaluate_all(OVERLAPPING_LABELS_SCRIPT) == []


def test_history_report_imports_neither_jax_nor_an_extra(tmp_path):
    config = write_site(tmp_path, [(to_timestamp("2026-06-01T09:00Z"), "Lobby", "", "live", 1, None)])
    code = "import sys; from jaxcount.cli import main; assert main(sys.argv[1:]) == 0; print(*sys.modules)"

    result = run_python("-c", code, "report", "--config", config, "--out", tmp_path / "report.html")

    assert not {"jax", "flask", "av", "requests", "paho"} & set(result.stdout.split())
