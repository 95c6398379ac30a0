"""`report PATH...`, on videos and timed images."""

import base64
import io
import re

import numpy as np
import pytest

from tests.support.counting import parse_jsonl, read_pixels
from tests.support.reports import ZONES_CSV, read_report_rows, read_table, write_photo, write_recording
from tests.support.video_files import write_video


@pytest.fixture(scope="module")
def frames(dataset_directory):
    return [read_pixels(dataset_directory / f"new/lobby/frames/frame{index}.jpg") for index in range(4)]


@pytest.fixture
def page_path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def run_report(run_cli, tiny_model_directory, page_path):
    return lambda *arguments: run_cli("report", "--model", tiny_model_directory, "--out", page_path, *arguments)


def list_samples(page_path):
    """Return the time of day and the state of each row."""
    return [f"{row['time'][11:19]} {row['state']}" for row in read_report_rows(page_path)]


def list_ok_samples(minute, seconds):
    return [f"{minute}:{second:02} ok" for second in seconds]


def read_heat_map(page_path):
    (encoded_image,) = re.findall(r'src="data:image/jpeg;base64,(.*?)"', page_path.read_text())
    return read_pixels(io.BytesIO(base64.b64decode(encoded_image))).astype(float)


def test_counts_equal_those_of_count(run_report, run_cli, tiny_model_directory, frames, tmp_path, page_path):
    video = write_recording(tmp_path / "a.mp4", frames)
    (tmp_path / "zones.csv").write_text(ZONES_CSV)
    arguments = [video, "--zones", tmp_path / "zones.csv"]
    expected = parse_jsonl(run_cli("count", *arguments, "--model", tiny_model_directory, "--format=jsonl").stdout)
    expected_counts = [row["count"] for row in expected]
    limit = np.median(expected_counts)

    result = run_report(*arguments, "--start=2027-01-04 09:00+05:30", f"--limit={limit}")

    assert f"wrote {page_path}" in result.stderr
    rows = read_report_rows(page_path)
    assert rows[1]["time"] == "2027-01-04T09:00:01.000+05:30"
    assert [float(row["count"]) for row in rows] == pytest.approx(expected_counts, abs=1e-3)
    zone_counts = [float(row["count"]) for row in read_report_rows(page_path, "Door")]
    assert zone_counts == pytest.approx([row["zones"]["Door"]["count"] for row in expected], abs=1e-3)
    assert read_table(page_path, "hours")[0][1:3] == [f"{np.mean(expected_counts):.1f}", f"{max(expected_counts):.1f}"]
    assert read_table(page_path, "limits")[0][1:3] == ["2 s", "50%"]


def test_black_frames_are_flagged_and_not_zero(run_report, frames, tmp_path, page_path):
    video = write_recording(tmp_path / "a.mp4", [*frames[:2], 0 * frames[0], frames[2]])

    run_report(video, "--start=2027-01-04 09:00")

    assert [row["count"] == "" for row in read_report_rows(page_path)] == [False, False, True, False]
    assert read_table(page_path, "outage-totals") == [["Flagged: blank, too_dark", "1 s"]]


def test_recordings_are_ordered_by_their_metadata(run_report, frames, tmp_path, page_path):
    write_recording(tmp_path / "a.mp4", frames, "2027-01-04T09:10:00Z")
    write_recording(tmp_path / "b.mkv", frames, "2027-01-04T09:00:00Z")

    run_report(tmp_path, "--timezone=Europe/Paris", "--interval=2s")

    expected = [*list_ok_samples("10:00", [0, 2]), "10:00:04 gap", *list_ok_samples("10:10", [0, 2])]
    assert list_samples(page_path) == expected


@pytest.mark.parametrize(
    ("names", "starts", "expected_second_start"),
    [
        (["b.mp4", "a.mp4"], ["09:00"], "09:00:04"),
        (["b.mp4", "a.mp4"], ["09:00", "11:00"], "11:00:00"),
        (["20200101_050000.mp4", "20200101_053000.mp4"], ["09:00"], "09:30:00"),
    ],
)
def test_start_applies_to_several_recordings(
    run_report, frames, tmp_path, page_path, names, starts, expected_second_start
):
    paths = [write_recording(tmp_path / name, frames) for name in names]

    run_report(*paths, *(f"--start=2027-01-04 {start}" for start in starts))

    first_times = {row["source"]: row["time"][11:19] for row in reversed(read_report_rows(page_path))}
    assert [first_times[name] for name in names] == ["09:00:00", expected_second_start]


def test_overlap_of_one_camera_is_counted_once(run_report, frames, tmp_path, page_path):
    write_recording(tmp_path / "20270104_090000.mp4", frames)
    write_recording(tmp_path / "20270104_090002.mp4", frames[2:] + frames[:2])

    run_report(tmp_path, "--limit=0.001")

    assert list_samples(page_path) == list_ok_samples("09:00", range(6))
    assert read_table(page_path, "limits")[0][1] == "6 s"


