"""Inputs and parsers for the tests of `jaxcount report`."""

import html
import re
from datetime import datetime

import av
from PIL import ExifTags, Image

from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_queries import Reading
from tests.support.counting import parse_csv

ZONES_CSV = "zone,x,y\nDoor,0,0\nDoor,64,0\nDoor,64,96\nDoor,0,96\n"


def to_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


def write_recording(path, frames, creation_time=None):
    """Write a video of one frame per second."""
    height, width = frames[0].shape[:2]
    with av.open(path, "w") as container:
        if creation_time:
            container.metadata["creation_time"] = creation_time
        stream = container.add_stream("libx264", 1, {"preset": "ultrafast", "crf": "10"}, width=width, height=height)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def write_photo(path, pixels, **exif_tags):
    """Write an image with the named tags in its Exif IFD."""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in exif_tags.items()})
    path.parent.mkdir(exist_ok=True, parents=True)
    Image.fromarray(pixels).save(path, exif=exif, quality=95)
    return path


def write_site(directory, readings, camera_names=("Lobby",), alerts=""):
    """Write a site's config, and its history from tuples of the fields of `Reading`. Return the config's path."""
    history = History(directory / "history.sqlite")
    history.add_readings([Reading(*fields) for fields in readings])
    history.close()
    cameras = "".join(f"[[cameras]]\nname = '{name}'\nsource = 'a.mp4'\n" for name in camera_names)
    path = directory / "site.toml"
    path.write_text(f"alerts = [{alerts}]\n{cameras}", encoding="utf-8")
    return path


def read_report_rows(page_path, zone=""):
    """Return one zone's rows of the CSV file beside a report."""
    rows = parse_csv(page_path.with_suffix(".csv").read_text(encoding="utf-8"))
    return [row for row in rows if row["zone"] == zone]


def read_table(page_path, class_name, index=0):
    """Return the text of each cell of a report's table, without the header row."""
    tables = re.findall(rf'<table class="{class_name}">(.*?)</table>', page_path.read_text(encoding="utf-8"), re.DOTALL)
    return [
        [html.unescape(re.sub("<.*?>", "", cell)).strip() for cell in re.split("<t[dh].*?>", row)[1:]]
        for row in tables[index].split("<tr>")[2:]
    ]
