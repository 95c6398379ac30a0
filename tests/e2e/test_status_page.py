"""The status page in a real browser, on a real service whose cameras report given statuses."""

import csv
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect

from benchmarks.streams import find_free_port
from jaxcount import web
from jaxcount.inference.zone_statistics import ZoneCount
from jaxcount.monitoring.config import load_site_config
from jaxcount.monitoring.events import AlertLabels, create_event
from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_queries import Reading
from jaxcount.monitoring.server import create_status_app
from jaxcount.monitoring.service import MonitoringService
from tests.support.alerts import make_status
from tests.support.helpers import wait_until

TOKEN = "0123456789abcdef"
DAY = 86400
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
# A whole hour, five days ago.
PAST_TIME = (time.time() - 5 * DAY) // 3600 * 3600
PAST_EVENT_COUNT = 60


def write_past_history(path):
    """Store two hours of counts, with an empty hour between them, and alerts in the first."""
    labels = AlertLabels("density", "door", "stairs", 2.5)
    with closing(History(path)) as history:
        for seconds, count in [(0, 40), (60, 80), (7200, 10)]:
            frame = Reading(PAST_TIME + seconds, "door", "", "live", count, None)
            history.add_readings([frame, frame._replace(zone="stairs", count=count / 2, density=count / 20)])
        for index in range(PAST_EVENT_COUNT):
            is_active = index % 2 == 0
            event = create_event(labels, is_active=is_active, timestamp=PAST_TIME + index, state="live", text="<b>past")
            history.add_event(event, is_active, [])


@pytest.fixture(scope="module")
def site(tiny_model_directory, tmp_path_factory):
    """`door` is crowded, and `hall` went dark two minutes ago."""
    directory = tmp_path_factory.mktemp("status")
    source = f"http://127.0.0.1:{find_free_port()}"
    (directory / "site.toml").write_text(f"""
        model = "{tiny_model_directory}"
        report_after = 0
        alerts = [{{zone = "stairs", density = 2.5, hold = 0}}]
        [[cameras]]
        name = "door"
        source = "{source}"
        zones = [{{name = "stairs", polygon = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], area = 10}}]
        [[cameras]]
        name = "hall"
        source = "{source}"
    """)
    write_past_history(directory / "history.sqlite")
    service = MonitoringService(load_site_config(directory / "site.toml"))
    now = time.time()
    crowded_status = make_status(30, now, zones={"stairs": ZoneCount(27, 2.7, 3.0, (0, 0))})
    service.cameras["door"].get_status = lambda: crowded_status
    service.cameras["door"].last_count_time = now
    service.cameras["hall"].get_status = lambda: make_status(None, now)
    service.cameras["hall"].last_count_time = now - 120
    stop_event = threading.Event()
    thread = threading.Thread(target=service.run, args=(stop_event,))
    with service.start(), web.serve_app(create_status_app(service, TOKEN), "127.0.0.1", 0) as url:
        thread.start()
        try:
            wait_until(lambda: len(service.alerts.get_active_alerts()) == 2)
            yield SimpleNamespace(url=url)
        finally:
            stop_event.set()
            thread.join()


@pytest.fixture
def open_page(browser, site):
    """Opens the page. An error in its scripts, or a request to another host, fails the test."""
    failures = []
    contexts = []

    def check_request(request):
        if not request.url.startswith((site.url, "data:")):
            failures.append(request.url)

    def open_url(suffix=f"?token={TOKEN}", **options):
        contexts.append(browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB", **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: failures.append(error))
        page.on("request", check_request)
        page.goto(site.url + suffix)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert failures == []


def get_json(site, route, **query):
    return requests.get(site.url + route, query, headers={"Authorization": f"Bearer {TOKEN}"}).json()


def download_rows(page, link_name):
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name).click()
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def test_sign_in_lasts_until_sign_out(open_page):
    page = open_page("#camera=door&period=7d", **PHONE)
    page.get_by_label("Access token").fill("wrong")
    page.get_by_role("button", name="Sign in").tap()
    expect(page.get_by_role("alert")).to_have_text("That token is incorrect.")
    page.get_by_label("Access token").fill(f"{TOKEN} ")
    page.keyboard.press("Enter")
    expect(page.locator("#chart-summary")).to_contain_text("The highest is 80 people")

    (cookie,) = page.context.cookies()
    assert cookie["expires"] > time.time() + 300 * DAY
    assert TOKEN not in cookie["value"]
    page.get_by_role("button", name="Sign out").tap()
    expect(page.get_by_label("Access token")).to_be_visible()


