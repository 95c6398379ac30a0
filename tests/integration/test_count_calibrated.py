"""Counting with a calibration: zones, later changes to the camera directory, and other cameras."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from jaxcount import Counter, InputError
from jaxcount.cli import main
from tests.support.counting import parse_csv, parse_jsonl, read_pixels

# Two zones that tile the frame.
ZONES_CSV = """zone,x,y
=left,0,0
=left,51.5,0
=left,70,96
=left,0,96
右,51.5,0
右,128,0
右,128,96
右,70,96
"""


def calibrate_camera(camera_directory, model_directory, path):
    assert main(["calibrate", str(camera_directory), "--model", str(model_directory), "--out", str(path)]) == 0
    return path


def write_roi(camera_directory, width):
    """Write an ROI of the leftmost `width` columns."""
    Image.fromarray(np.tile(np.arange(128) < width, (96, 1))).save(camera_directory / "roi.png")


@pytest.fixture(scope="module")
def calibration(dataset_directory, tiny_model_directory, tmp_path_factory):
    """The lobby's calibration, with no ROI and no zones."""
    path = tmp_path_factory.mktemp("calibration") / "lobby.calibration"
    return calibrate_camera(dataset_directory / "new/lobby", tiny_model_directory, path)


@pytest.fixture
def camera_directory(dataset_directory, tmp_path):
    return shutil.copytree(dataset_directory / "new/lobby", tmp_path / "lobby")


@pytest.fixture
def run_count(run_cli, tiny_model_directory):
    def run_command(path, calibration, *options, output_format="jsonl"):
        model_options = ("--model", tiny_model_directory, "--calibration", calibration)
        return run_cli("count", path, *model_options, "--format", output_format, *options)

    return run_command


def test_zones_sum_to_the_count_and_agree_in_every_interface(
    run_count, tiny_model_directory, camera_directory, tmp_path
):
    (camera_directory / "zones.csv").write_text(ZONES_CSV, encoding="utf-8")
    Image.fromarray(np.tri(96, 128, 70, dtype=bool)).save(camera_directory / "roi.png")
    calibration = calibrate_camera(camera_directory, tiny_model_directory, tmp_path / "calibration")

    rows = parse_jsonl(run_count(camera_directory, calibration, "--overlay", tmp_path / "overlays").stdout)
    csv_rows = parse_csv(run_count(camera_directory / "frames", calibration, output_format="csv").stdout)
    estimate = Counter.load(tiny_model_directory, calibration).count(rows[3]["source"])

    zone_sums = [sum(zone["count"] for zone in row["zones"].values()) for row in rows]
    assert zone_sums == pytest.approx([row["count"] for row in rows])
    zones = rows[3]["zones"]
    assert float(csv_rows[3]["'=left count"]) == pytest.approx(zones["=left"]["count"], abs=1e-4)
    assert float(csv_rows[3]["右 density"]) == pytest.approx(zones["右"]["density"], abs=1e-4)
    assert estimate.zones["右"].count == pytest.approx(zones["右"]["count"])


@pytest.mark.parametrize("relative_path", ["", "frames", "frames/frame3.jpg"])
def test_an_roi_added_after_calibrating_is_rejected(run_count, camera_directory, calibration, relative_path):
    write_roi(camera_directory, width=64)
    result = run_count(camera_directory / relative_path, calibration)
    assert result.exit_code == 2
    assert "out of date, as roi.png was added or changed" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("relative_path", ["lobby/camera.calibration", "lobby.calibration"])
def test_python_rejects_a_calibration_whose_adjacent_roi_changed(
    tiny_model_directory, camera_directory, tmp_path, relative_path
):
    write_roi(camera_directory, width=64)
    path = calibrate_camera(camera_directory, tiny_model_directory, tmp_path / relative_path)
    assert Counter.load(tiny_model_directory, path).count(camera_directory / "frames/frame3.jpg").interval
    write_roi(camera_directory, width=100)
    with pytest.raises(InputError, match="out of date"):
        Counter.load(tiny_model_directory, path)


def test_the_roi_of_a_renamed_directory_is_applied_with_a_warning(run_count, camera_directory, calibration):
    renamed_directory = camera_directory.rename(camera_directory.with_name("copy"))
    (renamed_directory / "zones.csv").write_text("zone,x,y\nright,64,0\nright,128,0\nright,128,96\nright,64,96\n")
    write_roi(renamed_directory, width=64)

    result = run_count(renamed_directory, calibration)

    assert "roi.png is applied" in result.stderr
    assert [row["zones"]["right"]["count"] for row in parse_jsonl(result.stdout)] == [0] * 18


@pytest.mark.parametrize("relative_path", ["", "frames"])
def test_zones_and_perspective_added_after_calibrating_are_applied(
    run_count, camera_directory, calibration, relative_path
):
    (camera_directory / "zones.csv").write_text("zone,x,y\nall,0,0\nall,128,0\nall,128,96\nall,0,96\n")
    # From directly above at 16 pixels per metre, the frame covers 8 m by 6 m.
    np.save(camera_directory / "perspective.npy", np.full((96, 128), 16.0))
    row = parse_jsonl(run_count(camera_directory / relative_path, calibration).stdout)[3]
    assert row["zones"]["all"]["density"] == pytest.approx(row["count"] / 48, rel=1e-4)


def test_frames_of_the_calibrated_camera_have_no_flag(run_count, camera_directory, calibration):
    rows = parse_jsonl(run_count(camera_directory, calibration).stdout)
    assert [row["flags"] for row in rows] == [[]] * 18


def test_frames_of_another_camera_are_flagged_and_have_no_interval(run_count, dataset_directory, calibration):
    rows = parse_jsonl(run_count(dataset_directory / "new/yard", calibration).stdout)
    # A noisy frame has that flag instead.
    assert {flag for row in rows for flag in row["flags"]} == {"scene_mismatch", "too_noisy"}
    assert [row for row in rows if "low" in row] == []


def test_a_pickled_counter_keeps_its_calibration_zones_and_perspective(
    tiny_model_directory, camera_directory, calibration
):
    (camera_directory / "zones.csv").write_text(ZONES_CSV, encoding="utf-8")
    counter = Counter.load(tiny_model_directory, shutil.copy(calibration, camera_directory))
    pixels = read_pixels(camera_directory / "frames/frame3.jpg")
    expected = counter.count(pixels)

    content = pickle.dumps(counter)
    shutil.rmtree(camera_directory)
    actual = pickle.loads(content).count(pixels)

    assert expected.zones["右"].density is not None
    assert actual.count == expected.count
    assert actual.interval == expected.interval
    assert actual.zones == expected.zones


def test_invalid_zones_are_an_error_only_in_the_directory_that_is_counted(run_count, camera_directory, calibration):
    (camera_directory / "zones.csv").write_text("zone,x,y\nline,0,0\nline,9,9\n")
    assert run_count(camera_directory, calibration).exit_code == 2
    result = run_count(camera_directory / "frames/frame3.jpg", calibration)
    assert result.exit_code == 0
    assert "the calibration's zones are used instead" in result.stderr


def test_a_calibration_opens_after_its_adjacent_frames_are_deleted(run_count, camera_directory, calibration, tmp_path):
    frame_path = shutil.copy(camera_directory / "frames/frame3.jpg", tmp_path)
    for path in (camera_directory / "frames").iterdir():
        path.unlink()
    assert run_count(frame_path, shutil.copy(calibration, camera_directory)).exit_code == 0
