"""Reads when an image or a recording was made, from its metadata or its name."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

from PIL.ExifTags import Base as ExifTag

from jaxcount.data.images import read_exif_tags

METADATA_ORIGIN = "metadata"
NAME_ORIGIN = "file name"

# Devices write 1904, 1970 or 1980 when their clock is not set.
_VALID_YEARS = range(1990, 2100)
# In order of precedence. Apple's tag survives editing and exporting, which reset `creation_time`.
_VIDEO_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")
# The tags of the time, of its fraction of a second and of its UTC offset.
_EXIF_CAPTURE_TAGS = (
    (ExifTag.DateTimeOriginal, ExifTag.SubsecTimeOriginal, ExifTag.OffsetTimeOriginal),
    (ExifTag.DateTimeDigitized, ExifTag.SubsecTimeDigitized, ExifTag.OffsetTimeDigitized),
)
_EXIF_MODIFICATION_TAGS = (ExifTag.DateTime, ExifTag.SubsecTime, ExifTag.OffsetTime)

_DATE_TIME_PATTERN = re.compile(
    r"""
    (?<!\d) (?P<year>(?:19|20)\d\d) [-_.:/]? (?P<month>[01]\d) [-_.:/]? (?P<day>[0-3]\d)
    (?:\ at\ |[-_.T\ /]{0,3})
    (?P<hour>[0-2]\d|\d(?=[.:])) (?P<separator>[-_.:h\ ]?) (?P<minute>[0-5]\d)
    (?: (?:(?P=separator)|m) (?P<second>[0-5]\d) (?:\.(?P<fraction>\d{1,9})|(?P<milliseconds>\d{3}))? )?
    (?: \s?(?P<meridiem>[AP]M)(?![a-z]) | (?P<offset>Z(?![a-z])|\+[01]\d:?[0-5]\d|-[01]\d:[0-5]\d) )?
    (?!\d)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Only in ISO 8601 is "-0500" an offset. Elsewhere it is more likely a sequence number.
_ISO_NEGATIVE_OFFSET_PATTERN = re.compile(r"(T[\d:.-]{6,}-[01]\d)([03]0|45)(?!\d)")
# Seconds or milliseconds from 2011 to 2036.
_UNIX_TIME_PATTERN = re.compile(r"(?<![^\W_])(?P<seconds>(?:1[3-9]|20)\d{8})(?:\.?(?P<milliseconds>\d{3}))?(?![^\W_])")
# As in 2027/01/10/14-30-00.jpg.
_MAX_DATE_DIRECTORY_DEPTH = 3
# Equal times this soon after the previous one are a burst, not a repeated hour.
_MAX_BURST_STEP_SECONDS = 60


class CaptureTime(NamedTuple):
    """A file's time, which is naive if the file has no UTC offset, and where it was read, such as "EXIF"."""

    moment: datetime
    origin: str

    @property
    def stated_timezone(self) -> tzinfo | None:
        """The UTC offset of the camera's clock, if known. Many formats store UTC wherever the camera is."""
        return self.moment.tzinfo if self.moment.utcoffset() else None


def read_image_time(path: Path) -> CaptureTime | None:
    """Return the EXIF capture time, or else the time in the name, or else the EXIF modification time.

    Raises:
        InputError: `path` is not an image.
    """
    tags = read_exif_tags(path)
    capture_times = (_parse_exif_time(tags, tag_group) for tag_group in _EXIF_CAPTURE_TAGS)
    return (
        next(filter(None, capture_times), None)
        or parse_name_time(path)
        or _parse_exif_time(tags, _EXIF_MODIFICATION_TAGS)
    )


def parse_video_time(tags: Mapping[str, str]) -> CaptureTime | None:
    """Return the creation time in a video's metadata, if it has a valid one."""
    lowercase_tags = {name.lower(): value for name, value in tags.items()}
    for name in _VIDEO_TIME_TAGS:
        if moment := _search_date_time(lowercase_tags.get(name, "")):
            return CaptureTime(moment, METADATA_ORIGIN)
    return None


