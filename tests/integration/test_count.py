"""`jaxcount count` on images and camera directories."""

import os
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from jaxcount import Counter, InputError, Zone
from tests.support.counting import (
    STORED_CALIBRATION,
    STORED_DIRECTORY,
    STORED_MODEL,
    load_sample_image,
    parse_counts,
    parse_csv,
    parse_jsonl,
    read_pixels,
)
from tests.support.helpers import make_random_image


@pytest.fixture(scope="module")
def counter(tiny_model_directory):
    return Counter.load(tiny_model_directory)


@pytest.fixture
def image():
    return load_sample_image()


@pytest.fixture
def run_count(run_cli, tiny_model_directory):
    def run_command(*arguments, output_format="jsonl"):
        return run_cli("count", *arguments, "--model", tiny_model_directory, "--format", output_format)

    return run_command


def make_decompression_bomb():
    """Return the start of a PNG file of 100,000 x 100,000 pixels."""
    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    return b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT"


def test_command_and_python_agree_with_the_default_model(run_cli):
    path = STORED_DIRECTORY / "frame.png"
    result = run_cli("count", path, "--format", "jsonl")
    assert parse_counts(result.stdout) == {str(path): Counter.load().count(path).count}


def test_images_of_many_sizes_count_as_they_do_alone(run_count, tiny_model_directory, image, tmp_path):
    for index in range(5):
        image.resize((70 + 17 * index, 128 - 13 * index)).save(tmp_path / f"{index}.png")
    counts = parse_counts(run_count(tmp_path).stdout)
    assert len(counts) == 5
    # In the batch, the third image has a compiled shape of its own, and the fifth is padded to a shape bucket.
    for path in (tmp_path / "2.png", tmp_path / "4.png"):
        assert Counter.load(tiny_model_directory).count(path).count == pytest.approx(counts[str(path)], rel=1e-5)


def test_a_camera_directory_takes_its_references_from_its_first_third(run_count, counter, dataset_directory):
    paths = [dataset_directory / f"new/lobby/frames/frame{index}.jpg" for index in range(18)]
    references = [paths[index] for index in (0, 2, 3, 5)]
    counts = parse_counts(run_count(dataset_directory / "new/lobby").stdout)
    assert list(counts) == list(map(str, paths))
    for path in (paths[2], paths[11]):
        assert counts[str(path)] == pytest.approx(counter.count(path, references).count, rel=1e-5)
        assert counts[str(path)] != pytest.approx(counter.count(path).count, rel=1e-3)


def test_invalid_inputs_are_reported_in_order_and_the_rest_are_counted(run_count, dataset_directory, tmp_path):
    camera_directory = shutil.copytree(dataset_directory / "new/lobby", tmp_path / "lobby")
    (camera_directory / "frames/frame0.jpg").write_text("not an image")
    truncated_path = camera_directory / "frames/frame2.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:1500])
    (tmp_path / "bomb.png").write_bytes(make_decompression_bomb())
    (tmp_path / "empty").mkdir()

    result = run_count(camera_directory, tmp_path / "bomb.png", tmp_path / "missing.jpg", tmp_path / "empty")

    assert result.exit_code == 2
    assert len(parse_counts(result.stdout)) == 16
    names = ["frame0.jpg", "frame2.jpg", "bomb.png", "missing.jpg", "empty"]
    for name, message in zip(names, result.stderr.splitlines(), strict=True):
        assert name in message