def test_concurrent_cameras_are_reported_separately(run_report, frames, dataset_directory, tmp_path, page_path):
    yard_frames = [read_pixels(dataset_directory / "new/yard/frames/frame0.jpg")] * 4
    for time in ("090000", "090004"):
        write_recording(tmp_path / f"lobby_20270104_{time}.mp4", frames)
        write_recording(tmp_path / f"yard_20270104_{time}.mp4", yard_frames)

    run_report(tmp_path)

    rows = read_report_rows(page_path)
    assert [row["camera"] for row in rows] == ["lobby"] * 8 + ["yard"] * 8
    assert [row["source"].split("_")[0] for row in rows] == [row["camera"] for row in rows]


def test_unknown_clock_time_is_not_invented(run_report, frames, tmp_path, page_path):
    result = run_report(write_recording(tmp_path / "a.mp4", frames))

    assert "pass --start" in result.stderr
    assert "The clock time is unknown" in page_path.read_text()
    assert [float(row["time"]) for row in read_report_rows(page_path)] == [0, 1, 2, 3]


def test_images_are_timed_by_exif_in_their_own_offset(run_report, frames, tmp_path, page_path):
    for index, minute in enumerate([2, 0, 1, 30]):
        time = f"2027:01:04 09:{minute:02}:00"
        write_photo(tmp_path / f"{index}.jpg", frames[0], DateTimeOriginal=time, OffsetTimeOriginal="+09:00")

    run_report(tmp_path)

    assert list_samples(page_path) == ["09:00:00 ok", "09:01:00 ok", "09:02:00 ok", "09:03:00 gap", "09:30:00 ok"]
    assert [row["source"] for row in read_report_rows(page_path)] == ["1.jpg", "2.jpg", "0.jpg", "", "3.jpg"]


def test_bad_files_are_listed_and_the_rest_are_counted(run_report, frames, tmp_path, page_path):
    for index in range(4):
        write_photo(tmp_path / f"2027-01-04_09-0{index}.jpg", frames[index])
    (tmp_path / "2027-01-04_09-02.jpg").write_bytes(b"corrupt")
    write_photo(tmp_path / "logo.jpg", frames[0])

    result = run_report(tmp_path)

    assert result.exit_code == 2
    assert result.stderr.count("error:") == 2
    assert list_samples(page_path) == ["09:00:00 ok", "09:01:00 ok", "09:02:00 gap", "09:03:00 ok"]
    assert "logo.jpg: has no time" in page_path.read_text()


def test_untimed_images_need_an_interval(run_report, frames, tmp_path, page_path):
    for index in (1, 2, 10):
        write_photo(tmp_path / f"frame{index}.jpg", frames[0])

    result = run_report(tmp_path, "--start=2027-01-04 09:00")

    assert result.stderr.count("error:") == 1
    assert "--interval" in result.stderr
    assert not page_path.exists()
    assert run_report(tmp_path, "--start=2027-01-04 09:00", "--interval=20s").exit_code == 0
    assert list_samples(page_path) == list_ok_samples("09:00", [0, 20, 40])
    assert read_report_rows(page_path)[-1]["source"] == "frame10.jpg"


def test_camera_directories_start_together(run_report, frames, tmp_path, page_path):
    for name in ("lobby", "yard"):
        write_photo(tmp_path / name / "frames/1.jpg", frames[0])

    run_report(tmp_path, "--start=2027-01-04 09:00", "--interval=1m")

    assert list_samples(page_path) == ["09:00:00 ok"] * 2


def test_truncated_video_ends_in_a_gap(run_report, frames, tmp_path, page_path):
    video = write_video(tmp_path / "a.mkv", frames[:1] * 9, "ffv1", rate=1)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])

    assert run_report(video, "--start=2027-01-04 09:00").exit_code == 2
    assert list_samples(page_path) == [*list_ok_samples("09:00", range(4)), "09:00:04 gap"]


def test_start_in_an_implausible_year_is_rejected(run_report, frames, tmp_path):
    result = run_report(write_recording(tmp_path / "a.mp4", frames), "--start=9999-12-31T23:59:59")

    assert "--start must be in the years 1970 to 2999" in result.stderr


def test_sequence_number_after_a_date_is_not_a_time(run_report, frames, tmp_path):
    for index in (1, 2):
        write_photo(tmp_path / f"20270104_000{index}.jpg", frames[0])

    assert "has no time in its EXIF data or name" in run_report(tmp_path).stderr


def test_ambiguous_limit_is_rejected(run_report, capsys):
    with pytest.raises(SystemExit):
        run_report("a.mp4", "--limit=1,200")

    assert "may denote thousands or decimals" in capsys.readouterr().err


def test_blur_removes_detail_from_the_heat_map(run_report, frames, tmp_path, page_path):
    video = write_recording(tmp_path / "20270104_090000.mp4", frames)
    run_report(video)
    sharp_image = read_heat_map(page_path)

    run_report(video, "--blur")

    assert np.diff(read_heat_map(page_path), axis=1).std() < 0.95 * np.diff(sharp_image, axis=1).std()