def parse_name_time(path: Path) -> CaptureTime | None:
    """Return the time in a file's name, whose date has the year first and may be in the names of its directories.

    Example:
        >>> parse_name_time(Path("door_20270110_143005.jpg")).moment.isoformat()
        '2027-01-10T14:30:05'
    """
    moment = _search_date_time(path.stem) or _search_unix_time(path.stem)
    # Without separators, the name could be a frame number.
    if not moment and re.match(r"\d\d[-_.:h]\d\d", path.stem):
        directories = path.absolute().parent.parts[-_MAX_DATE_DIRECTORY_DEPTH:]
        moment = _search_date_time("/".join([*directories, path.stem]), min_end=len("/".join(directories)) + 1)
    return CaptureTime(moment, NAME_ORIGIN) if moment else None


def get_name_label(path: Path) -> str:
    """Return a file's name without its time and later sequence numbers, which often names the camera; or else ""."""
    match = _DATE_TIME_PATTERN.search(path.stem) or _UNIX_TIME_PATTERN.search(path.stem)
    if not match:
        return ""
    suffix = re.sub(r"(?<![^\W_])\d+", "", path.stem[match.end() :])
    return (path.stem[: match.start()] + suffix).strip("-_. ()")


def has_ambiguous_name(path: Path) -> bool:
    """Return whether a name such as 20270110_0012 may end in a sequence number, rather than in the time 00:12."""
    return bool(re.search(r"(?<!\d)\d{4}\D?\d\d\D?\d\d[-_ ]00\d\d$", path.stem))


def localize_times(moments: Sequence[datetime], timezone: tzinfo) -> list[float]:
    """Convert the times of one camera's files to Unix times.

    Args:
        moments: The times, in the order of the files' names. Naive ones are in `timezone`.
        timezone: The camera's time zone.

    Returns:
        The Unix times. In the hour that occurs twice at the end of daylight saving time, a time that does not follow
        its predecessor is the second occurrence.
    """
    times: list[float] = []
    for moment in moments:
        aware_moment = moment if moment.tzinfo else moment.replace(tzinfo=timezone)
        time = aware_moment.timestamp()
        repeated_time = aware_moment.replace(fold=1).timestamp()
        if times and time <= times[-1] <= repeated_time:
            is_sparse = len(times) > 1 and times[-1] - times[-2] > _MAX_BURST_STEP_SECONDS
            if time < times[-1] or is_sparse:
                time = repeated_time
        times.append(time)
    return times


def _parse_exif_time(tags: Mapping[int, object], tag_group: tuple[int, int, int]) -> CaptureTime | None:
    text, fraction, offset = (str(tags.get(tag, "")).strip("\0 ") for tag in tag_group)
    moment = _search_date_time(f"{text}.{fraction}{offset}" if fraction.isdecimal() else text + offset)
    return CaptureTime(moment, "EXIF") if moment else None


def _search_date_time(text: str, min_end: int = 0) -> datetime | None:
    """Return the first valid date and time in `text` that ends after the index `min_end`."""
    for match in _DATE_TIME_PATTERN.finditer(_ISO_NEGATIVE_OFFSET_PATTERN.sub(r"\1:\2", text)):
        if match.end() <= min_end or int(match["year"]) not in _VALID_YEARS:
            continue
        hour = int(match["hour"])
        if match["meridiem"]:
            hour = hour % 12 + (12 if match["meridiem"].upper() == "PM" else 0)
        seconds = f"{match['second'] or '00'}.{match['fraction'] or match['milliseconds'] or 0}"
        date = f"{match['year']}-{match['month']}-{match['day']}"
        offset = (match["offset"] or "").upper()
        with suppress(ValueError):
            return datetime.fromisoformat(f"{date}T{hour:02}:{match['minute']}:{seconds}{offset}")
    return None


def _search_unix_time(text: str) -> datetime | None:
    match = _UNIX_TIME_PATTERN.search(text)
    return datetime.fromtimestamp(float(f"{match['seconds']}.{match['milliseconds'] or 0}"), UTC) if match else None
