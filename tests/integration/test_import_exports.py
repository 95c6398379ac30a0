"""`jaxcount import` on the exports of annotation tools."""

import base64
import shutil

import numpy as np
import pytest

from jaxcount.data.sources import find_cameras
from tests.support.datasets import write_files, write_image
from tests.support.exports import BOX, COCO, CVAT, EXPORTS, HEADS, KEYPOINT, LABELME, UNLABELLED_BOX, VIA_CSV, make_coco


@pytest.fixture
def source(tmp_path):
    """A directory in which images/a.jpg and images/b.jpg show the same scene."""
    directory = tmp_path / "入口 hall"
    write_image(directory / "images/a.jpg")
    write_image(directory / "images/b.jpg")
    return directory


@pytest.fixture
def run_import(source, tmp_path, run_cli):
    """A function that writes one export file to `source`, and imports it."""

    def run(name, content, *flags):
        write_files(source, {name: content})
        return run_cli("import", source / name, "--out", tmp_path / "out", *flags)

    return run


@pytest.fixture
def import_cameras(run_import, tmp_path):
    """As `run_import`, but the import must succeed, and the function returns the imported cameras."""

    def run(name, content, *flags):
        result = run_import(name, content, *flags)
        assert result.exit_code == 0, result.stderr
        return find_cameras([tmp_path / "out"], None)

    return run


def get_totals(camera):
    return [frame.total for frame in camera.frames]


@pytest.mark.parametrize("is_saved_on_windows", [False, True])
@pytest.mark.parametrize("name", EXPORTS)
def test_every_format_gives_the_same_heads(import_cameras, name, is_saved_on_windows):
    text = "\ufeff" + EXPORTS[name].replace("\n", "\r\n") if is_saved_on_windows else EXPORTS[name]

    (camera,) = import_cameras(name, text)

    assert camera.name == "入口 hall"
    assert camera.fixed
    assert get_totals(camera) == [2, None]
    np.testing.assert_allclose(camera.frames[0].points, HEADS)


def test_empty_flag_gives_count_0_to_images_without_annotations(import_cameras):
    (camera,) = import_cameras("coco.json", COCO, "--empty")

    assert get_totals(camera) == [2, 0]


def test_labelme_file_without_shapes_has_count_0(import_cameras):
    (camera,) = import_cameras("labelme.json", LABELME | {"shapes": []})

    assert get_totals(camera) == [0, None]


def test_labelme_embedded_image_is_imported(source, import_cameras):
    image_bytes = (source / "images/a.jpg").read_bytes()
    shutil.rmtree(source / "images")

    (camera,) = import_cameras("a.json", LABELME | {"imageData": base64.b64encode(image_bytes).decode()})

    assert camera.frames[0].path.read_bytes() == image_bytes
    assert camera.frames[0].points.tolist() == HEADS


def test_head_box_gives_its_centre_and_size(import_cameras):
    (camera,) = import_cameras("coco.json", make_coco([{"bbox": [8, 8, 8, 12.5]}]))

    assert camera.frames[0].points.tolist() == [[12, 14.25]]
    assert camera.frames[0].head_sizes.tolist() == [10]


def test_body_box_gives_a_head_near_its_top_without_a_size(import_cameras):
    (camera,) = import_cameras("coco.json", make_coco([{"bbox": [10, 10, 10, 25]}]))

    assert camera.frames[0].points.tolist() == [[15, 12]]
    assert camera.frames[0].head_sizes is None


@pytest.mark.parametrize(("flags", "is_fixed"), [([], False), (["--kind", "frames"], True)])
def test_images_of_different_scenes_are_photos_by_default(source, import_cameras, flags, is_fixed):
    write_image(source / "images/b.jpg", seed=1)

    (camera,) = import_cameras("coco.json", COCO, *flags)

    assert camera.fixed == is_fixed


