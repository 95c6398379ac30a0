import pytest

from jaxcount import InputError
from jaxcount.data.sources import find_cameras
from tests.support.datasets import read_points, write_files


def write_sequence(directory, ground_truth, other_files=None):
    files = {"img1/000001.jpg": None, "img1/000002.jpg": None, "gt/gt.txt": ground_truth}
    return write_files(directory, files | (other_files or {}))


def test_only_person_classes_are_counted(tmp_path):
    rows = "1,1,11,21,10,25,1,1,1\n1,2,1,1,4,25,0,7,1\n1,3,5,5,9,9,0,3,1\n2,4,5,5,9,9,0,12,1\n"
    write_sequence(tmp_path / "gate", rows)

    assert read_points(tmp_path) == {"gate": {"000001": [[15, 22], [2, 2]], "000002": []}}


def test_mot17_sequences_are_read_once_and_moving_cameras_are_not_fixed(tmp_path):
    for name in ("MOT17-02-DPM", "MOT17-02-SDP", "MOT17-05-DPM"):
        write_sequence(tmp_path / name, "1,1,11,21,10,25,1,1,1\n")

    cameras = find_cameras([tmp_path], "train")

    assert [camera.name for camera in cameras] == ["MOT17-02", "MOT17-05"]
    assert cameras[0].fixed
    assert not cameras[1].fixed


@pytest.mark.parametrize(
    "box_and_visibility",
    ["21,21,10,25,1,1,0", "21,-20,10,40,1,1,0.5", "-9,21,10,25,1,1,0.2", "63,21,10,25,1,1,0.2", "21,50,10,25,1,1,1"],
    ids=["occluded", "above", "left", "right", "below"],
)
def test_person_without_a_visible_head_is_excluded(tmp_path, box_and_visibility):
    write_sequence(tmp_path / "gate", f"1,1,11,21,10,25,1,1,0.1\n1,2,{box_and_visibility}\n")

    assert read_points(tmp_path)["gate"]["000001"] == [[15, 22]]


@pytest.mark.parametrize("row_end", ["", ",1", ",1,1", ",1,-1,-1", ",1,-1,-1,-1", ",1,4.5,0,0"])
def test_box_with_an_unknown_class_or_visibility_is_counted(tmp_path, row_end):
    write_sequence(tmp_path / "gate", f"1,1,11,21,10,25{row_end}\n")

    assert read_points(tmp_path)["gate"]["000001"] == [[15, 22]]


@pytest.mark.parametrize(
    ("class_names", "expected_points"),
    [
        ("car\nbus\nperson\n", [[45, 22]]),
        ("\ufeffPedestrian\r\ncar\r\nChild", [[15, 22], [45, 22]]),
        ("person\nhead\ncar", [[30, 32.5]]),
        ("car\nbus\ntruck\nperson", []),
    ],
)
def test_labels_txt_selects_the_classes_of_people(tmp_path, class_names, expected_points):
    rows = "1,1,11,21,10,25,1,1,1\n1,2,26,21,10,25,1,2,1\n1,3,41,21,10,25,1,3,1\n"
    write_sequence(tmp_path / "gate", rows, {"gt/labels.txt": class_names})

    assert read_points(tmp_path)["gate"]["000001"] == expected_points


@pytest.mark.parametrize(
    ("class_names", "cause"), [("a\nb", "'a', 'b'.*--label"), ("car\ncar", "'car'.*--label"), ("person", "class 2")]
)
def test_labels_txt_without_the_required_classes_is_rejected(tmp_path, class_names, cause):
    write_sequence(tmp_path, "1,1,11,21,10,25,1,1,1\n1,2,26,21,10,25,1,2,1\n", {"gt/labels.txt": class_names})

    with pytest.raises(InputError, match=cause):
        find_cameras([tmp_path], None)


@pytest.mark.parametrize("row", ["1;1;11;21;10;25", "1\t1\t11\t21\t10\t25", '"1","1",11, 21,10,25,\r\n,,\r\n'])
def test_rows_saved_by_a_spreadsheet_give_the_same_heads(tmp_path, row):
    write_sequence(tmp_path / "gate", row)

    assert read_points(tmp_path)["gate"]["000001"] == [[15, 22]]


@pytest.mark.parametrize(("row", "cause"), [("1;1;11,5;21;10;25", "'11,5'"), ("1,1,nan,21,10,25", "NaN")])
def test_invalid_number_is_rejected(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        find_cameras([write_sequence(tmp_path, row)], None)


def test_images_with_other_names_are_numbered_in_order(tmp_path):
    files = {"img1/frame_000000.jpg": None, "img1/frame_000001.jpg": None, "gt/gt.txt": "1,1,11,21,10,25,1,1,1"}
    write_files(tmp_path / "gate", files)

    assert read_points(tmp_path) == {"gate": {"frame_000000": [[15, 22]], "frame_000001": []}}


def test_images_without_a_unique_order_are_rejected(tmp_path):
    write_files(tmp_path, {"img1/a2.jpg": None, "img1/a10.jpg": None, "gt/gt.txt": "1,1,11,21,10,25,1,1,1"})

    with pytest.raises(InputError, match="name each image by its frame number"):
        find_cameras([tmp_path], None)