def test_similar_names_get_separate_rows_and_overlays_on_every_run(run_count, image, tmp_path):
    for name in ("a.jpg", "a.png", "x/1.jpg", "y/1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name)
    for _ in range(2):
        result = run_count(tmp_path, "--overlay", tmp_path / "out")
        overlays = [read_pixels(path) for path in (tmp_path / "out").rglob("*.jpg")]
        assert result.exit_code == 0
        assert len(parse_counts(result.stdout)) == 4
        assert [overlay.shape for overlay in overlays] == [(96, 128, 3)] * 4
    # Below the count's text, only the density map changes pixels.
    assert np.abs(overlays[0].astype(float) - np.asarray(image))[30:].max() > 60


def test_a_file_name_is_not_a_spreadsheet_formula(run_count, image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image.save('=1+1,"x".jpg')
    rows = parse_csv(run_count(".", output_format="csv").stdout)
    assert [row["source"] for row in rows] == ['./=1+1,"x".jpg']


def test_every_output_format_has_the_flags_and_omits_a_flagged_interval(run_cli, image, tmp_path):
    image.save(tmp_path / "1.png")
    Image.new("RGB", image.size).save(tmp_path / "2.png")
    command = ("count", tmp_path, "--model", STORED_MODEL, "--calibration", STORED_CALIBRATION, "--format")

    unflagged_row, flagged_row = parse_jsonl(run_cli(*command, "jsonl").stdout)
    csv_rows = parse_csv(run_cli(*command, "csv").stdout)
    table_lines = run_cli(*command, "table").stdout.splitlines()

    assert unflagged_row["flags"] == []
    assert "low" in unflagged_row
    assert flagged_row["flags"] == ["blank", "too_dark"]
    assert "low" not in flagged_row
    assert [row["flags"] for row in csv_rows] == ["", "blank too_dark"]
    assert csv_rows[1]["low"] == ""
    assert "blank too_dark" in table_lines[2]


def test_zones_and_overlays_stay_in_input_pixels_at_a_fixed_scale(run_count, counter, tmp_path):
    image = Image.fromarray(make_random_image((192, 256)))
    image.save(tmp_path / "a.png")
    zones_path = tmp_path / "zones.csv"
    zones_path.write_text("zone,x,y,area\nright,128,0,20\nright,256,0\nright,256,192\nright,128,192\n")
    zone = Zone("right", [(0.5, 0), (1, 0), (1, 1), (0.5, 1)], 20)
    expected = counter.with_zones([zone]).count(image.resize((128, 96), Image.Resampling.BILINEAR))

    result = run_count(tmp_path / "a.png", "--scale", "0,5", "--zones", zones_path, "--overlay", tmp_path / "out")

    (row,) = parse_jsonl(result.stdout)
    assert row["count"] == expected.count
    assert row["zones"]["right"]["count"] == pytest.approx(expected.zones["right"].count)
    assert row["zones"]["right"]["spot"] == pytest.approx(2 * np.array(expected.zones["right"].spot))
    assert read_pixels(tmp_path / "out/a.png.overlay.jpg").shape == (192, 256, 3)


def test_a_calibration_stores_its_scale_and_rejects_another(run_cli, tiny_model_directory, dataset_directory, tmp_path):
    path = tmp_path / "calibration"
    options = ("--model", tiny_model_directory, "--scale", 0.5, "--method", "gain", "--out", path)
    assert run_cli("calibrate", dataset_directory / "new/lobby", *options).exit_code == 0
    frame_path = dataset_directory / "new/lobby/frames/frame0.jpg"
    for scale in ("auto", 0.5):
        assert Counter.load(tiny_model_directory, path, scale=scale).count(frame_path).size == (48, 64)
    with pytest.raises(InputError, match=r"calibrated at scale 0\.5, not 1"):
        Counter.load(tiny_model_directory, path, scale=1)


@pytest.mark.parametrize("name", ["run/model/model.json", "run/model/weights.safetensors", "lobby.calibration"])
@pytest.mark.parametrize(
    ("modify_content", "message"),
    [
        (lambda content: content[: len(content) // 2], "cannot be read"),
        (lambda content: content[:-9], "cannot be read"),
        (lambda _: b"", "cannot be read"),
        (lambda content: content.replace(b'n": 1', b'n": 9').replace(b'n\\": 1', b'n\\": 9'), "newer jaxcount"),
    ],
    ids=["halved", "truncated", "empty", "newer"],
)
def test_a_corrupt_or_newer_stored_file_is_named(run_cli, tmp_path, name, modify_content, message):
    shutil.copytree(STORED_MODEL / "model", tmp_path / "run/model")
    calibration = shutil.copy(STORED_CALIBRATION, tmp_path)
    (tmp_path / name).write_bytes(modify_content((tmp_path / name).read_bytes()))
    options = ("--model", tmp_path / "run/model", "--calibration", calibration)

    result = run_cli("count", STORED_DIRECTORY / "frame.png", *options)

    assert result.exit_code == 2
    assert name in result.stderr
    assert message in result.stderr


def test_weights_that_differ_from_their_fingerprint_are_rejected(tiny_model_directory, tmp_path):
    weights_path = shutil.copytree(tiny_model_directory, tmp_path / "model") / "weights.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:-4] + b"1234")
    with pytest.raises(InputError, match=r"weights\.safetensors.*corrupt"):
        Counter.load(tmp_path / "model")


def test_overlay_names_at_the_length_limit_are_shortened_and_distinct(run_count, image, tmp_path):
    names = ["a" * 245 + ".png", "a" * 244 + "b.png", "a" + "é" * 125 + ".png"]
    for name in names:
        image.save(tmp_path / name)
    result = run_count(tmp_path, "--overlay", tmp_path / "out")
    assert result.exit_code == 0
    assert len(parse_counts(result.stdout)) == 3
    assert len(list((tmp_path / "out").glob("*.overlay.jpg"))) == 3


def test_a_failed_overlay_is_reported_and_every_image_is_counted(run_count, image, tmp_path):
    for name in ("a.png", "b.png"):
        image.save(tmp_path / name)
    (tmp_path / "out/a.png.overlay.jpg").mkdir(parents=True)

    result = run_count(tmp_path / "a.png", tmp_path / "b.png", "--overlay", tmp_path / "out")

    assert result.exit_code == 2
    assert "a.png: its overlay could not be written" in result.stderr
    assert len(parse_counts(result.stdout)) == 2
    assert (tmp_path / "out/b.png.overlay.jpg").is_file()


@pytest.mark.parametrize("output_format", ["table", "csv", "jsonl"])
def test_a_latin_1_file_name_is_escaped_in_every_format(run_count, image, tmp_path, output_format):
    name = os.fsdecode("café.png".encode("latin-1"))
    image.save(tmp_path / name)
    image.save(tmp_path / "z.png")

    result = run_count(tmp_path, "--overlay", tmp_path / "out", output_format=output_format)

    assert result.exit_code == 0
    assert r"caf\udce9.png" in result.stdout
    assert "z.png" in result.stdout
    assert (tmp_path / f"out/{name}.overlay.jpg").is_file()


@pytest.mark.parametrize("name", ["photo.CR2", "lobby/frames/0.jxl", "lobby/frames/clip.mp4"])
def test_media_that_is_not_counted_is_an_error(run_count, image, tmp_path, name):
    (tmp_path / "lobby/frames").mkdir(parents=True)
    image.save(tmp_path / "lobby/frames/1.png")
    (tmp_path / "notes.txt").write_text("not media")
    (tmp_path / name).write_bytes(b"media")

    result = run_count(tmp_path)

    assert result.exit_code == 2
    assert len(parse_counts(result.stdout)) == 1
    (message,) = result.stderr.splitlines()
    assert name in message


@pytest.mark.parametrize("name", ["plan.png", "frames/monday/0.png", "annex/frames/0.png"])
def test_an_image_elsewhere_in_a_camera_directory_gets_a_warning(run_count, image, tmp_path, name):
    for path in (tmp_path / "frames/1.png", tmp_path / name):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    Image.new("1", image.size, 1).save(tmp_path / "roi.png")

    result = run_count(tmp_path)

    assert result.exit_code == 0
    (message,) = result.stderr.splitlines()
    assert f"{name}: not counted" in message