INVALID_EXPORTS = {
    "'adult', 'car'; select those of people with `import --label`": ("c.xml", CVAT.replace('"head"', '"adult"')),
    "annotated at 48 x 48, but the image is 64 x 48": ("c.xml", CVAT.replace('width="64"', 'width="48"')),
    "not a point, box or circle": ("c.xml", CVAT.replace("<points", "<polygon")),
    "--pictures": ("c.xml", CVAT.replace(".jpg", ".tga")),
    "cannot be read": ("c.xml", CVAT[:-30]),
    "of one person": ("c.json", make_coco([{"iscrowd": 1, "bbox": [1, 1, 9, 9]}])),
    "or an export of": ("c.json", {"hello": 1}),
    "via.csv, line 4: cannot be read": ("via.csv", VIA_CSV.replace('b.jpg,0,"{}"', "b.jpg,0,none")),
    "no header row with the columns": ("via.csv", "filename\na.jpg"),
    "--boxes heads or --boxes bodies": ("c.json", make_coco([{"bbox": [1, 1, 50, 40]}], "person")),
    "an instance with 2 keypoints": ("c.json", make_coco([{"bbox": [1, 1, 9, 9], "keypoints": [1, 1, 2, 9, 9, 2]}])),
    "has the labels 'car'": ("c.json", make_coco([{"bbox": [1, 1, 9, 9]}], "car")),
    "unpack": ("c.zip", "PK"),
}


@pytest.mark.parametrize("cause", INVALID_EXPORTS)
def test_invalid_export_is_rejected_with_its_cause(run_import, cause):
    result = run_import(*INVALID_EXPORTS[cause])

    assert result.exit_code == 2
    assert cause in result.stderr


def test_via_csv_in_a_directory_is_detected_by_its_header(source, tmp_path, run_cli):
    write_files(source, {"heads.csv": VIA_CSV})
    (source / "notes.csv").write_bytes("café,2".encode("latin-1"))

    run_cli("import", source, "--out", tmp_path / "out")

    (camera,) = find_cameras([tmp_path / "out"], None)
    assert camera.frames[0].points.tolist() == HEADS


def test_cvat_points_shape_gives_one_head_per_point(import_cameras):
    (camera,) = import_cameras("c.xml", CVAT.replace("16.00,12.00", "1,1;2,2;3,3"))

    assert get_totals(camera) == [4, None]


def test_cvat_outside_shapes_are_not_counted(source, import_cameras):
    (source / "images/a.jpg").rename(source / "images/frame_000007.PNG")
    document = """<annotations><track label="p"><points frame="7" outside="0" points="16,12"/></track>
        <track label="p"><points frame="7" outside="1" points="5,5"/></track></annotations>"""

    (camera,) = import_cameras("c.xml", document)

    assert camera.labelled_frames[0].points.tolist() == [[16, 12]]


def test_frame_after_a_cvat_track_remains_unlabelled(source, import_cameras):
    (source / "images/a.jpg").rename(source / "images/frame_000007.jpg")
    (source / "images/b.jpg").rename(source / "images/frame_000008.jpg")
    shapes = '<points frame="7" outside="0" points="16,12"/><points frame="8" outside="1" points="16,12"/>'

    (camera,) = import_cameras("c.xml", f'<annotations><track label="p">{shapes}</track></annotations>', "--empty")

    assert get_totals(camera) == [1, None]


def test_videos_of_a_cvat_project_keep_their_own_frames_and_sizes(source, import_cameras):
    write_files(source, {"images/day/frame_000000.jpg": None, "images/night/frame_000000.jpg": None})
    document = """<annotations><meta><project><tasks>
        <task><id>1</id><original_size><width>64</width><height>48</height></original_size></task>
        <task><id>2</id><original_size><width>128</width><height>96</height></original_size></task>
        </tasks></project></meta>
        <track label="p" task_id="1" subset="day"><points frame="0" points="16,12"/></track>
        <track label="p" task_id="2" subset="night"><points frame="0" points="16,12"/></track></annotations>"""

    cameras = import_cameras("c.xml", document)

    points = {camera.name: camera.frames[0].points.tolist() for camera in cameras}
    assert points == {"day": [[16, 12]], "night": [[8, 6]]}


