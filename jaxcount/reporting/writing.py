"""Writes a report's two files, without replacing any that jaxcount did not write."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from jaxcount.errors import InputError
from jaxcount.monitoring.config import AlertRule
from jaxcount.reporting.clock import Clock
from jaxcount.reporting.csv_export import CSV_HEADER, export_timeline
from jaxcount.reporting.page import PAGE_PREFIX, render_page
from jaxcount.reporting.sections import CameraCounts, build_camera_section
from jaxcount.storage import stage_atomically

_PAGE_SUFFIXES = (".html", ".htm", "")


def get_csv_path(page_path: Path) -> Path:
    return page_path.with_suffix(".csv")


def check_output_paths(page_path: Path, force: bool) -> None:
    """Check that a report can be written to `page_path`, and its CSV file beside it.

    Args:
        page_path: The value of --out.
        force: Whether files that are not reports may be replaced.

    Raises:
        InputError: `page_path` is not an HTML file's name, or either path is a directory or an unrelated file.
    """
    if page_path.is_dir() or page_path.suffix.lower() not in _PAGE_SUFFIXES:
        raise InputError(f"{page_path}: --out must name an HTML file, such as report.html")
    for path, prefix in ((page_path, PAGE_PREFIX), (get_csv_path(page_path), CSV_HEADER)):
        if not path.exists():
            continue
        if not path.is_file():
            raise InputError(f"{path}: exists, and is not a regular file; choose another --out")
        with path.open("rb") as file:
            start = file.read(len(prefix))
        if start and start != prefix.encode() and not force:
            raise InputError(
                f"{path}: exists, and was not written by `jaxcount report`; choose another --out, or pass --force"
            )


def write_report(
    page_path: Path,
    cameras: Iterable[CameraCounts],
    rules: Sequence[AlertRule],
    clock: Clock,
    problems: Sequence[str] = (),
    force: bool = False,
) -> None:
    """Write the page and the CSV file. If `cameras` raises, both paths are left as they were.

    Args:
        page_path: The HTML file.
        cameras: Each camera's counts; at least one. Only one camera's samples are held at a time.
        rules: The limits.
        clock: The time zone.
        problems: The errors to list on the page. It is read after `cameras` is exhausted.
        force: Whether files that are not reports may be replaced.
    """
    csv_path = get_csv_path(page_path)
    sections = []
    with stage_atomically(page_path) as staged_page_path, stage_atomically(csv_path) as staged_csv_path:
        with _create_text_file(staged_csv_path) as csv_file:
            csv_file.write(CSV_HEADER)
            for counts in cameras:
                csv_file.writelines(export_timeline(counts.name, counts.timeline, counts.period, clock))
                sections.append(build_camera_section(counts, rules, clock))
        with _create_text_file(staged_page_path) as page_file:
            page_file.write(render_page(sections, problems, clock, csv_path.name))
        # Counting may have taken hours.
        check_output_paths(page_path, force)


def _create_text_file(path: Path) -> TextIO:
    # A file name that is not valid UTF-8 is escaped.
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
