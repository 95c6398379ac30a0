"""`label` as a process, with a real RTSP server and a real browser."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.streams import PASSWORD, RtspPublisher, wait_until, write_clip
from jaxcount import Counter, InputError, web
from jaxcount.data.sources import find_cameras
from jaxcount.data.video import open_video
from jaxcount.labelling import video_sampling
from jaxcount.labelling.plan import LabellingPlan, save_plan
from jaxcount.labelling.server import create_labelling_app
from jaxcount.labelling.session import LabellingSession
from jaxcount.urls import parse_source
from tests.support.helpers import make_random_image, start_command

HEIGHT = 96
WIDTH = 128


def get_page_position(page, point, zoom=1):
    """Convert a point in the frame's pixels to the page's, for a frame that is centred in the canvas."""
    box = page.locator("canvas").bounding_box()
    scale = 0.96 * min(box["width"] / WIDTH, box["height"] / HEIGHT) * zoom
    x = box["x"] + box["width"] / 2 + (point[0] - WIDTH / 2) * scale
    y = box["y"] + box["height"] / 2 + (point[1] - HEIGHT / 2) * scale
    return x, y


def click_points(page, *points, zoom=1):
    for point in points:
        page.mouse.click(*get_page_position(page, point, zoom))


def drag_point(page, start, end):
    page.mouse.move(*get_page_position(page, start))
    page.mouse.down()
    page.mouse.move(*get_page_position(page, end), steps=2)
    page.mouse.up()


def send_touches(page, *positions_by_step):
    """Press fingers at the first step's page positions, move them through the other steps, and lift them."""
    session = page.context.new_cdp_session(page)
    for step, positions in enumerate(positions_by_step):
        touches = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(positions)]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": touches}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def can_open_stream(url):
    try:
        with open_video(url):
            return True
    except InputError:
        return False


def expect_zoom(page, zoom):
    expect(page.locator("canvas")).to_have_attribute("data-zoom", f"{zoom:.2f}")


def draw_zone(page, name, area=""):
    page.get_by_role("button", name="Zones").click()
    page.fill("#zone-name", name)
    page.fill("#zone-area", area)
    click_points(page, (10, 10), (60, 10), (60, 80))


def load_saved_camera(page, directory):
    expect(page.locator("#status")).to_have_text("Saved")
    return find_cameras([directory], None)[0]


def wait_for_suggestions(page, frame_index=0):
    expect(page.locator("nav span").nth(frame_index)).to_contain_text("suggested")


@pytest.fixture(scope="module")
def shared_page(browser):
    return browser.new_page(has_touch=True)


@pytest.fixture
def page(shared_page):
    """The module's one tab. An error in its scripts, or a request to another host, fails the test."""
    failures = []

    def record_error(error):
        failures.append(error)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:")):
            failures.append(request.url)

    shared_page.set_viewport_size({"width": 1100, "height": 700})
    shared_page.on("pageerror", record_error)
    shared_page.on("request", check_request)
    yield shared_page
    shared_page.unroute_all(behavior="ignoreErrors")
    shared_page.remove_listener("pageerror", record_error)
    shared_page.remove_listener("request", check_request)
    assert failures == []


@pytest.fixture(scope="module")
def predictor(tiny_model_directory):
    return Counter.load(tiny_model_directory).predictor


@pytest.fixture
def directory(dataset_directory, tmp_path):
    """An unlabelled camera directory."""
    (tmp_path / "door/frames").mkdir(parents=True)
    for index in range(3):
        shutil.copy(dataset_directory / f"new/lobby/frames/frame{index}.jpg", tmp_path / "door/frames")
    save_plan(tmp_path / "door", LabellingPlan(["frame0.jpg", "frame1.jpg"]))
    return tmp_path / "door"


@pytest.fixture
def open_page(page, directory, predictor):
    """The labelling page of `directory`, served from this process."""
    session = LabellingSession(predictor, directory)
    with web.serve_app(create_labelling_app(session, ""), "127.0.0.1", 0) as url:
        page.goto(url)
        wait_for_suggestions(page)
        yield page