@pytest.mark.parametrize(
    ("annotations", "expected_total"),
    [
        ([{"annotation_id": 4}], 0),
        ([{"annotation_id": None}], None),
        ([{"kp": [KEYPOINT], "box": [BOX]}, {"kp": [KEYPOINT]}], 2),
        ([{"updated_at": "2027-01-01"}, {"updated_at": "2027-01-02", "kp": [KEYPOINT]}, {"updated_at": "2026"}], 1),
        ([{"box": [UNLABELLED_BOX], "kind": [BOX], "stars": [UNLABELLED_BOX | {"rating": 3}]}], 1),
        ([{"kp": [KEYPOINT, KEYPOINT]}], 2),
        ([{"box": [{key: str(value) for key, value in UNLABELLED_BOX.items()}]}], 1),
    ],
)
def test_json_min_gives_each_region_of_the_newest_annotation_once(import_cameras, annotations, expected_total):
    tasks = [{"img": "a.jpg", "annotation_id": 1} | annotation for annotation in annotations]

    (camera,) = import_cameras("min.json", tasks)

    assert camera.frames[0].total == expected_total


@pytest.mark.parametrize(
    ("label", "box", "flags", "expected_point"),
    [
        ("person", [10, 5, 24, 40], [], [22, 8.2]),
        ("Pedestrians", [10, 5, 12, 20], [], [16, 6.6]),
        ("head", [10, 5, 24, 40], [], [22, 25]),
        ("person", [10, 5, 8, 10], [], [14, 10]),
        ("person", [10, 5, 8, 10], ["--boxes", "bodies"], [14, 5.8]),
        ("person", [10, 5, 40, 40], ["--boxes", "bodies"], [30, 8.2]),
        ("person", [10, 5, 40, 40], ["--boxes", "heads"], [30, 25]),
    ],
)
def test_box_kind_follows_the_label_the_shape_and_the_flag(import_cameras, label, box, flags, expected_point):
    (camera,) = import_cameras("c.json", make_coco([{"bbox": box}], label), *flags)

    np.testing.assert_allclose(camera.frames[0].points, [expected_point])


def test_box_kind_is_inferred_per_label_and_ignores_points(import_cameras):
    shapes = """<box label="head" xtl="0" ytl="0" xbr="8" ybr="8"/><points label="person" points="50,40;55,40"/>
        <box label="person" xtl="20" ytl="10" xbr="45" ybr="35"/>"""
    document = f'<annotations><image name="a.jpg">{shapes}</image></annotations>'

    (camera,) = import_cameras("c.xml", document, "--label", "head", "--label", "person")

    assert camera.frames[0].points.tolist() == [[4, 4], [50, 40], [55, 40], [32.5, 12]]


def test_body_with_its_head_outside_the_image_is_excluded(import_cameras):
    (camera,) = import_cameras("c.json", make_coco([{"bbox": [10, -20, 10, 40]}, {"bbox": [10, 10, 10, 25]}], "person"))

    assert camera.frames[0].points.tolist() == [[15, 12]]


@pytest.mark.parametrize(
    ("keypoints", "names", "expected_point"),
    [
        ([20, 8, 2, 24, 8, 1, 22, 30, 2], ["leftEye", "right_eye", "left_hip"], [22, 8]),
        ([0, 0, 0, 0, 0, 0, 22, 30, 2], ["leftEye", "right_eye", "left_hip"], [30, 8.2]),
        ([21, 9, 2, *[0, 0, 0] * 4, *[30, 30, 2] * 12], [], [21, 9]),
        ([0, 0, 0, 21, 9, 2], [], [21, 9]),
    ],
    ids=["face", "no face", "unnamed COCO skeleton", "one annotated point"],
)
def test_coco_keypoints_of_one_person_give_one_head(import_cameras, keypoints, names, expected_point):
    document = make_coco([{"bbox": [10, 5, 40, 40], "keypoints": keypoints}], "person", keypoints=names)

    (camera,) = import_cameras("c.json", document)

    np.testing.assert_allclose(camera.frames[0].points, [expected_point])


