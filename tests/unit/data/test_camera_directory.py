import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from jaxcount import InputError
from jaxcount.data.camera_directory import encode_points_csv, read_cameras
from tests.support.helpers import make_random_image, write_camera

POINTS = {"frame2.jpg": [[1.5, 2.25], [30, 40]], "frame10.jpg": [], "frame11.jpg": None, "Halle süd 3.JPG": [[5, 6]]}
TABLE_VARIANTS = {
    "bom_and_crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";").replace("1.5", "1,5").replace("2.25", "2,25"),
    "quoted_decimal_commas": lambda text: text.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
    "tabs": lambda text: text.replace(",", "\t"),
    "padding": lambda text: text.replace(",", " , "),
    "letter_case": lambda text: text.replace("frame,x,y", " Frame ,X,Y").replace("frame2.jpg", "FRAME2.JPG"),
    "title_and_empty_rows": lambda text: "Heads, lobby\n\n" + text.replace("\n", "\n,,\n\n"),
    "reordered": lambda text: "\n".join(",".join([*reversed(line.split(",")), "note"]) for line in text.splitlines()),
    "paths": lambda text: text.replace("frame2.jpg", "C:\\frames\\frame2.jpg").replace("frame10.jpg,,", "frame10"),
    "nfd_and_repeated_header": lambda text: text.replace("ü", "u\u0308") + "frame,x,y\n",
}


@pytest.fixture
def directory(tmp_path):
    return write_camera(tmp_path / "lobby", POINTS)


@pytest.fixture
def head_size_directory(tmp_path):
    directory = write_camera(tmp_path / "a", dict.fromkeys(["1.png", "2.png", "3.png"]))
    (directory / "points.csv").write_text(
        "frame,x,y,size\n1.png,5,6,7.5\n1.png,40,9,\n1.png,50,9,4\n2.png,,,\n3.png,1,2,0\n"
    )
    return directory


def read_frames(directory):
    (camera,) = read_cameras(directory)
    return camera.frames


def read_points(directory):
    frames = read_frames(directory)
    return {frame.path.name: None if frame.points is None else frame.points.tolist() for frame in frames}


def read_head_sizes(directory):
    return [frame.head_sizes for frame in read_frames(directory) if frame.total is not None]


def test_frames_are_in_natural_order_without_metadata_files(directory):
    for name in (".DS_Store", "Thumbs.db", "._1.jpg"):
        (directory / "frames" / name).write_text("metadata")

    assert list(read_points(directory).items()) == list(POINTS.items())