def test_stream_is_labelled_and_calibrated(tiny_model_directory, dataset_directory, rtsp_url, page, tmp_path):
    (lobby,) = find_cameras([dataset_directory / "new/lobby"], None)
    publisher = RtspPublisher(f"{rtsp_url}/door")
    publisher.play(write_clip(tmp_path / "clip.mp4", (np.asarray(frame.load_image()) for frame in lobby.frames)))
    directory = tmp_path / "<i>door"
    source = publisher.url.replace(PASSWORD, "${CAMERA_PASSWORD}")
    arguments = ["label", source, "--out", directory, "--model", tiny_model_directory, "--seconds", 1]

    with start_command(*arguments, errors=tmp_path / "stderr", CAMERA_PASSWORD=PASSWORD) as process:
        url = process.stdout.readline()
        publisher.stop()
        page.goto(url)
        expect(page.locator("h1")).to_have_text("<i>door")
        expect(page.locator("nav button")).to_have_count(5)
        wait_for_suggestions(page)
        assert not (directory / "points.csv").exists()
        for frame_index in range(5):
            wait_for_suggestions(page, frame_index)
            page.keyboard.press("Enter")
        page.keyboard.press("3")
        page.fill("#zone-name", "=1+<b>")
        page.fill("#zone-area", "12,5")
        click_points(page, (5, 15), (60, 15), (60, 90))
        page.click("#finish")
        camera = load_saved_camera(page, directory)
        page.click("#calibrate")
        expect(page.locator("#result")).to_contain_text(" before, ")

    assert len(camera.labelled_frames) == 5
    assert len(camera.frames) > 10
    estimate = Counter.load(tiny_model_directory, directory / "camera.calibration").count(camera.frames[0].path)
    zone = estimate.zones["=1+<b>"]
    assert zone.density == pytest.approx(zone.count / 12.5)
    assert PASSWORD not in (tmp_path / "stderr").read_text()


def test_wrong_password_is_reported_and_not_shown(tiny_model_directory, rtsp_url, tmp_path, run_cli):
    source = rtsp_url.replace(PASSWORD, "wrong@pw") + "/door"
    result = run_cli("label", source, "--out", tmp_path / "door", "--model", tiny_model_directory)
    assert result.exit_code == 2
    assert "127.0.0.1" in result.stderr
    assert "wrong@pw" not in result.stdout + result.stderr


def test_heads_are_added_removed_and_restored(open_page, directory):
    page = open_page
    page.keyboard.press("Delete")
    click_points(page, (10.5, 20.5), (100.5, 50.5), (30.5, 30.5), (100.5, 50.5))
    (frame,) = load_saved_camera(page, directory).labelled_frames
    np.testing.assert_allclose(frame.points, [(10, 20), (30, 30)], atol=0.3)

    page.keyboard.press("z")
    page.keyboard.press("+")
    click_points(page, (70.5, 40.5), zoom=1.25)
    (frame,) = load_saved_camera(page, directory).labelled_frames
    np.testing.assert_allclose(frame.points, [(10, 20), (100, 50), (30, 30), (70, 40)], atol=0.3)

    page.reload()
    expect(page.locator("nav span").first).to_have_text("4 heads")


def test_roi_and_heights_are_saved_in_camera_pixels(open_page, directory):
    page = open_page
    page.keyboard.press("ArrowRight")
    wait_for_suggestions(page, 1)
    page.keyboard.press("+")
    page.keyboard.press("0")
    page.keyboard.press("2")
    click_points(page, (-1, 10), (129, 10), (129, 97), (-1, 97))
    page.keyboard.press("Enter")
    page.keyboard.press("4")
    click_points(page, (20, 20), (20, 34), (90, 50), (90, 78))

    camera = load_saved_camera(page, directory)

    assert camera.roi(camera.size).sum() == (HEIGHT - 10) * WIDTH
    assert camera.perspective(camera.size)[[20, 50], 0] == pytest.approx([8, 16], abs=0.3)


def test_rejected_edit_is_rolled_back(open_page, directory):
    page = open_page
    page.request.post(f"{page.url}api/open")

    page.keyboard.press("Delete")

    expect(page.locator("#status")).to_contain_text("out of date")
    wait_for_suggestions(page)
    assert not (directory / "points.csv").exists()


def test_deleted_heads_are_restored_after_reload(open_page, directory):
    page = open_page
    summary = page.locator("nav span").first
    page.keyboard.press("Delete")
    click_points(page, (10, 20), (90, 50))
    page.keyboard.press("Delete")
    load_saved_camera(page, directory)

    page.reload()
    expect(summary).to_have_text("0 heads")
    page.click("#undo")
    expect(summary).to_have_text("2 heads")

    page.click("#unlabel")
    assert not load_saved_camera(page, directory).labelled_frames


def test_edits_are_retried_until_server_answers(open_page, directory):
    page = open_page
    page.route("**/api/heads?*", lambda route: route.abort())
    page.keyboard.press("Delete")
    click_points(page, (10.5, 20.5))
    expect(page.locator("#status")).to_contain_text("Not saved yet")

    page.unroute("**/api/heads?*")

    (frame,) = load_saved_camera(page, directory).labelled_frames
    np.testing.assert_allclose(frame.points, [(10, 20)], atol=0.3)


