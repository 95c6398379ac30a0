from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from jaxcount.reporting.capture_times import localize_times, parse_name_time, parse_video_time, read_image_time
from tests.support.helpers import make_random_image
from tests.support.reports import write_photo


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20270110143005.jpg", "2027-01-10T14:30:05"),
        ("IMG_20270110_143005.jpg", "2027-01-10T14:30:05"),
        ("PXL_20270110_143005123.jpg", "2027-01-10T14:30:05.123"),
        ("cam2_2027-01-10_14-30-05.jpg", "2027-01-10T14:30:05"),
        ("2027_01_10_14_30_05_0001.jpg", "2027-01-10T14:30:05"),
        ("2027-01-10 14.30.05.jpg", "2027-01-10T14:30:05"),
        ("20270110_1430.jpg", "2027-01-10T14:30"),
        ("2027-01-10 14-30.jpg", "2027-01-10T14:30"),
        ("2027-01-10_14h30m05s.jpg", "2027-01-10T14:30:05"),
        ("Screenshot 2027-01-10 at 2.30.05\u202fPM.png", "2027-01-10T14:30:05"),
        ("2027-01-10 at 12.30.05 AM.png", "2027-01-10T00:30:05"),
        ("2027-01-10T14:30:05Z.jpg", "2027-01-10T14:30:05Z"),
        ("20270110T143005+0530.jpg", "2027-01-10T14:30:05+05:30"),
        ("20270110T143005-0500.jpg", "2027-01-10T14:30:05-05:00"),
        ("20270110_143005-0100.jpg", "2027-01-10T14:30:05"),
        ("ch01_20270110143005_20270110153005.mp4", "2027-01-10T14:30:05"),
        ("192.168.1.64_01_20270110143005123_TIMING.jpg", "2027-01-10T14:30:05.123"),
        ("door_1799591405.jpg", "2027-01-10T14:30:05Z"),
        ("1799591405250.jpg", "2027-01-10T14:30:05.250Z"),
        ("2027-01-10/14-30-05.jpg", "2027-01-10T14:30:05"),
        ("2027/01/10/14.30.jpg", "2027-01-10T14:30"),
    ],
)
def test_time_is_read_from_a_name(name, expected):
    assert parse_name_time(Path(name)).moment.isoformat() == datetime.fromisoformat(expected).isoformat()


@pytest.mark.parametrize(
    "name",
    [
        "frame12.jpg",
        "2027-01-10.jpg",
        "IMG-20270110-WA0001.jpg",
        "10-01-2027 14-30-05.jpg",
        "20270230_143005.jpg",
        "20270110/000123.jpg",
        "2027-01-10_09-00-00/01-02.jpg",
        "a1799591405f.jpg",
    ],
)
def test_name_without_an_unambiguous_time_has_none(name):
    assert parse_name_time(Path(name)) is None


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"DateTimeOriginal": "2026:05:01 08:00:00"}, "2026-05-01T08:00:00"),
        (
            {"DateTimeOriginal": "2026:05:01 08:00:00", "SubsecTimeOriginal": "5", "OffsetTimeOriginal": "-07:00"},
            "2026-05-01T08:00:00.500000-07:00",
        ),
        ({"DateTimeOriginal": "2026:05:01 08:00:00", "OffsetTimeOriginal": "   :  "}, "2026-05-01T08:00:00"),
        ({"DateTimeOriginal": "0000:00:00 00:00:00"}, "2027-01-10T14:30:05"),
    ],
)
def test_valid_exif_time_takes_precedence_over_the_name(tmp_path, tags, expected):
    path = write_photo(tmp_path / "20270110_143005.jpg", make_random_image((8, 8)), **tags)

    assert read_image_time(path).moment.isoformat() == expected


@pytest.mark.parametrize("text", ["1970-01-01T00:00:00.000000Z", "1904-01-01T00:00:00Z", "2027", ""])
def test_unset_creation_time_is_ignored(text):
    assert parse_video_time({"creation_time": text}) is None


@pytest.mark.parametrize(
    ("clock_times", "expected_steps"),
    [
        (["01:50", "02:20", "02:50", "02:20", "02:50", "03:20"], [1800] * 5),
        (["01:00", "02:00", "02:00", "03:00"], [3600] * 3),
        (["02:10", "02:10", "02:11"], [0, 60]),
    ],
)
def test_repeated_hour_is_resolved_by_the_order_of_the_files(clock_times, expected_steps):
    moments = [datetime.fromisoformat(f"2026-10-25T{text}") for text in clock_times]

    assert np.diff(localize_times(moments, ZoneInfo("Europe/Berlin"))).tolist() == expected_steps
