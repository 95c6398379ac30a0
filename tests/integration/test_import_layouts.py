"""`jaxcount import` on whole directories: splits, YOLO, and directories beside the images."""

import pytest

from jaxcount.data.sources import find_cameras
from tests.support.datasets import read_points, write_files
from tests.support.exports import VOC, make_coco

# One head at (16, 24) in a 64 x 48 image.
YOLO_ROW = "0 0.25 0.5 0.125 0.125\n"


@pytest.fixture
def run_import(tmp_path, run_cli):
    """A function that writes `files` to site/, and imports site/`source` to out/."""

    def run(files, *flags, source=""):
        return run_cli("import", write_files(tmp_path / "site", files) / source, "--out", tmp_path / "out", *flags)

    return run


@pytest.fixture
def import_points(run_import, tmp_path):
    """As `run_import`, but the import must succeed, and the function returns {image stem: points}."""

    def run(files, *flags, source=""):
        result = run_import(files, *flags, source=source)
        assert result.exit_code == 0, result.stderr
        return {stem: points for camera in read_points(tmp_path / "out").values() for stem, points in camera.items()}

    return run


def list_image_stems(root, split):
    return sorted(frame.path.stem for camera in find_cameras([root], split) for frame in camera.frames)


def make_coco_for(image_name):
    return make_coco([{"bbox": [12, 21, 8, 6]}], image_name=image_name)


def make_cvat_project(*subsets_and_names):
    images = "".join(
        f'<image name="{name}" subset="{subset}"><points label="head" points="16,{24 + index}"/></image>'
        for index, (subset, name) in enumerate(subsets_and_names)
    )
    return f"<annotations>{images}</annotations>"


def make_roboflow_coco(directories_by_stem):
    files = {}
    for stem, directory in directories_by_stem.items():
        files[f"{directory}/{stem}.jpg"] = None
        files[f"{directory}/_annotations.coco.json"] = make_coco_for(f"{stem}.jpg")
    return files


def make_yolo(image_paths, label_paths):
    return dict.fromkeys(image_paths) | dict.fromkeys(label_paths, YOLO_ROW)


# In each layout, a.jpg is for training and b.jpg is held out.
SPLIT_LAYOUTS = {
    "valid": make_roboflow_coco({"a": "train", "b": "valid"}),
    "Validation": make_roboflow_coco({"a": "Training", "b": "Validation"}),
    "prefixed": make_roboflow_coco({"a": "heads_train", "b": "heads_test"}),
    "val2017": {
        "train2017/a.jpg": None,
        "val2017/b.jpg": None,
        "annotations/instances_train2017.json": make_coco_for("a.jpg"),
        "annotations/instances_val2017.json": make_coco_for("b.jpg"),
    },
    "COCO with one image directory": {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "annotations/train.json": make_coco_for("a.jpg"),
        "annotations/val.json": make_coco_for("b.jpg"),
    },
    "VOC ImageSets": {
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "Annotations/a.xml": VOC,
        "Annotations/b.xml": VOC.replace("a.jpg", "b.jpg"),
        "ImageSets/Main/train.txt": "a\n",
        "ImageSets/Main/trainval.txt": "a\nb\n",
        "ImageSets/Main/val.txt": "b\n",
    },
    "CVAT subsets": {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "annotations.xml": make_cvat_project(("default", "a.jpg"), ("Test", "b.jpg")),
    },
    "Ultralytics": make_yolo(["images/train/a.jpg", "images/val/b.jpg"], ["labels/train/a.txt", "labels/val/b.txt"]),
    "Ultralytics with other names": make_yolo(
        ["images/x/a.jpg", "images/y/b.jpg"], ["labels/x/a.txt", "labels/y/b.txt"]
    )
    | {"data.yaml": "path: /no/such/directory\ntrain: [images/x]\nval: images/y\nnames:\n  0: head\n"},
    "Roboflow YOLO": make_yolo(
        ["train/images/a.jpg", "valid/images/b.jpg"], ["train/labels/a.txt", "valid/labels/b.txt"]
    )
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 1\nnames: ['head']", "README.dataset.txt": "x"},
    "CVAT YOLO": make_yolo(
        ["obj_train_data/a.jpg", "obj_valid_data/b.jpg"], ["obj_train_data/a.txt", "obj_valid_data/b.txt"]
    )
    | {"obj.names": "head\n", "obj.data": "names = data/obj.names", "train.txt": "data/obj_train_data/a.jpg"},
    "Darknet lists": make_yolo(["obj/a.jpg", "obj/b.jpg"], ["obj/a.txt", "obj/b.txt"])
    | {"train.txt": "data/obj/a.jpg\n", "test.txt": "data/obj/a.jpg\r\ndata/obj/b.jpg\r\n"},
}


