"""Writes overlay frames as a video, with a plot of the counts."""

import io
from array import array
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path

from PIL import Image

from jaxcount.geometry import round_up
from jaxcount.inference.estimate import Estimate
from jaxcount.storage import stage_atomically, write_atomically

type FrameWriter = Callable[[Image.Image, float, Estimate], None]

_TIME_BASE = Fraction(1, 1000)
# Frames that are closer than this could round to one timestamp.
_MIN_FRAME_INTERVAL_SECONDS = 2 * float(_TIME_BASE)
_MAX_MARKER_COUNT = 100


@contextmanager
def open_overlay_video(path: Path) -> Generator[FrameWriter]:
    """Write an MP4 file atomically, and a PNG plot with the same stem.

    Yields:
        A function that appends a frame, given its overlay, its time in seconds and its estimate.
    """
    import av

    times = array("d")
    # By zone name; "" is the whole frame.
    counts: dict[str, array[float]] = defaultdict(partial(array, "f"))
    with stage_atomically(path) as staging_path, av.open(f"file:{staging_path}", "w", "mp4") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast"})
        stream.time_base = _TIME_BASE
        stream.codec_context.time_base = _TIME_BASE

        def write_frame(overlay: Image.Image, seconds: float, estimate: Estimate) -> None:
            if times:
                seconds = max(seconds, times[-1] + _MIN_FRAME_INTERVAL_SECONDS)
            else:
                # H.264 requires even dimensions.
                stream.codec_context.width = round_up(overlay.width, 2)
                stream.codec_context.height = round_up(overlay.height, 2)
            frame = av.VideoFrame.from_image(overlay)
            frame.pts = round(seconds / _TIME_BASE)
            frame.time_base = _TIME_BASE
            container.mux(stream.encode(frame))
            times.append(seconds)
            counts[""].append(estimate.count)
            for name, zone in estimate.zones.items():
                counts[name].append(zone.count)

        yield write_frame
        container.mux(stream.encode())
    write_atomically(path.with_suffix(".png"), _render_count_plot(times, counts))


def _render_count_plot(times: Sequence[float], counts: Mapping[str, Sequence[float]]) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="seconds", ylabel="people")
    line_style = ".-" if len(times) < _MAX_MARKER_COUNT else "-"
    lines = [axes.plot(times, values, line_style)[0] for values in counts.values()]
    axes.set_ylim(bottom=0)
    legend = axes.legend(lines, [name or "whole frame" for name in counts])
    for text in legend.get_texts():
        text.set_parse_math(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
