import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount import InputError, Zone
from jaxcount.data.zones import decode_zone, read_zones
from tests.support.helpers import write_camera

BOW_TIE = [(0, 0), (1, 1), (1, 0), (0, 1)]
STORED_SIZE = (48, 64)
DISPLAYED_SIZE = (48, 128)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffZones\r\n\r\nY ; Zone ;X;Area;note\r\n0;door;0;2,5;x\r\n;;;;\r\n0;door;50,5;;\r\n25;door;50,5;2,5\r\n",
        "zone\tx\ty\tarea\ndoor\t0\t0\t2.5\nDoor\t０．５０５\t0\ndoor\t0.505\t0.5\n",
    ],
)
def test_table_variant_gives_the_same_zone(tmp_path, text):
    (tmp_path / "zones.csv").write_bytes(text.encode())

    assert read_zones(tmp_path / "zones.csv", (50, 100)) == (Zone("door", [(0, 0), (0.505, 0), (0.505, 0.5)], 2.5),)


def test_no_break_space_in_a_name_is_a_space(tmp_path):
    (tmp_path / "zones.csv").write_text("zone,x,y\na\xa0b,0,0\na b,9,0\na b,9,9\n", encoding="utf-8")

    assert read_zones(tmp_path / "zones.csv", (50, 100))[0].name == "a b"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,0,0\na,9,9", "line 2: .* vertices"),
        ("a,0,0\na,5,5\na,9,9", "encloses nothing"),
        ("a,0,0\na,500,0\na,9,9", "another size"),
        ("a,0,0,1\na,9,0,2\na,9,9", "two different areas"),
        ("a,0,0\nb,1,1\na,9,0\na,9,9", "must be consecutive"),
        ("a,0,0\na,9,\na,9,9", "line 3: give both"),
        ("a,0,0\n,9,0\n,9,9", "line 3: the zone's name"),
        ("a,0,0\na,9,0\na,0,9\na,9,9", "line 2: the zone 'a' has edges that cross"),
    ],
)
def test_invalid_zone_is_rejected_with_its_cause(tmp_path, rows, message):
    (tmp_path / "zones.csv").write_text(f"zone,x,y,area\n{rows}\n")

    with pytest.raises(InputError, match=f"zones.csv.*{message}"):
        read_zones(tmp_path / "zones.csv", (50, 100))


@pytest.mark.parametrize(
    "polygon",
    [
        BOW_TIE,
        [(0, 0), (0.5, 0.5), (1, 1), (1, 0), (0.5, 0.5), (0, 1)],
        [(0.5, 0), (0.8, 1), (0, 0.4), (1, 0.4), (0.2, 1)],
        [(0, 0), (1, 0), (1, 1)] * 2,
    ],
    ids=["bow_tie", "crossing_at_a_vertex", "pentagram", "traced_twice"],
)
def test_zone_whose_edges_cross_is_rejected(polygon):
    with pytest.raises(InputError, match="'door' has edges that cross"):
        Zone("door", polygon)


@pytest.mark.parametrize(
    ("polygon", "expected_fraction"),
    [
        ([(0, 0), (1, 0), (1, 0), (1, 1), (0, 1), (0, 0)], 1),
        ([(0, 0), (0, 1), (1, 1), (1, 0.5), (0.5, 0.5), (0.5, 0)], 0.75),
        ([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0), *[(0.2, 0.2), (0.2, 0.7), (0.7, 0.7), (0.7, 0.2), (0.2, 0.2)]], 0.75),
    ],
    ids=["repeated_vertices", "concave", "hole"],
)
def test_zone_whose_edges_do_not_cross_is_accepted(polygon, expected_fraction):
    assert Zone("door", polygon).make_mask((20, 20)).mean() == expected_fraction


@given(st.lists(st.floats(0.05, 0.5), min_size=3, max_size=30))
def test_any_star_shaped_zone_has_its_shoelace_area(radii):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    x = 0.5 + radii * np.cos(angles)
    y = 0.5 + radii * np.sin(angles)
    expected_area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2

    zone = Zone("star", list(zip(x, y, strict=True)))

    assert zone.make_mask((200, 200)).mean() == pytest.approx(expected_area, abs=0.003)


def test_file_whose_edges_cross_is_read_on_request(tmp_path):
    (tmp_path / "zones.csv").write_text("zone,x,y\na,0,0\na,64,48\na,64,0\na,0,48\n")

    assert read_zones(tmp_path / "zones.csv", (48, 64), allow_crossing=True)[0].polygon == BOW_TIE


def test_stored_zone_whose_edges_cross_opens_with_a_warning(caplog):
    zone = decode_zone({"name": "door", "polygon": BOW_TIE, "area": None})

    assert zone.make_mask((20, 20)).mean() == 0.5
    assert "'door' has edges that cross" in caplog.text


@pytest.mark.parametrize("right_x", [64, 128], ids=["stored_pixels", "displayed_pixels"])
def test_zone_fits_anamorphic_video_in_either_coordinates(tmp_path, caplog, right_x):
    (tmp_path / "zones.csv").write_text(f"zone,x,y\na,0,0\na,{right_x},0\na,0,48\n")

    (zone,) = read_zones(tmp_path / "zones.csv", DISPLAYED_SIZE, STORED_SIZE)

    assert zone.polygon == [(0, 0), (1, 0), (0, 1)]
    assert ("pixels of the stored frame" in caplog.text) == (right_x == 64)


@pytest.mark.parametrize(("frame_size", "expected_x"), [(STORED_SIZE, 0.5), (DISPLAYED_SIZE, 0.25)])
def test_camera_zones_on_anamorphic_video_use_the_camera_frames(tmp_path, frame_size, expected_x):
    directory = write_camera(tmp_path / "a", {"1.jpg": None}, frame_size)
    (directory / "zones.csv").write_text("zone,x,y\na,0,0\na,32,0\na,0,48\n")

    (zone,) = read_zones(directory / "zones.csv", DISPLAYED_SIZE, STORED_SIZE)

    assert zone.polygon == [(0, 0), (expected_x, 0), (0, 1)]
