"""Formats counts as a text table, CSV or JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxcount.data.csv_tables import encode_csv, is_formula
from jaxcount.inference.estimate import Estimate, encode_estimate
from jaxcount.text_tables import escape_control_characters

_MIN_COLUMN_WIDTH = 9
_POINT_TITLES = ("x", "y", "size")
_POINT_DECIMALS = 1


class Row(NamedTuple):
    """One result. A video frame also has its number, its time and its RGB pixels."""

    path: Path
    estimate: Estimate
    frame: int | None = None
    seconds: float | None = None
    pixels: np.ndarray | None = None


@dataclass(frozen=True)
class RowFormatter:
    """Formats rows one at a time, so the columns are fixed in advance.

    Attributes:
        output_format: The value of --format.
        has_video: Adds the columns `frame` and `seconds`.
        has_intervals: Adds the columns `low` and `high`.
        zones: Each zone's name, and whether it has the columns `density` and `peak`.
        has_points: Adds `points` to JSON. A table or CSV has a line per head, with the columns `x`, `y` and `size`.
    """

    output_format: Literal["table", "csv", "jsonl"]
    has_video: bool
    has_intervals: bool
    zones: Mapping[str, bool]
    has_points: bool = False

    def format_header(self) -> str | None:
        """Return the header line, or None if the format has none."""
        if self.output_format == "jsonl":
            return None
        if self.output_format == "csv":
            return _format_csv_lines([["source", *self._list_titles()]])
        return self._format_table_line(self._list_table_titles(), "source")

    def format_row(self, row: Row) -> str:
        """Return the row's line, or its line for each head, without a final line terminator."""
        source = str(row.path)
        if self.output_format == "jsonl":
            point_fields = {"points": _round_points(row.estimate)} if self.has_points else {}
            return json.dumps({"source": source, **_encode_row(row), **point_fields})
        if self.output_format == "csv":
            # With "./", a name such as =1+1.jpg is the same path, and a spreadsheet does not evaluate it.
            safe_source = f"./{source}" if is_formula(source) else source
            return _format_csv_lines([[safe_source, *cells] for cells in self._format_lines(row, decimals=4)])
        safe_source = escape_control_characters(source)
        return "\n".join(self._format_table_line(cells, safe_source) for cells in self._format_lines(row, decimals=1))

    def _iterate_fields(self) -> Iterator[str]:
        if self.has_video:
            yield from ("frame", "seconds")
        yield "count"
        if self.has_intervals:
            yield from ("low", "high")

    def _iterate_zone_fields(self) -> Iterator[tuple[str, str]]:
        for name, has_density in self.zones.items():
            yield name, "count"
            if has_density:
                yield from ((name, "density"), (name, "peak"))

    def _list_titles(self) -> list[str]:
        zone_titles = [f"{name} {field}" for name, field in self._iterate_zone_fields()]
        point_titles = _POINT_TITLES if self.has_points else ()
        return [*self._iterate_fields(), *zone_titles, "flags", *point_titles]

    def _list_table_titles(self) -> list[str]:
        return [escape_control_characters(title).rjust(_MIN_COLUMN_WIDTH) for title in self._list_titles()]

    def _format_lines(self, row: Row, decimals: int) -> list[list[str]]:
        """Return the cells of each line. As in points.csv, a frame with no head has one line with an empty point."""
        cells = self._format_cells(row, decimals)
        if not self.has_points:
            return [cells]
        points = _round_points(row.estimate) or [[""] * len(_POINT_TITLES)]
        return [[*cells, *map(str, point)] for point in points]

    def _format_cells(self, row: Row, decimals: int) -> list[str]:
        fields = _encode_row(row)
        zones = fields.get("zones", {})
        values = [fields.get(field) for field in self._iterate_fields()]
        values += [zones.get(name, {}).get(field) for name, field in self._iterate_zone_fields()]
        return [*(_format_number(value, decimals) for value in values), " ".join(row.estimate.flags)]

    def _format_table_line(self, cells: Iterable[str], source: str) -> str:
        aligned_cells = [cell.rjust(len(title)) for cell, title in zip(cells, self._list_table_titles(), strict=True)]
        return f"{' '.join(aligned_cells)}  {source}"


def _encode_row(row: Row) -> dict[str, Any]:
    video_fields = {} if row.frame is None else {"frame": row.frame, "seconds": row.seconds}
    return video_fields | encode_estimate(row.estimate)


def _round_points(estimate: Estimate) -> list[list[float]]:
    return estimate.points.round(_POINT_DECIMALS).tolist()


def _format_number(value: float | None, decimals: int) -> str:
    if value is None:
        return ""
    return f"{value:.{decimals}f}" if isinstance(value, float) else str(value)


def _format_csv_lines(lines: list[list[str]]) -> str:
    return encode_csv(lines).removesuffix("\n")
