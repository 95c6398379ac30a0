"""The building blocks of a self-contained HTML page: tables, embedded images and figures."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from jaxcount.text_tables import TextTable

# The names of runs, cameras and stages are plain text, so they must not be parsed as TeX.
PLOT_SETTINGS: dict[Any, bool] = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .15rem .9rem; text-align: left; white-space: nowrap }
.number { text-align: right }
tr:has(td:first-child:not(:empty)) { border-top: 1px solid #d0d7de }
img { max-width: 100% }
figure { display: inline-block; margin: .3rem; vertical-align: top }
.note { background: #fff6d6; padding: .5rem .9rem }
"""


def render_page(title: str, note: str, sections: Mapping[str, str]) -> str:
    """Render a document.

    Args:
        title: The page's title, as plain text.
        note: Plain text to highlight below the title, or "".
        sections: HTML by heading. An empty section is omitted.

    Returns:
        The HTML document.
    """
    body = "".join(f"<h2>{escape(heading)}</h2>{content}" for heading, content in sections.items() if content)
    note_html = f"<p class=note>{escape(note)}</p>" if note else ""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>{note_html}{body}</html>"
    )


def render_table(table: TextTable, text_column_count: int) -> str:
    """Render a header and its rows. The columns after the first `text_column_count` are right-aligned."""
    header, *rows = table
    body = "".join(_render_row("td", row, text_column_count) for row in rows)
    return f"<table>{_render_row('th', header, text_column_count)}{body}</table>"


def render_image(content: bytes, image_format: str, description: str) -> str:
    """Render an `img` element that embeds the encoded image `content`."""
    encoded_content = base64.b64encode(content).decode()
    return f'<img alt="{escape(description)}" src="data:image/{image_format};base64,{encoded_content}">'


def render_figure(figure: Figure, description: str) -> str:
    """Render an `img` element that embeds `figure`. Call this with `PLOT_SETTINGS` in effect."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return render_image(buffer.getvalue(), "png", description)


def _render_row(tag: str, cells: Sequence[str], text_column_count: int) -> str:
    content = "".join(
        f"<{tag}{'' if index < text_column_count else ' class=number'}>{escape(cell)}</{tag}>"
        for index, cell in enumerate(cells)
    )
    return f"<tr>{content}</tr>"
