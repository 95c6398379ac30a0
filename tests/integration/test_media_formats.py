"""Counts of the same scene in other formats and encodings, through the command line and the Python API."""

import json
from fractions import Fraction

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from jaxcount import Counter
from tests.support.video_files import QUIET_X265, corrupt_packet, weave_fields, write_video

HIGH_QUALITY = {"qp": "4"}


@pytest.fixture(scope="module")
def pixels(dataset_directory):
    return np.asarray(Image.open(dataset_directory / "new/lobby/frames/frame3.jpg"))


@pytest.fixture(scope="module")
def counter(tiny_model_directory):
    return Counter.load(tiny_model_directory)


@pytest.fixture(scope="module")
def expected_count(counter, pixels):
    return counter.count(pixels).count


@pytest.fixture
def run_count(run_cli, tiny_model_directory):
    return lambda *arguments: run_cli("count", *arguments, "--model", tiny_model_directory, "--format", "jsonl")


def parse_field(result, name):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line)[name] for line in result.stdout.splitlines()]


@pytest.mark.parametrize("name", ["a.jfif", "a.avif", "a.gif", "a.HEIC"])
def test_image_format_is_counted_in_a_directory(tmp_path, pixels, expected_count, run_count, name):
    image = Image.fromarray(pixels)
    (pillow_heif.from_pillow(image) if name == "a.HEIC" else image).save(tmp_path / name, quality=95)

    assert parse_field(run_count(tmp_path), "count") == pytest.approx([expected_count], rel=0.1)


@pytest.mark.parametrize(
    ("name", "muxer", "codec", "options"),
    [
        ("a.asf", None, "libx264", HIGH_QUALITY),
        ("a.3gp", None, "libx264", HIGH_QUALITY),
        ("a.m2ts", None, "libx264", HIGH_QUALITY),
        ("a.264", "h264", "libx264", HIGH_QUALITY),
        ("a.h265", "hevc", "libx265", QUIET_X265 | HIGH_QUALITY),
    ],
)
def test_video_format_is_counted_in_a_directory(
    tmp_path, pixels, expected_count, run_count, name, muxer, codec, options
):
    write_video(tmp_path / name, [pixels] * 3, codec, options, muxer=muxer)

    result = run_count(tmp_path)

    assert parse_field(result, "count") == pytest.approx([expected_count] * 3, rel=0.1)
    assert parse_field(result, "seconds") == [0, 0.1, 0.2]


def test_every_frame_of_an_animated_gif_is_counted(tmp_path, pixels, run_count):
    Image.fromarray(pixels).save(tmp_path / "a.gif", append_images=[Image.fromarray(pixels[:, ::-1])], duration=500)

    assert parse_field(run_count(tmp_path), "seconds") == [0, 0.5]


def test_interlaced_video_counts_as_progressive(tmp_path, pixels, expected_count, run_count):
    path = write_video(tmp_path / "a.ts", [weave_fields(pixels, 2)] * 3, options=HIGH_QUALITY | {"flags": "+ildct"})

    assert parse_field(run_count(path), "count") == pytest.approx([expected_count] * 3, rel=0.1)


def test_anamorphic_video_counts_as_displayed(tmp_path, pixels, counter, run_count):
    squeezed = Image.fromarray(pixels).resize((64, 96))
    expected = counter.count(squeezed.resize((128, 96))).count
    path = write_video(
        tmp_path / "a.mp4", [np.asarray(squeezed)], options=HIGH_QUALITY, sample_aspect_ratio=Fraction(2)
    )

    assert parse_field(run_count(path), "count") == pytest.approx([expected], rel=0.1)


def test_calibration_on_stored_pixels_fits_anamorphic_video(
    tmp_path, dataset_directory, tiny_model_directory, pixels, run_cli, run_count
):
    calibration = tmp_path / "lobby.calibration"
    run_cli("calibrate", dataset_directory / "new/lobby", "--model", tiny_model_directory, "--out", calibration)
    square_path = write_video(tmp_path / "square.mp4", [pixels], options=HIGH_QUALITY)
    wide_path = write_video(tmp_path / "wide.mp4", [pixels], options=HIGH_QUALITY, sample_aspect_ratio=Fraction(2))
    expected = parse_field(run_count(square_path, "--calibration", calibration), "count")

    assert parse_field(run_count(wide_path, "--calibration", calibration), "count") == expected


def test_zone_in_stored_pixels_fits_anamorphic_video(tmp_path, pixels, run_count):
    path = write_video(tmp_path / "a.mp4", [pixels[:, ::2]], options=HIGH_QUALITY, sample_aspect_ratio=Fraction(2))
    (tmp_path / "zones.csv").write_text("zone,x,y\nall,0,0\nall,64,0\nall,64,96\nall,0,96\n")

    result = run_count(path, "--zones", tmp_path / "zones.csv")

    assert parse_field(result, "zones")[0]["all"]["count"] == pytest.approx(parse_field(result, "count")[0])


def test_frames_after_a_corrupt_packet_are_counted(tmp_path, pixels, run_count):
    frames = [np.roll(pixels, shift, axis=1) for shift in range(8)]
    path = write_video(tmp_path / "a.mp4", frames, options={"bf": "0"})
    corrupt_packet(path, 2)

    result = run_count(path)

    assert parse_field(result, "frame") == [0, 1, 3, 4, 5, 6, 7]
    assert result.stderr.count("a.mp4: corrupt frames") == 1


def test_zone_whose_edges_cross_is_named(tmp_path, pixels, run_count):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (tmp_path / "zones.csv").write_text("zone,x,y\ndoor,0,0\ndoor,128,0\ndoor,0,96\ndoor,128,96\n")

    result = run_count(tmp_path / "a.png", "--zones", tmp_path / "zones.csv")

    assert result.exit_code == 2
    assert "the zone 'door' has edges that cross" in result.stderr


def test_floats_that_peak_above_one_count_as_uint8(counter, pixels, expected_count):
    values = pixels / 255
    values[0, 0, 0] = 1.0001

    assert counter.count(values).count == pytest.approx(expected_count, rel=0.02)


@pytest.mark.parametrize("bit_depth", [8, 10, 12])
def test_uint16_counts_as_uint8(counter, pixels, expected_count, bit_depth):
    assert counter.count(pixels.astype(np.uint16) << (bit_depth - 8)).count == expected_count