def make_cvat_track(metadata, frame_numbers):
    """Return a CVAT export whose track is at x = 10 * (frame number + 1)."""
    shapes = "".join(f'<points frame="{number}" points="{10 * (number + 1)},5"/>' for number in frame_numbers)
    return f'<annotations><meta><task>{metadata}</task></meta><track label="head">{shapes}</track></annotations>'


@pytest.mark.parametrize(
    ("metadata", "frame_numbers"),
    [("", [0, 1]), ("<start_frame>1</start_frame><frame_filter>step=2</frame_filter>", [1, 3])],
)
@pytest.mark.parametrize("stems", [["frame_000001", "frame_000002"], ["east", "west"]])
def test_cvat_tracks_on_images_are_matched_by_index(source, import_cameras, stems, metadata, frame_numbers):
    (source / "images/a.jpg").rename(source / f"images/{stems[0]}.jpg")
    (source / "images/b.jpg").rename(source / f"images/{stems[1]}.jpg")
    document = make_cvat_track(f"<mode>annotation</mode><size>2</size>{metadata}", frame_numbers)

    (camera,) = import_cameras("c.xml", document)

    assert [frame.points[0, 0] for frame in camera.frames] == [10 * (number + 1) for number in frame_numbers]


@pytest.mark.parametrize(
    ("mode", "stems", "cause"),
    [
        ("annotation", ["1", "2", "3"], "3 images were found"),
        ("annotation", ["2", "10"], "lexicographic and natural orders"),
        ("interpolation", ["frame_000001", "frame_000002"], "numbered from 0"),
    ],
)
def test_cvat_tracks_with_ambiguous_frames_are_rejected(source, run_import, mode, stems, cause):
    shutil.rmtree(source / "images")
    write_files(source, {f"images/{stem}.jpg": None for stem in stems})

    result = run_import("c.xml", make_cvat_track(f"<mode>{mode}</mode><size>2</size>", [0, 1]))

    assert result.exit_code == 2
    assert cause in result.stderr


def make_label_studio_upload(name):
    return [{"img": f"/data/upload/1/12345678-{name}", "annotation_id": 1, "kp": [KEYPOINT]}]


@pytest.mark.parametrize(
    ("original_name", "uploaded_name"),
    [
        ("gate cam (1).jpg", "gate_cam_1.jpg"),
        ("Tom's door, 10+5.JPG", "Toms_door_105.JPG"),
        ("cafe\u0301 1.jpg", "caf%C3%A9_1.jpg"),
    ],
)
def test_label_studio_upload_is_matched_to_its_original(source, import_cameras, original_name, uploaded_name):
    (source / "images/a.jpg").rename(source / "images" / original_name)

    (camera,) = import_cameras("s.json", make_label_studio_upload(uploaded_name))

    assert [frame.path.name for frame in camera.labelled_frames] == [original_name]


def test_label_studio_upload_is_matched_in_a_coco_export(source, import_cameras):
    (source / "images/a.jpg").rename(source / "images/gate 1.jpg")

    (camera,) = import_cameras("c.json", make_coco([{"bbox": [1, 1, 4, 4]}], image_name="images/0a1b2c3d-gate_1.jpg"))

    assert [frame.path.name for frame in camera.labelled_frames] == ["gate 1.jpg"]


def test_label_studio_upload_with_two_possible_originals_is_rejected(source, run_import):
    write_files(source, {"images/gate 1.jpg": None, "images/gate_1.jpg": None})

    result = run_import("s.json", make_label_studio_upload("gate_1.jpg"))

    assert result.exit_code == 2
    assert "could be" in result.stderr
