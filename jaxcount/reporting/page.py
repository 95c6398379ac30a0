"""Renders a report's sections as one HTML page, which has no scripts and loads nothing."""

import base64
from collections.abc import Sequence
from datetime import datetime

import jinja2

from jaxcount.monitoring.periods import Period
from jaxcount.reporting.clock import Clock, format_duration
from jaxcount.reporting.sections import CameraSection
from jaxcount.reporting.timeline import GAP, Condition

# A page that starts with this is a report, which a later one may replace.
PAGE_PREFIX = '<!doctype html>\n<html lang="en" data-generator="jaxcount report">\n'


def render_page(sections: Sequence[CameraSection], problems: Sequence[str], clock: Clock, csv_name: str) -> str:
    """Render the report.

    Args:
        sections: Each camera's section; at least one.
        problems: The errors of the inputs that were not counted.
        clock: The time zone.
        csv_name: The name of the CSV file beside the page.

    Returns:
        The HTML document.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcount.reporting", "static"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["clock"] = clock  # ty: ignore[invalid-assignment]
    environment.filters |= {
        "duration": format_duration,
        "number": "{:,.1f}".format,
        "percent": _format_percentage,
        "condition": _describe_condition,
        "base64": lambda content: base64.b64encode(content).decode(),
        "unix_time": lambda text: datetime.fromisoformat(text).timestamp(),
    }
    period = Period(min(section.period.start for section in sections), max(section.period.end for section in sections))
    template = environment.get_template("report.html")
    return PAGE_PREFIX + template.render(cameras=sections, period=period, problems=problems, csv_name=csv_name)


def _format_percentage(fraction: float) -> str:
    """Only none rounds to 0%, and only all to 100%."""
    if 0 < fraction < 0.005:
        return "<1%"
    if 0.995 <= fraction < 1 - 1e-6:
        return ">99%"
    return f"{fraction:.0%}"


def _describe_condition(condition: Condition) -> str:
    if condition == GAP:
        return "Gap: no data"
    if condition.flags:
        return f"Flagged: {', '.join(condition.flags)}"
    return f"Gap: camera {condition.state}"
