"""Encoding of test videos in any codec and container, and damage to them."""

import av
import numpy as np

from jaxcount.data.video import open_video
from tests.support.helpers import make_random_image

QUIET_X265 = {"x265-params": "log-level=none"}


def make_moving_frames(frame_count, size=(48, 64)):
    """Return frames of one image that moves right by a pixel per frame."""
    image = make_random_image(size)
    return [np.roll(image, shift, axis=1) for shift in range(frame_count)]


def write_video(path, frames, codec="libx264", options=None, *, rate=10, first_pts=0, muxer=None, **codec_attributes):
    """Encode RGB arrays. `codec_attributes`, such as `sample_aspect_ratio`, are set on the codec context."""
    height, width = frames[0].shape[:2]
    with av.open(f"file:{path}", "w", muxer) as container:
        stream = container.add_stream(codec, rate, options or {}, width=width, height=height)
        for name, value in codec_attributes.items():
            setattr(stream.cctx, name, value)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = first_pts + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_video_frames(source, **arguments):
    """Return every `DecodedFrame` of a file or a finite stream."""
    with open_video(source, **arguments) as video:
        return list(video.decode_frames())


def weave_fields(pixels, shift):
    """Return an interlaced frame whose bottom field shows the image `shift` pixels further right."""
    woven = pixels.copy()
    woven[1::2] = np.roll(pixels, shift, axis=1)[1::2]
    return woven


def corrupt_packet(path, packet_index):
    """Overwrite the start of one packet's payload in place."""
    with av.open(path) as container:
        payload = [bytes(packet) for packet in container.demux(video=0)][packet_index]
    content = path.read_bytes()
    offset = content.index(payload)
    path.write_bytes(content[:offset] + b"\xff" * 8 + content[offset + 8 :])


def compute_mean_error(actual, expected):
    """Return the mean absolute difference of two images, in grey levels."""
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()