def test_invalid_zone_is_rejected_and_its_polygon_is_kept(open_page, directory):
    page = open_page
    status = page.locator("#status")
    draw_zone(page, "Door", "1,200")
    load_saved_camera(page, directory)
    page.click("#finish")
    expect(status).to_contain_text("ambiguous")
    page.fill("#zone-area", "1200")
    page.keyboard.press("Enter")
    draw_zone(page, "door")
    page.click("#finish")
    expect(status).to_contain_text("already named 'Door'")

    page.reload()
    wait_for_suggestions(page)
    page.keyboard.press("3")
    expect(page.locator("#zone-name")).to_have_value("door")
    page.fill("#zone-name", "hall")
    page.keyboard.press("Enter")

    camera = load_saved_camera(page, directory)
    assert [(zone.name, zone.area) for zone in camera.zones(camera.size)] == [("Door", 1200), ("hall", None)]


def test_zone_is_edited_in_place(open_page, directory):
    page = open_page
    draw_zone(page, "door", "5")
    page.click("#finish")

    drag_point(page, (60, 80), (70, 85))
    drag_point(page, (35, 10), (35, 4))
    drag_point(page, (40, 47.5), (10, 70))
    click_points(page, (60, 10))
    page.keyboard.press("Delete")
    page.get_by_label("Zone name").fill("gate")
    page.get_by_label("Zone area").fill("7,5")
    page.keyboard.press("Enter")

    camera = load_saved_camera(page, directory)
    (zone,) = camera.zones(camera.size)
    assert zone.name == "gate"
    assert zone.area == 7.5
    np.testing.assert_allclose(zone.get_pixel_vertices(camera.size), [(10, 70), (10, 10), (35, 4), (70, 85)], atol=0.5)


def test_height_is_edited_in_place(open_page, directory):
    page = open_page
    page.keyboard.press("4")
    click_points(page, (20, 20), (20, 34), (90, 50), (90, 60))
    drag_point(page, (90, 60), (90, 78))
    camera = load_saved_camera(page, directory)
    assert camera.perspective(camera.size)[[20, 50], 0] == pytest.approx([8, 16], abs=0.3)


def test_click_before_suggestions_is_merged_with_them(open_page, directory):
    page = open_page
    routes = []
    page.route("**/api/suggestions?*", lambda route: routes.append(route))
    page.keyboard.press("ArrowRight")
    expect(page.locator("#loading")).to_have_text("Loading suggestions…")

    click_points(page, (10.5, 20.5), (60.5, 40.5))
    assert not load_saved_camera(page, directory).labelled_frames
    routes[0].fulfill(json=[[62, 41, 6], [100, 80, 6]])
    expect(page.locator("nav span").nth(1)).to_have_text("3 suggested")
    page.keyboard.press("Enter")

    (frame,) = load_saved_camera(page, directory).labelled_frames
    np.testing.assert_allclose(frame.points, [(100, 80), (10, 20), (60, 40)], atol=0.3)


def test_rings_fit_heads_and_preview_clicks(open_page, directory):
    page = open_page
    page.route("**/api/suggestions?*", lambda route: route.fulfill(json=[[20, 20, 3], [90, 60, 12]]))
    page.keyboard.press("ArrowRight")
    wait_for_suggestions(page, 1)

    for point, expected_action in [((21, 20.5), "remove"), ((95, 60.5), "remove"), ((23, 20.5), "add")]:
        page.mouse.move(*get_page_position(page, point))
        expect(page.locator("canvas")).to_have_attribute("data-action", expected_action)
    click_points(page, (23.5, 20.5))
    drag_point(page, (93, 60), (103, 70))

    (frame,) = load_saved_camera(page, directory).labelled_frames
    np.testing.assert_allclose(frame.points, [(20, 20), (100, 70), (23, 20)], atol=0.3)


def test_enter_leads_to_calibrate_and_each_frame_starts_fitted(open_page, directory):
    page = open_page
    page.click("#zoom-in")
    expect_zoom(page, 1.25)
    page.keyboard.press("Enter")
    wait_for_suggestions(page, 1)
    expect_zoom(page, 1)

    page.keyboard.press("Enter")

    expect(page.locator("#calibrate")).to_be_focused()
    expect(page.locator("#next-step")).to_contain_text("Press Calibrate")