@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
def test_no_image_is_in_both_splits(run_import, tmp_path, layout):
    result = run_import(SPLIT_LAYOUTS[layout])

    assert result.exit_code == 0, result.stderr
    assert list_image_stems(tmp_path / "out", "train") == ["a"]
    assert list_image_stems(tmp_path / "out", "test") == ["b"]


def test_validation_split_is_the_test_split_of_a_tfds_dataset_without_one(run_import, tmp_path):
    run_import(SPLIT_LAYOUTS["valid"], "--tfds")

    assert list_image_stems(tmp_path / "out", "train") == ["a"]
    assert list_image_stems(tmp_path / "out", "test") == ["b"]


def test_three_splits_are_written_to_their_directories(run_import, tmp_path):
    run_import(make_roboflow_coco({"a": "train", "b": "valid", "c": "test"}))

    images = sorted(path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/**/*.jpg"))
    assert images == ["test/site_test/frames/c.jpg", "train/site_train/frames/a.jpg", "val/site_valid/frames/b.jpg"]


def test_cvat_subsets_may_repeat_an_image_name(run_import, tmp_path):
    document = make_cvat_project(("day", "a.jpg"), ("night", "a.jpg"))

    run_import({"images/day/a.jpg": None, "images/night/a.jpg": None, "annotations.xml": document})

    assert read_points(tmp_path / "out") == {"day": {"a": [[16, 24]]}, "night": {"a": [[16, 25]]}}


def test_coco_splits_may_repeat_an_image_name(run_import, tmp_path):
    files = {"train2017/a.jpg": None, "val2017/a.jpg": None}
    files |= {f"annotations/instances_{name}.json": make_coco_for("a.jpg") for name in ("train2017", "val2017")}

    run_import(files)

    assert read_points(tmp_path / "out") == {"site_train2017": {"a": [[16, 24]]}, "site_val2017": {"a": [[16, 24]]}}


def test_labels_of_a_missing_image_do_not_go_to_another_with_its_name(import_points):
    files = {"day/images/a.jpg": None, "day/labels/a.txt": "", "night/labels/a.txt": YOLO_ROW}

    assert import_points(files) == {"a": []}


@pytest.mark.parametrize("source", ["", "Annotations", "Annotations/a.xml"])
@pytest.mark.parametrize("image_name", ["a.jpg", "A.JPG"])
def test_voc_previews_and_masks_are_skipped(import_points, tmp_path, source, image_name):
    files = dict.fromkeys([f"JPEGImages/{image_name}", "AnnotationsVisualization/a.jpg", "SegmentationClass/a.png"])

    import_points(files | {"Annotations/a.xml": VOC, "class_names.txt": "person"}, source=source)

    (camera,) = find_cameras([tmp_path / "out"], None)
    assert camera.frames[0].path.read_bytes() == (tmp_path / "site/JPEGImages" / image_name).read_bytes()


def test_label_flag_selects_a_class_of_a_mot_export(import_points):
    rows = "1,1,11,21,10,25,1,1,1\n1,2,26,21,10,25,1,2,1\n"
    files = {"img1/000001.jpg": None, "gt/gt.txt": rows, "gt/labels.txt": "person\nstaff"}

    assert import_points(files, "--label", "Staff") == {"000001": [[30, 22]]}


@pytest.mark.parametrize(
    ("config_name", "config", "source"),
    [
        ("data.yaml", "names: [car, head]", ""),
        ("data.yaml", "names: [car, head]", "data.yaml"),
        ("data.yaml", "\ufeffnames:\r\n  1: head\r\n  0: no\r\n", "train"),
        ("obj.names", "car\r\nhead\r\n", "obj.names"),
        ("train/_darknet.labels", "car\nhead", ""),
        ("train/labels/classes.txt", "car\nhead\n", "train/labels"),
    ],
)
def test_yolo_class_names_select_the_heads(import_points, config_name, config, source):
    files = {"train/images/a.rf.1.jpg": None, "train/labels/a.rf.1.txt": YOLO_ROW + "1 0.5 0.25 0.1 0.1\n"}

    assert import_points(files | {config_name: config}, source=source) == {"a.rf.1": [[32, 12]]}


def test_yolo_config_may_be_outside_its_dataset(import_points):
    files = make_yolo(["heads/images/train/a.jpg"], ["heads/labels/train/a.txt"])
    files["configs/heads.yaml"] = "path: ../heads\ntrain: images/train\nnames: [head]"

    assert import_points(files, source="configs/heads.yaml") == {"a": [[16, 24]]}


def test_yolo_classes_without_names_are_selected_by_id(import_points):
    files = {"a.jpg": None, "a.txt": YOLO_ROW + "1 0.5 0.25 0.1 0.1\n"}

    assert import_points(files, "--label", "1") == {"a": [[32, 12]]}


@pytest.mark.parametrize(
    ("config", "row"),
    [
        ("names: [head]", "0 0.25 0.5 0.1 0.1 7"),
        ("names: [head]", "0 0.2 0.5 0.25 0.45 0.3 0.5 0.25 0.55"),
        ("names: [person]", "0 0.25 0.71 0.1 0.5"),
        ("names: [person]\nkpt_shape: [1, 2]", "0 0.5 0.5 0.9 0.9 0.25 0.5"),
        ("names: [person]\nkpt_shape: [17, 3]", "0 0.5 0.5 0.9 0.9 0.25 0.5 2" + " 0 0 0" * 4 + " 0.5 0.9 2" * 12),
    ],
    ids=["track ID", "polygon", "body", "keypoint", "pose"],
)
def test_each_kind_of_yolo_row_gives_one_head(import_points, config, row):
    assert import_points({"images/a.jpg": None, "labels/a.txt": row, "data.yaml": config}) == {"a": [[16, 24]]}


@pytest.mark.parametrize(("flags", "expected_stems"), [([], ["a", "b"]), (["--empty"], ["a", "b", "c"])])
def test_yolo_image_without_a_label_file_is_unlabelled_by_default(import_points, flags, expected_stems):
    files = make_yolo(["images/a.jpg", "images/b.jpg", "images/c.jpg"], ["labels/a.txt"]) | {"labels/b.txt": "\n"}

    assert list(import_points(files, *flags)) == expected_stems


def test_yolo_images_may_be_in_another_directory(import_points, tmp_path):
    image_directory = write_files(tmp_path / "gate", {"a.jpg": None, "b.jpg": None})
    files = {"obj_train_data/a.txt": YOLO_ROW, "obj_train_data/b.txt": "", "obj.names": "head"}

    assert import_points(files, "--pictures", image_directory) == {"a": [[16, 24]], "b": []}


@pytest.mark.parametrize(
    ("config", "row", "cause"),
    [
        ("names: [head]", "0 16 24 8 6", "a.txt, line 1: cannot be read as a YOLO row"),
        ("names: [head]", "0 0,25 0,5 0,1 0,1", "'0,25'"),
        ("names: [head]", "0 0.25 0.5", "it has 3 values"),
        ("names: [head]", "3 0.25 0.5 0.1 0.1", "does not define class 3"),
        ("names: [head]\nkpt_shape: [17, 3]", YOLO_ROW, "kpt_shape is [17, 3]"),
        ("names: [head", YOLO_ROW, "data.yaml: cannot be read"),
        ("epochs: 1", "0 0.2 0.5 0.25 0.45 0.3 0.5", "require the dataset's data.yaml"),
    ],
)
def test_invalid_yolo_dataset_is_rejected_with_its_cause(run_import, config, row, cause):
    result = run_import({"images/a.jpg": None, "labels/a.txt": row, "data.yaml": config})

    assert result.exit_code == 2
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