def test_unlabelled_frame_differs_from_an_empty_one(directory):
    assert [frame.total for frame in read_frames(directory)] == [2, 0, None, 1]


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variant_gives_the_same_points(directory, variant):
    path = directory / "points.csv"
    path.write_bytes(TABLE_VARIANTS[variant](path.read_text()).encode())

    assert read_points(directory) == POINTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"frame,x,y\nframe2.jpg,1,5,2,25\n", "line 2: more cells"),
        (b"frame,x,y\nframe2.jpg,3,\n", "line 2: give both"),
        (b"frame,x,y\n\nframe2.jpg,3,abc\n", "line 3: 'abc' is not a number"),
        (b"frame,x,y\nframe2.jpg,3,nan\n", "not a number"),
        (b"frame,x,y\n,3,4\n", "name is missing"),
        (b"frame\tx\ty\nframe2.jpg\t1,234\t4\n", "thousands or decimals"),
        (b"frame,x,x,y\n", "two columns"),
        (b"frame2.jpg,3,4\n", "no header"),
        ("frame,x,y\n".encode("utf-16"), "UTF-8"),
        (b"frame,x,y,size\nframe2.jpg,5,6,7\nframe2.jpg,5,6,-7\n", "line 3: size cannot be negative"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(directory, content, message):
    (directory / "points.csv").write_bytes(content)

    with pytest.raises(InputError, match=f"points.csv.*{message}"):
        read_cameras(directory)


@given(
    st.text(st.characters(categories=["L", "N", "P", "S"], exclude_characters="/\\."), min_size=1, max_size=8),
    st.lists(st.tuples(st.floats(0, 63), st.floats(0, 47)), max_size=4),
)
def test_any_name_and_points_round_trip(tmp_path_factory, stem, points):
    name = f"{stem}.png"
    directory = write_camera(tmp_path_factory.mktemp("names") / "a", {name: None})
    (directory / "points.csv").write_text(encode_points_csv({name: np.array(points)}), encoding="utf-8")

    assert read_points(directory) == {name: [list(point) for point in points]}


def test_labels_for_missing_frames_are_counted_in_a_warning(directory, caplog):
    with (directory / "points.csv").open("a") as table:
        table.write("deleted1.jpg,1,1\ndeleted1.jpg,2,2\ndeleted2.jpg,1,1\n")

    assert read_points(directory) == POINTS
    assert "2 missing frames" in caplog.text


def test_head_just_outside_the_image_is_clamped_and_reported(tmp_path, caplog):
    directory = write_camera(tmp_path / "a", {"1.jpg": [(-2, 10), (64, 48), (3, 3)]})

    assert read_points(directory) == {"1.jpg": [[0, 10], [63, 47], [3, 3]]}
    assert "2 heads outside" in caplog.text


def test_labels_for_another_size_are_rejected(tmp_path):
    directory = write_camera(tmp_path / "a", {"1.jpg": [(100, 10), (120, 90), (30, 80), (3, 3)]})

    with pytest.raises(InputError, match="another size"):
        read_cameras(directory)


@pytest.mark.parametrize("white", [np.uint8(255), np.uint8(1), np.uint16(1), np.uint16(255), np.uint16(65535)])
def test_true_count_excludes_heads_outside_the_roi(tmp_path, white):
    directory = write_camera(tmp_path / "a", {"1.jpg": [(29.9, 10), (30, 10)]})
    Image.fromarray(np.tile(np.arange(64) < 30, (48, 1)) * white).save(directory / "roi.png")

    assert read_frames(directory)[0].total == 1


def test_roi_of_another_aspect_ratio_is_rejected(directory):
    Image.new("L", (48, 64), 255).save(directory / "roi.png")

    with pytest.raises(InputError, match=r"roi.png: is 48 x 64"):
        read_cameras(directory)


def test_counts_label_frames_that_have_no_points(directory):
    (directory / "counts.csv").write_text("frame;count\nframe11.jpg;7\nframe2.jpg;2\n")

    assert [frame.total for frame in read_frames(directory)] == [2, 0, 7, 1]


def test_count_that_contradicts_the_points_is_rejected(directory):
    (directory / "counts.csv").write_text("frame,count\nframe2.jpg,3\n")

    with pytest.raises(InputError, match=r"3 people in frame2\.jpg"):
        read_cameras(directory)


def test_frame_of_another_size_has_its_points_rescaled(directory):
    Image.fromarray(make_random_image((96, 128))).save(directory / "frames" / "Halle süd 3.JPG")

    assert read_points(directory)["Halle süd 3.JPG"] == [[2.25, 2.75]]


def test_frame_of_another_aspect_ratio_is_rejected(directory):
    Image.fromarray(make_random_image((96, 96))).save(directory / "frames" / "Halle süd 3.JPG")

    with pytest.raises(InputError, match="photos/"):
        read_cameras(directory)


def test_head_sizes_are_optional_for_each_head(head_size_directory):
    np.testing.assert_equal(read_head_sizes(head_size_directory), [[7.5, np.nan, 4], None, None])


def test_head_sizes_follow_the_roi_and_the_frame_size(head_size_directory):
    Image.fromarray(make_random_image((96, 128))).save(head_size_directory / "frames/0.png")
    Image.fromarray(np.tile(np.arange(128) > 60, (96, 1))).save(head_size_directory / "roi.png")

    np.testing.assert_equal(read_head_sizes(head_size_directory)[0], [np.nan, 8])
