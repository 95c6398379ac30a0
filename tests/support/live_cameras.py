"""Simulated camera footage, and a stand-in for a stream reader."""

import time
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image, ImageDraw

from benchmarks.streams import FRAME_RATE
from jaxcount.data.video import DecodedFrame, open_video
from jaxcount.monitoring.camera_monitor import count_cameras
from jaxcount.monitoring.freeze_detection import update_freeze_state
from jaxcount.monitoring.stream_reader import ReaderSnapshot, ReceivedFrame


def add_sensor_noise(scene, sigma, seed=0):
    noise = sigma * np.random.default_rng(seed).standard_normal((*scene.shape[:2], 1), np.float32)
    return (scene + noise).round().clip(0, 255).astype(np.uint8)


def draw_clock(pixels, seconds):
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    draw.rectangle((2, 2, 54, 14), "black")
    draw.text((4, 2), f"12:{seconds // 60:02}:{seconds % 60:02}", "white")
    return np.asarray(image)


def generate_footage(scene, seconds, noise_sigma=0, has_clock=False):
    """Yield the frames of a camera on a still scene. Without noise, it is a frozen image."""
    for index in range(seconds * FRAME_RATE):
        pixels = add_sensor_noise(scene, noise_sigma, seed=index) if noise_sigma else scene
        yield draw_clock(pixels, index // FRAME_RATE) if has_clock else pixels


def encode_footage(path, frames, options, codec="libx264"):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, FRAME_RATE, {"threads": "1"} | options)
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def detect_freezes(paths, frozen_after, frame_step=7):
    """Play the files in turn, and return `is_frozen` for every `frame_step`th frame."""
    frames = []
    for path in paths:
        with open_video(path, use_threads=False) as video:
            frames += [(decoded, video.is_intra_only) for decoded in video.decode_frames()]
    state = None
    results = []
    for index in range(0, len(frames), frame_step):
        decoded, is_intra_only = frames[index]
        seconds = index / FRAME_RATE
        state = update_freeze_state(state, decoded, seconds, frozen_after=frozen_after, is_intra_only=is_intra_only)
        results.append(state.is_frozen)
    return results


def make_fake_reader():
    return SimpleNamespace(snapshot=ReaderSnapshot())


def make_received_frame(pixels, arrival_time):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
    return ReceivedFrame(DecodedFrame(0, 0.0, frame, keyframe=frame), arrival_time, time.time(), is_intra_only=True)


def process_frame(camera, pixels):
    """Deliver a frame to a monitor that has a fake reader, count it, and return the status."""
    camera.reader.snapshot = ReaderSnapshot(make_received_frame(pixels, time.monotonic()))
    count_cameras([camera])
    return camera.get_status()
