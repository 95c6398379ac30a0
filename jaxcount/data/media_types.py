"""Recognition of image and video files that jaxcount does not decode, so that a batch can report them."""

import mimetypes
from functools import cache
from pathlib import Path

from jaxcount.data.filesystem import IMAGE_SUFFIXES, list_files
from jaxcount.data.video import VIDEO_SUFFIXES

# Camera raw, recorder and editor formats that are missing from Python's table of media types.
_OTHER_MEDIA_SUFFIXES = (
    *(".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    *(".dds", ".dpx", ".exr", ".hdr", ".j2k", ".jxl", ".jxr", ".pcx", ".pfm", ".psd", ".qoi", ".tga", ".xcf"),
    *(".amv", ".braw", ".g64", ".g64x", ".insv", ".lrv", ".m3u8", ".r3d", ".rm", ".rmvb", ".vvc", ".wtv", ".yuv"),
    *(".266", ".h266"),
)


def list_unsupported_media(directory: Path) -> list[Path]:
    """List the files in `directory` whose suffix names an image or video format that is not decoded."""
    return list_files(directory, *_get_unsupported_suffixes())


@cache
def _get_unsupported_suffixes() -> set[str]:
    suffixes = set(_OTHER_MEDIA_SUFFIXES)
    # A new instance has only Python's own table, so the result is the same on every system.
    for media_types in mimetypes.MimeTypes().types_map:
        suffixes.update(suffix for suffix, name in media_types.items() if name.startswith(("image/", "video/")))
    return suffixes - {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}
