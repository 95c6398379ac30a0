"""Plain-text tables for a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len

type TextTable = list[list[str]]


def escape_control_characters(text: str) -> str:
    """Return `text` if it is printable, or else its ASCII representation."""
    return text if text.isprintable() else ascii(text)


def format_table(table: Sequence[Sequence[str]], left: int = 1) -> str:
    """Align the columns of `table`, without truncating or wrapping any cell.

    Args:
        table: Rows of equal length.
        left: The number of leading columns that are left-aligned. The others are right-aligned.

    Returns:
        One line per row, with no trailing newline.
    """
    rows = [[escape_control_characters(cell) for cell in row] for row in table]
    column_widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def align_cell(column_index: int, cell: str) -> str:
        padding = " " * (column_widths[column_index] - cell_len(cell))
        return cell + padding if column_index < left else padding + cell

    lines = ["  ".join(align_cell(index, cell) for index, cell in enumerate(row)) for row in rows]
    return "\n".join(line.rstrip() for line in lines)
