"""The labelling session, through the routes that the page calls."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jaxcount import Counter
from jaxcount.calibration.locking import lock_calibration_file
from jaxcount.data.sources import find_cameras
from jaxcount.labelling.server import create_labelling_app
from jaxcount.labelling.session import LabellingSession
from tests.support.helpers import ROOT, limit_file_size, write_camera


class PageClient:
    """Sends the requests of one browser tab."""

    def __init__(self, app):
        self.client = app.test_client()
        self.state = self.client.post("/api/open").json

    def save_field(self, field, value, frame="1.jpg"):
        query = {"editor": self.state["editor"], "frame": frame}
        return self.client.put(f"/api/{field}", query_string=query, data=json.dumps(value))

    def run_command(self, route):
        return self.client.post(f"/api/{route}", query_string={"editor": self.state["editor"]})


def make_zone(name, vertices=((0, 0), (32, 0), (32, 24)), area=None):
    return {"name": name, "vertices": [list(vertex) for vertex in vertices], "area": area}


def read_annotation_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix in (".csv", ".png")}


@pytest.fixture(scope="module")
def predictor(tiny_model_directory):
    return Counter.load(tiny_model_directory).predictor


@pytest.fixture
def directory(tmp_path):
    directory = write_camera(tmp_path / "door", {"1.jpg": [(1, 2)], "2.jpg": None, "3.jpg": None})
    shutil.copy(ROOT / "tests/stored/1/labelling.json", directory)
    return directory


@pytest.fixture
def app(predictor, directory):
    return create_labelling_app(LabellingSession(predictor, directory), "")


def test_released_plan_selects_frames(app):
    assert PageClient(app).state["frames"] == [{"name": "1.jpg", "heads": [[1, 2]]}, {"name": "2.jpg", "heads": None}]


def test_existing_labels_are_kept_and_backed_up(app, directory):
    original_text = "frame;x;y;note\n1.jpg;1;2;mine\ngone.jpg;3;4;\n"
    (directory / "points.csv").write_text(original_text)
    page = PageClient(app)

    page.save_field("heads", [[5, 6]], "2.jpg")
    page.save_field("heads", [[7, 8]], "2.jpg")

    assert (directory / "points.csv").read_text() == "frame,x,y\n1.jpg,1.0,2.0\n2.jpg,7.0,8.0\n"
    assert [path.read_text() for path in directory.glob(".backups/*/points.csv")] == [original_text]


def test_head_sizes_survive_removal_and_undo(app, directory):
    (directory / "points.csv").write_text("frame,x,y,size\n1.jpg,5,6,7.5\n1.jpg,40,9,\n1.jpg,50,9,4\n")
    page = PageClient(app)
    assert page.state["frames"][0]["heads"] == [[5, 6, 7.5], [40, 9], [50, 9, 4]]

    page.save_field("heads", [[5, 6, 7.5], [50, 9, 4], [20, 20]], "1.jpg")
    page.save_field("heads", [[50, 9, 4]], "1.jpg")
    page.run_command("undo")
    page.save_field("heads", [[1, 1]], "2.jpg")

    assert (directory / "points.csv").read_text().splitlines() == [
        "frame,x,y,size",
        "1.jpg,5.0,6.0,7.5",
        "1.jpg,50.0,9.0,4.0",
        "1.jpg,20.0,20.0,",
        "2.jpg,1.0,1.0,",
    ]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("roi", [[0, 0], [32, 0], [32, 24]]),
        ("zones", [{"name": "stairs", "vertices": [[0, 0], [32, 0], [32, 24]], "area": 4.5}]),
        ("heights", [[10, 20, 5], [20, 40, 9]]),
    ],
)
def test_saved_annotation_is_shown_after_reload(app, field, value):
    PageClient(app).save_field(field, value)
    assert PageClient(app).state[field] == value


@pytest.mark.parametrize(
    ("field", "value"),
    [("heads", [[1]]), ("roi", [[0, 0], [9, 9]]), ("zones", [{"name": "a"}]), ("heights", [[20, 10, 5]])],
)
def test_invalid_annotation_is_rejected_without_writing(app, directory, field, value):
    original_paths = set(directory.iterdir())
    response = PageClient(app).save_field(field, value, "1.jpg")
    assert response.status_code == 400
    assert set(directory.iterdir()) == original_paths


CROSSED_VERTICES = [[0, 0], [60, 40], [60, 0], [0, 40]]


@pytest.mark.parametrize(
    ("field", "value"),
    [("roi", CROSSED_VERTICES), ("zones", [{"name": "stairs", "vertices": CROSSED_VERTICES, "area": None}])],
)
def test_polygon_with_crossing_edges_is_rejected(app, field, value):
    assert "has edges that cross" in PageClient(app).save_field(field, value).json["error"]


def test_stored_zone_with_crossing_edges_is_shown(app, directory):
    rows = [f"stairs,{x},{y}\n" for x, y in CROSSED_VERTICES]
    (directory / "zones.csv").write_text("zone,x,y\n" + "".join(rows))
    assert PageClient(app).state["zones"] == [{"name": "stairs", "vertices": CROSSED_VERTICES, "area": None}]


def test_older_tab_cannot_save(app):
    older_page = PageClient(app)
    PageClient(app)
    assert older_page.save_field("heads", [], "1.jpg").status_code == 409


def test_full_disk_keeps_previous_labels(app, directory):
    page = PageClient(app)
    page.save_field("heads", [[5, 6]], "2.jpg")
    previous_text = (directory / "points.csv").read_text()

    with limit_file_size(5000):
        response = page.save_field("heads", [[1, 1]] * 1000, "2.jpg")

    assert response.status_code == 507
    assert "points.csv" in response.json["error"]
    assert (directory / "points.csv").read_text() == previous_text
    assert list(directory.rglob(".partial-*")) == []


def test_calibrate_reports_concurrent_calibration(app, directory):
    with lock_calibration_file(directory / "camera.calibration", overwrite=True):
        response = PageClient(app).run_command("calibrate")
    assert response.status_code == 400
    assert "another process" in response.json["error"]


def test_undo_survives_restart(app, predictor, directory):
    PageClient(app).save_field("heads", [])
    restarted_app = create_labelling_app(LabellingSession(predictor, directory), "")
    assert PageClient(restarted_app).run_command("undo").json["frames"][0]["heads"] == [[1, 2]]


def test_stored_history_and_drafts_are_read(predictor, directory):
    shutil.copytree(ROOT / "tests/stored/1/labelling_history", directory, dirs_exist_ok=True)
    page = PageClient(create_labelling_app(LabellingSession(predictor, directory), ""))
    assert page.state["drafts"] == {"zones": [[3, 4]]}
    page.run_command("undo")
    assert page.run_command("undo").json["frames"][0]["heads"] == [[5, 6, 7.5]]


def test_unlabelled_frame_stays_listed(app, directory):
    PageClient(app).save_field("heads", None)
    assert PageClient(app).state["frames"][0] == {"name": "1.jpg", "heads": None}
    assert "1.jpg" not in (directory / "points.csv").read_text()


EDITS = [
    ("heads", [[3, 4], [5, 6, 2]], "2.jpg"),
    ("heads", [], "1.jpg"),
    ("heads", None, "1.jpg"),
    ("roi", [[0, 0], [32, 0], [32, 24]]),
    ("roi", []),
    ("zones", [make_zone("stairs", area=3)]),
    ("heights", [[10, 20, 5]]),
    ("heights", [[10, 20, 5], [20, 40, 9]]),
    ("drafts/zones", [[1, 2]]),
]


@settings(max_examples=8)
@given(edits=st.lists(st.sampled_from(EDITS), min_size=1, max_size=5))
def test_undo_and_redo_restore_files(predictor, tmp_path_factory, edits):
    directory = write_camera(tmp_path_factory.mktemp("camera"), {"1.jpg": [(1.0, 2.0)], "2.jpg": None})
    shutil.copy(ROOT / "tests/stored/1/labelling.json", directory)
    Image.fromarray(np.tri(48, 64, dtype=bool)).save(directory / "roi.png")
    original_files = read_annotation_files(directory)
    page = PageClient(create_labelling_app(LabellingSession(predictor, directory), ""))
    for edit in edits:
        assert page.save_field(*edit).status_code == 200
    edited_files = read_annotation_files(directory)

    for _ in edits:
        page.run_command("undo")
    assert read_annotation_files(directory) == original_files
    for _ in edits:
        page.run_command("redo")
    assert read_annotation_files(directory) == edited_files


@pytest.mark.parametrize("names", [("Door", "door"), ("1", "01"), ("a b", " a\N{NO-BREAK SPACE}b"), ("ß", "SS")])
def test_zone_names_that_read_back_equal_are_rejected(app, directory, names):
    response = PageClient(app).save_field("zones", [make_zone(name) for name in names])
    assert "already named" in response.json["error"]
    assert not (directory / "zones.csv").exists()


def test_stored_crossing_zones_are_removed_one_at_a_time(app, directory):
    rows = [f"{name},{x},{y}\n" for name in ("a", "b") for x, y in CROSSED_VERTICES]
    (directory / "zones.csv").write_text("zone,x,y\n" + "".join(rows))
    page = PageClient(app)
    assert page.state["status"]["crossing_zones"] == ["a", "b"]
    assert page.save_field("zones", page.state["zones"][1:]).json["crossing_zones"] == ["b"]


def test_invalid_zones_file_is_reported_and_restored_by_undo(app, directory):
    text = "zone,x,y\nDoor,0,0\nhall,9,0\ndoor,9,9\n"
    (directory / "zones.csv").write_text(text)
    page = PageClient(app)
    assert "zones.csv, line 2" in page.state["status"]["zones_error"]
    page.save_field("zones", [make_zone("door")])
    page.run_command("undo")
    assert (directory / "zones.csv").read_text() == text


def test_single_height_is_kept_out_of_heights_file(app, directory):
    PageClient(app).save_field("heights", [[10, 20, 5]])
    assert PageClient(app).state["heights"] == [[10, 20, 5]]
    assert find_cameras([directory], None)[0].perspective is None


def test_heads_replace_total_of_their_frame(app, directory):
    (directory / "counts.csv").write_text("frame,count\n2.jpg,7\n3.jpg,9\n")
    PageClient(app).save_field("heads", [[1, 1], [2, 2]], "2.jpg")
    assert [frame.total for frame in find_cameras([directory], None)[0].frames] == [1, 2, 9]


def test_heads_that_another_program_wrote_are_kept(app, directory):
    page = PageClient(app)
    (directory / "points.csv").write_text("frame,x,y\n3.jpg,8,9\n")
    page.save_field("heads", [[5, 6]], "2.jpg")
    assert (directory / "points.csv").read_text() == "frame,x,y\n2.jpg,5.0,6.0\n3.jpg,8.0,9.0\n"


def test_added_frame_stays_listed(app):
    PageClient(app).run_command("add-frame")
    assert [frame["name"] for frame in PageClient(app).state["frames"]] == ["1.jpg", "2.jpg", "3.jpg"]