def test_cards_name_causes_until_credentials_expire(open_page):
    page = open_page()
    door = page.locator("article").first
    hall = page.locator("article").last
    expect(door.locator(".causes")).to_have_text("Crowd in stairs: 2.70 people per m², over the limit of 2.5")
    expect(door.locator(".age")).to_contain_text("Counted")
    expect(hall.locator(".causes")).to_have_text("Camera fault: dark")
    expect(hall.locator(".age")).to_contain_text("minutes ago")
    expect(page).to_have_title("2 alerts - jaxcount watch")

    page.context.clear_cookies()
    expect(page.get_by_label("Access token")).to_be_visible()


def test_phone_charts_zone_and_shows_dead_server_when_scrolled(open_page):
    page = open_page(**PHONE)
    page.locator("article").first.get_by_role("button", name="History").tap()
    page.get_by_role("combobox", name="Period").select_option("7d")
    page.get_by_role("combobox", name="Zone").select_option("stairs")
    page.get_by_role("combobox", name="Measure").select_option("density")
    expect(page.locator("#chart-summary")).to_contain_text("The highest is 4.00 people per m²")
    expect(page.locator("#chart-key .limit")).to_be_visible()
    page.locator(".u-over").tap()
    expect(page.locator(".u-legend .u-value").first).to_contain_text(":")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]

    page.context.set_offline(True)
    expect(page).to_have_title("Not responding - jaxcount watch")
    expect(page.locator("h1")).not_to_be_in_viewport()
    expect(page.locator("#problems")).to_be_in_viewport()
    page.context.set_offline(False)
    expect(page.locator("#problems")).to_be_hidden()


def test_all_alerts_are_listed_and_period_is_downloaded(open_page):
    page = open_page(f"?token={TOKEN}#camera=door&period=30d")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#events li")).to_have_count(PAST_EVENT_COUNT + 1)
    expect(page.locator("#events li").last).to_contain_text("<b>past")
    assert len(download_rows(page, "Alerts")) == PAST_EVENT_COUNT + 1
    first_row = download_rows(page, "Mean and peak")[0]
    assert first_row["time"].endswith("+09:00")
    assert first_row["mean"] == "60.0"

    page.locator(".u-over").drag_to(page.locator(".u-over"), source_position={"x": 20, "y": 50})
    expect(page.get_by_role("combobox", name="Period")).to_have_value("custom")
    expect(page.locator("#chart-summary")).to_contain_text("No counts in this period")
    assert download_rows(page, "Every count") == []

    page.get_by_label("From", exact=True).fill("2999-01-01T00:00")
    expect(page.locator("#history-error")).to_contain_text("is later than until")


def test_chart_has_gap_and_alert_spans(site):
    chart = get_json(site, "api/chart", camera="DOOR", since="30d", timezone="UTC")
    index = chart["times"].index(PAST_TIME)
    assert chart["series"][0]["mean"][index : index + 3] == [60, None, 10]
    assert len(chart["alerts"]) == PAST_EVENT_COUNT // 2 + 1
    assert chart["alerts"][0]["start"] == PAST_TIME
    assert chart["alerts"][0]["end"] == PAST_TIME + 1
    assert chart["alerts"][-1]["end"] == chart["end"]


def test_chart_accepts_partly_typed_year(site):
    chart = get_json(site, "api/chart", since="0002-01-01T00:00", until="9999-01-01T00:00")
    assert len(chart["times"]) < 1000


def test_events_route_defaults_to_latest_50(site):
    events = get_json(site, "api/events")
    assert len(events) == 50
    assert events[0]["time"] > events[-1]["time"]