def test_calibration_closes_open_polygon_and_goes_out_of_date(open_page, directory):
    page = open_page
    result = page.locator("#result")
    page.keyboard.press("Enter")
    wait_for_suggestions(page, 1)
    page.keyboard.press("2")
    click_points(page, (5, 5), (120, 5), (120, 90))
    page.keyboard.press("1")

    page.locator("#calibrate").press("Enter")

    expect(result).to_contain_text("With one frame, the error after calibration cannot be measured")
    camera = load_saved_camera(page, directory)
    assert camera.roi
    assert len(camera.labelled_frames) == 1

    drag_point(page, (120, 90), (100, 90))
    expect(result).to_contain_text("out of date")
    load_saved_camera(page, directory)
    page.reload()
    expect(result).to_contain_text("out of date")
    page.click("#undo")
    expect(result).to_contain_text("Calibrated on one frame")


def test_worse_calibration_gives_advice(open_page):
    page = open_page
    state = page.request.post(f"{page.url}api/open").json()
    summary = {"frames": 5, "error_before": 2, "error_after": 3, "odd_frames": []}
    state["status"]["calibration"] = {"file": "camera.calibration", "summary": summary, "is_current": True}
    page.route("**/api/calibrate?*", lambda route: route.fulfill(json=state))

    page.click("#calibrate")

    expect(page.locator("#result")).to_contain_text("made the error worse. Check each frame")


def test_trackpad_zoom_is_proportional_and_bounded(open_page):
    page = open_page
    page.mouse.move(*get_page_position(page, (64, 48)))
    for _ in range(10):
        page.mouse.wheel(0, -4)
    expect_zoom(page, 1.25**0.4)

    script = """(canvas, deltaY) => {
        for (let i = 0; i < 50; i++) canvas.dispatchEvent(new WheelEvent("wheel", {deltaY, ctrlKey: true}));
    }"""
    page.locator("canvas").evaluate(script, -30)
    expect_zoom(page, 8)
    page.locator("canvas").evaluate(script, 30)
    expect_zoom(page, 1)


@pytest.mark.parametrize(("width", "height"), [(375, 667), (768, 1024)], ids=["phone", "tablet"])
def test_portrait_screen_is_labelled_by_touch(open_page, directory, width, height):
    page = open_page
    page.set_viewport_size({"width": width, "height": height})
    assert page.locator("canvas").bounding_box()["width"] == width
    assert page.evaluate("document.documentElement.scrollWidth") == width
    expect(page.locator("#next-step")).to_be_in_viewport()
    page.tap("#clear")
    x, y = get_page_position(page, (64, 48))

    send_touches(page, [(x - 30, y), (x + 30, y)], [(x - 45, y), (x + 45, y)], [(x - 60, y), (x + 60, y)])
    expect_zoom(page, 2)
    page.touchscreen.tap(*get_page_position(page, (70.5, 40.5), zoom=2))
    send_touches(page, *([get_page_position(page, (head_x, 40.5), zoom=2)] for head_x in (70.5, 75, 80.5)))

    (frame,) = load_saved_camera(page, directory).labelled_frames
    np.testing.assert_allclose(frame.points, [(80, 40)], atol=0.5)


@pytest.mark.parametrize("is_permanent", [False, True])
def test_stream_outage_keeps_sampled_frames(rtsp_url, tmp_path, caplog, monkeypatch, is_permanent):
    encoded_frames = []
    encode_jpeg = video_sampling.encode_jpeg

    def record_frame(image, quality):
        if not encoded_frames:
            publisher.stop()
        encoded_frames.append(image)
        return encode_jpeg(image, quality)

    monkeypatch.setattr(video_sampling, "encode_jpeg", record_frame)
    monkeypatch.setattr(video_sampling, "OUTAGE_TIMEOUT_SECONDS", 0 if is_permanent else 90)
    max_count = 1000 if is_permanent else 25
    clip = write_clip(tmp_path / "clip.mp4", (make_random_image((48, 64), seed) for seed in range(10)))
    publisher = RtspPublisher(f"{rtsp_url}/outage{is_permanent}")
    publisher.play(clip)
    wait_until(lambda: can_open_stream(publisher.url))

    with ThreadPoolExecutor() as executor:
        sampling = executor.submit(video_sampling.sample_video, parse_source(publisher.url), 1, max_count)
        wait_until(lambda: "reconnecting" in caplog.text)
        count_before_outage = len(encoded_frames)
        if not is_permanent:
            publisher.play(clip)
        frames = sampling.result()
        publisher.stop()

    assert len(frames) == (count_before_outage if is_permanent else max_count)
    assert PASSWORD not in caplog.text
