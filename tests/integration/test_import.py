"""What `jaxcount import` writes: camera directories, TFDS datasets and the summary."""

import errno
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from jaxcount.data.sources import find_cameras
from jaxcount.models.serialization import load_model
from tests.support.datasets import write_files
from tests.support.helpers import TINY_CONFIG, limit_file_size, make_set_flags, summarize_cameras, write_camera
from tests.support.matlab import write_worldexpo
from tests.support.training import FAST_SETTINGS

with_each_output_format = pytest.mark.parametrize("flags", [[], ["--tfds"]], ids=["directories", "tfds"])


@with_each_output_format
def test_imported_cameras_equal_their_source(tmp_path, run_cli, flags):
    source = write_worldexpo(tmp_path / "WorldExpo'10")
    write_camera(source / "totals", {"=1+1.png": None, "2.png": None})
    tables = {
        "counts.csv": "frame,count\n=1+1.png,0.1\n",
        "zones.csv": "zone,x,y,area\n-door,0,0,3\n-door,9,0\n-door,9,9\n",
    }
    write_files(source / "totals", tables)

    assert run_cli("import", source, "--out", tmp_path / "out", *flags).exit_code == 0

    for split in ("train", "test"):
        expected = summarize_cameras(find_cameras([source], split))
        assert summarize_cameras(find_cameras([tmp_path / "out"], split)) == expected


@with_each_output_format
def test_head_sizes_are_preserved(tmp_path, run_cli, flags):
    table = "frame,x,y,size\n1.png,5,6,7.5\n1.png,40,9,\n1.png,50,9,4\n2.png,1,1,\n"
    files = {"frames/1.png": None, "frames/2.png": None, "frames/3.png": None, "points.csv": table}
    source = write_files(tmp_path / "gate", files)

    run_cli("import", source, "--out", tmp_path / "out", *flags)

    (camera,) = find_cameras([tmp_path / "out"], None)
    np.testing.assert_equal([frame.head_sizes for frame in camera.frames], [[7.5, np.nan, 4], None, None])


@with_each_output_format
def test_existing_output_is_not_overwritten(tmp_path, run_cli, flags):
    source = write_camera(tmp_path / "gate", {"1.png": [(1, 1)]})
    run_cli("import", source, "--out", tmp_path / "out", *flags)
    write_files(source, {"points.csv": "frame,x,y\n1.png,7,7\n"})

    result = run_cli("import", source, "--out", tmp_path / "out", *flags)

    assert result.exit_code == 2
    assert "exists already" in result.stderr
    assert find_cameras([tmp_path / "out"], None)[0].frames[0].points.tolist() == [[1, 1]]


def test_summary_counts_duplicates_and_unmatched_labels(tmp_path, run_cli):
    source = write_camera(tmp_path / "a", {"1.jpg": [(1, 1), (1, 1), (1, 1), (-1, 5)], "2.jpg": None, "3.jpg": []})
    for name in ("4.jpg", "5.jpg", "6.jpg"):
        shutil.copy(source / "frames/2.jpg", source / "frames" / name)
    with (source / "points.csv").open("a") as table:
        table.writelines(f"missing{number}.jpg,1,1\n" for number in range(5))

    header, row = run_cli("import", source, "--out", tmp_path / "out").stdout.splitlines()

    assert header.endswith("outside  duplicate heads  duplicate frames  frames without labels  labels without frames")
    assert row.split() == ["a", "frames", "6", "4", "1", "2", "3", "4", "5"]


@pytest.mark.parametrize(
    ("image_name", "label_file_name"),
    [
        ("images/1.jpg", "gt/1.txt"),
        ("images/1.jpg", "jsons/1.json"),
        ("img1/1.jpg", "gt/gt.txt"),
        ("frames/1.jpg", "mall_gt.mat"),
        ("1.jpg", "1_ann.mat"),
    ],
)
def test_corrupt_label_file_is_named_and_nothing_is_written(tmp_path, run_cli, image_name, label_file_name):
    source = write_files(tmp_path / "source", {image_name: None, label_file_name: "1 2 x"})

    result = run_cli("import", source, "--out", tmp_path / "out")

    assert result.exit_code == 2
    assert str(source / label_file_name) in result.stderr
    assert not (tmp_path / "out").exists()


def test_full_disk_gives_one_message_and_leaves_no_partial_camera(dataset_directory, tmp_path, run_cli):
    with limit_file_size(5000):
        result = run_cli("import", dataset_directory / "new/yard", "--out", tmp_path)

    assert result.exit_code == 2
    assert result.stderr == f"error: {tmp_path / 'yard'}: {os.strerror(errno.EFBIG)}\n"
    assert list(tmp_path.iterdir()) == []


def test_full_disk_gives_one_message_and_leaves_no_partial_tfds_dataset(dataset_directory, tmp_path, run_cli):
    arguments = ("import", dataset_directory / "new/yard", "--out", tmp_path, "--tfds")
    with limit_file_size(5000):
        result = run_cli(*arguments)

    assert result.exit_code == 2
    assert result.stderr.startswith(f"error: {tmp_path / 'yard/1.0.0'}: ")
    assert os.strerror(errno.EFBIG) in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    assert run_cli(*arguments).exit_code == 0


def test_unknown_home_directory_is_named_in_the_error(tmp_path, run_cli):
    result = run_cli("import", "~no_such_user/gate", "--out", tmp_path)

    assert result.exit_code == 2
    assert "~no_such_user/gate: cannot determine the home directory" in result.stderr


def test_tfds_library_reads_the_dataset(dataset_directory, tmp_path, run_cli):
    import tensorflow_datasets as tfds

    source = dataset_directory / "new/yard"
    run_cli("import", source, "--out", tmp_path, "--tfds")

    example = tfds.builder_from_directory(tmp_path / "yard/1.0.0").as_data_source("whole")[10]

    np.testing.assert_array_equal(example["image"], Image.open(source / "frames/frame10.jpg"))
    assert len(example["points"]) == (source / "points.csv").read_text().count("frame10.jpg")


def test_weights_and_scores_from_tfds_equal_those_from_camera_directories(dataset_directory, tmp_path, run_cli):
    for name in ("known", "new"):
        run_cli("import", dataset_directory / name, "--out", tmp_path / "tfds", "--tfds")
    expected_run = tmp_path / "expected"
    actual_run = tmp_path / "actual"

    for root, output in ((dataset_directory, expected_run), (tmp_path / "tfds", actual_run)):
        flags = make_set_flags(*FAST_SETTINGS, f"output={output}", f"data.known={root}/known", f"data.new={root}/new")
        result = run_cli("train", "--config", TINY_CONFIG, *flags)
        assert result.exit_code == 0, result.stderr

    assert load_model(actual_run).fingerprint == load_model(expected_run).fingerprint
    assert (actual_run / "scores.json").read_text() == (expected_run / "scores.json").read_text()
