"""A CSV reader that tolerates the dialects of spreadsheets and hand editing, and a writer that escapes formulas."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcount import limits
from jaxcount.errors import InputError, wrap_read_errors

_MAX_HEADER_LINE = 50
_DELIMITERS = ",;\t| "
_FORMULA_PREFIXES = tuple("=+-@\t\r")
# The separator in `1,234` or `1.234` may be a decimal or a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DIGIT_GROUP_SEPARATOR = re.compile(r"(?<=\d)[ '](?=\d{3}\b)")
# Appended as a last line. An unclosed quotation mark absorbs it into another cell.
_SENTINEL = "\0end"


class CsvTable(NamedTuple):
    """The non-empty rows of a CSV file.

    Attributes:
        path: The file.
        line_numbers: The line on which each row starts, counted from 1.
        text_columns: The cells of each requested text column.
        numbers: A (rows, columns) array of the requested numeric columns, with NaN for an empty cell.
    """

    path: Path
    line_numbers: np.ndarray
    text_columns: list[list[str]]
    numbers: np.ndarray

    def format_location(self, row: int) -> str:
        """Return the file and the line of `row`, as the prefix of an error message."""
        return f"{self.path}, line {self.line_numbers[row]}"

    def reject_rows(self, is_invalid: np.ndarray | Sequence[bool], cause: str) -> None:
        """Raise an `InputError` with `cause` for the first row where `is_invalid` is true, if any."""
        if np.any(is_invalid):
            raise InputError(f"{self.format_location(int(np.argmax(is_invalid)))}: {cause}")

    def group_rows_by_name(self, entity: str) -> dict[str, list[int]]:
        """Return the row indices for each name in the first text column. Errors call its values `entity` names."""
        rows_by_name: dict[str, list[int]] = {}
        for row, name in enumerate(self.text_columns[0]):
            rows_by_name.setdefault(name, []).append(row)
        if "" in rows_by_name:
            raise InputError(f"{self.format_location(rows_by_name[''][0])}: the {entity}'s name is missing")
        return {_unescape_formula(name): rows for name, rows in rows_by_name.items()}


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    column_names: list[str]


def read_table(
    path: Path, text_names: Sequence[str], number_names: Sequence[str], optional_number_names: Sequence[str] = ()
) -> CsvTable:
    """Read columns of a CSV file by name, detecting its header line, delimiter and decimal separator.

    Args:
        path: A UTF-8 file.
        text_names: Required text columns, in lower case with underscores.
        number_names: Required numeric columns.
        optional_number_names: Numeric columns that are all NaN if the header lacks them.

    Returns:
        The table, with the columns in the requested order.

    Raises:
        InputError: The file is malformed or ambiguous. The message names the line.
    """
    required_names = [*text_names, *number_names]
    with wrap_read_errors(path, "a table"):
        lines = io.StringIO(limits.read_text(path, limits.MAX_TABLE_BYTES))
        header = _find_header(path, lines, required_names)
        line_numbers, columns = _read_columns(path, lines, header, [*required_names, *optional_number_names])
    text_columns = columns[: len(text_names)]
    number_columns = columns[len(text_names) :]
    decimal_separator = _detect_decimal_separator(header.delimiter, number_columns)
    values = [_parse_numbers(column, decimal_separator, path, line_numbers) for column in number_columns]
    numbers = np.array(values).reshape(len(values), len(line_numbers)).T
    return CsvTable(path, line_numbers, text_columns, numbers)


def is_formula(cell: str) -> bool:
    """Return whether a spreadsheet would evaluate `cell`, ignoring any leading apostrophes."""
    return cell.lstrip("'").startswith(_FORMULA_PREFIXES)


def encode_csv(rows: Iterable[Sequence[object]]) -> str:
    """Encode `rows` as CSV, with an apostrophe before each string that a spreadsheet would evaluate."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows(
        [f"'{cell}" if isinstance(cell, str) and is_formula(cell) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()


def _unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if is_formula(cell) else cell


def _normalize_column_name(cell: str) -> str:
    return re.sub("[ -]", "_", cell.lower().lstrip("\ufeff#").strip())


def _find_header(path: Path, lines: Iterator[str], required_names: list[str]) -> _Header:
    """Consume `lines` up to the first that has all of `required_names` under some delimiter."""
    for line_number, line in enumerate(itertools.islice(lines, _MAX_HEADER_LINE), start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_normalize_column_name(cell) for cell in cells]
            if not set(required_names) <= set(names):
                continue
            if duplicates := [name for name in required_names if names.count(name) > 1]:
                raise InputError(f"{path}, line {line_number}: two columns are named {duplicates[0]!r}")
            while not names[-1]:
                names.pop()
            return _Header(line_number, delimiter, names)
    raise InputError(f"{path}: no header row with the columns {', '.join(required_names)}")


def _read_cells(path: Path, lines: Iterator[str], header: _Header) -> tuple[np.ndarray, list[str]]:
    """Return each row's first line number, and all cells in row-major order with short rows padded."""
    reader = csv.reader(itertools.chain(lines, [_SENTINEL]), delimiter=header.delimiter, skipinitialspace=True)
    column_count = len(header.column_names)
    cells = []
    line_offsets = [0]
    for row in reader:
        if len(row) != column_count:
            if "".join(row[column_count:]).strip():
                raise InputError(
                    f"{path}, line {header.line_number + reader.line_num}: more cells than the header has columns; "
                    "is a decimal comma unquoted?"
                )
            row = (row + [""] * column_count)[:column_count]
        cells += row
        line_offsets.append(reader.line_num)
    line_numbers = header.line_number + 1 + np.array(line_offsets[:-1])
    if cells[-column_count] != _SENTINEL:
        raise InputError(f"{path}, line {line_numbers[-1]}: a quotation mark is never closed")
    del cells[-column_count:]
    return line_numbers[:-1], cells


def _read_columns(
    path: Path, lines: Iterator[str], header: _Header, names: list[str]
) -> tuple[np.ndarray, list[list[str]]]:
    """Return the line numbers and the columns `names` of the rows that contain data."""
    line_numbers, cells = _read_cells(path, lines, header)
    column_count = len(header.column_names)
    columns_by_name = {
        name: list(map(str.strip, cells[header.column_names.index(name) :: column_count]))
        for name in names
        if name in header.column_names
    }
    is_data_row = _find_data_rows(columns_by_name)
    empty_column = [""] * len(is_data_row)
    columns = [list(itertools.compress(columns_by_name.get(name, empty_column), is_data_row)) for name in names]
    return line_numbers[np.array(is_data_row, bool)], columns


def _find_data_rows(columns_by_name: dict[str, list[str]]) -> list[bool]:
    """Return False for each row that is empty, or that repeats the header as in concatenated files."""
    names = list(columns_by_name)
    first_column = columns_by_name[names[0]]
    # The first cell rules out most rows, which is much faster than testing every cell.
    candidate_cells = {cell for cell in set(first_column) if _normalize_column_name(cell) in ("", names[0])}
    is_data_row = [True] * len(first_column)
    for row, first_cell in enumerate(first_column):
        if first_cell in candidate_cells:
            cells = [column[row] for column in columns_by_name.values()]
            is_data_row[row] = any(cells) and [_normalize_column_name(cell) for cell in cells] != names
    return is_data_row


def _detect_decimal_separator(delimiter: str, columns: list[list[str]]) -> str | None:
    """Return the decimal separator of the first unambiguous number, or None if the file does not determine it."""
    for cell in itertools.chain.from_iterable(zip(*columns, strict=True)):
        if ("." in cell or "," in cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell):
            return re.findall("[.,]", cell)[-1]
    return "." if delimiter == "," else None


def _parse_numbers(cells: list[str], decimal_separator: str | None, path: Path, line_numbers: np.ndarray) -> np.ndarray:
    if decimal_separator == ".":
        # Fast path for a column in which every cell is empty or a finite Python float.
        with suppress(ValueError):
            values = np.array([float(cell or "nan") for cell in cells])
            if len(cells) - np.isfinite(values).sum() == cells.count(""):
                return values
    numbered_cells = zip(cells, line_numbers, strict=True)
    return np.array([_parse_number(cell, decimal_separator, path, line_number) for cell, line_number in numbered_cells])


def _parse_number(cell: str, decimal_separator: str | None, path: Path, line_number: int) -> float:
    if not cell:
        return math.nan
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    text = _DIGIT_GROUP_SEPARATOR.sub("", text)
    if decimal_separator:
        thousands_pattern = "," if decimal_separator == "." else r"\."
        text = re.sub(rf"(?<=\d){thousands_pattern}(?=\d{{3}}\b)", "", text)
    elif _AMBIGUOUS_NUMBER.fullmatch(text):
        raise InputError(
            f"{path}, line {line_number}: the separator in {cell!r} may denote thousands or decimals; "
            "write numbers without a thousands separator"
        )
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{path}, line {line_number}: {cell!r} is not a number")
    return value
