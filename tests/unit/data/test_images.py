import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from jaxcount import InputError
from jaxcount.data.images import EmbeddedImage, encode_jpeg, load_image, read_image_size
from tests.support.helpers import make_random_image
from tests.support.video_files import compute_mean_error

PIXELS = make_random_image((48, 64))
GREY_PIXELS = PIXELS[..., 0]


def make_rotation_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif.tobytes()


def shift_to_bit_depth(pixels, bit_depth):
    return pixels.astype(np.uint16) << (bit_depth - 8)


def test_embedded_image_decodes_as_its_file_does(tmp_path):
    content = encode_jpeg(Image.fromarray(PIXELS), 90)
    (tmp_path / "a.jpg").write_bytes(content)

    actual = load_image(EmbeddedImage.from_bytes("record.jpg", content))

    np.testing.assert_array_equal(actual, load_image(tmp_path / "a.jpg"))


def test_corrupt_embedded_image_is_named():
    with pytest.raises(InputError, match=r"^record\.jpg: cannot be read as an image: it is not a complete"):
        load_image(EmbeddedImage.from_bytes("record.jpg", b"text"))


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_unused_frames_are_reported(tmp_path, caplog, name):
    Image.fromarray(PIXELS).save(tmp_path / name, append_images=[Image.fromarray(255 - PIXELS)], lossless=True)

    np.testing.assert_array_equal(load_image(tmp_path / name), PIXELS)
    assert f"{name}: has several frames" in caplog.text


def test_rotated_heic_is_upright(tmp_path):
    heif_file = pillow_heif.from_pillow(Image.fromarray(np.rot90(PIXELS)))
    heif_file.save(tmp_path / "a.heic", exif=make_rotation_exif(), quality=95, chroma=444)

    assert read_image_size(tmp_path / "a.heic") == (48, 64)
    assert compute_mean_error(load_image(tmp_path / "a.heic"), PIXELS) < 4


def test_rotated_avif_is_upright(tmp_path):
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.avif", exif=make_rotation_exif(), subsampling="4:4:4")

    assert read_image_size(tmp_path / "a.avif") == (48, 64)
    assert compute_mean_error(load_image(tmp_path / "a.avif"), PIXELS) < 6


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_uint16_array_is_scaled_by_its_bit_depth(bit_depth, dtype):
    np.testing.assert_array_equal(load_image(shift_to_bit_depth(PIXELS, bit_depth).astype(dtype)), PIXELS)


@pytest.mark.parametrize("pixels", [PIXELS, GREY_PIXELS], ids=["colour", "grey"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
def test_16_bit_file_is_scaled_by_its_bit_depth(tmp_path, bit_depth, name, pixels):
    stored = shift_to_bit_depth(pixels, bit_depth)
    cv2.imwrite(tmp_path / name, cv2.cvtColor(stored, cv2.COLOR_RGB2BGR) if stored.ndim == 3 else stored)
    expected = Image.fromarray(pixels).convert("RGB")

    np.testing.assert_array_equal(load_image(tmp_path / name), expected)
    with Image.open(tmp_path / name) as image:
        np.testing.assert_array_equal(load_image(image), expected)


def test_rotated_12_bit_colour_png_is_upright(tmp_path):
    _, encoded = cv2.imencode(".png", cv2.cvtColor(shift_to_bit_depth(np.rot90(PIXELS), 12), cv2.COLOR_RGB2BGR))
    chunk = b"eXIf" + make_rotation_exif().removeprefix(b"Exif\0\0")
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    header_length = 33
    (tmp_path / "a.png").write_bytes(encoded[:header_length].tobytes() + chunk + encoded[header_length:].tobytes())

    np.testing.assert_array_equal(load_image(tmp_path / "a.png"), PIXELS)


def test_alpha_channel_does_not_determine_the_range():
    rgba = np.dstack([shift_to_bit_depth(PIXELS, 10), np.full((48, 64), 65535, np.uint16)])

    np.testing.assert_array_equal(load_image(rgba), PIXELS)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("full_scale", "overshoot"), [(1, 0), (1, 0.0001), (1, 0.2), (255, 0), (255, 3.5)])
def test_float_overshoot_is_clipped(full_scale, overshoot, dtype):
    expected = PIXELS.copy()
    expected[0, 0] = (0, 255, 255)
    values = expected / 255 * full_scale
    values[0, 0] += (-overshoot, overshoot, 0)

    np.testing.assert_array_equal(load_image(values.astype(dtype)), expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.linspace(-1, 1, 100), "float64 values range from -1 to 1"),
        (np.linspace(0, 4, 100), "from 0 to 4"),
        (np.append(np.linspace(0, 1, 199), 50), "from 0 to 50"),
        (np.linspace(0, 4095, 100), "from 0 to 4095"),
        (np.arange(1024), "int64 values range from 0 to 1023"),
        (np.array([0.5, np.nan]), "from nan to nan"),
        (np.array([0.5, np.inf]), "to inf"),
        (np.ones(4, bool), "dtype bool"),
        (np.ones(4, complex), "dtype complex128"),
    ],
)
def test_array_of_an_unknown_range_or_dtype_is_rejected(values, message):
    with pytest.raises(InputError, match=message):
        load_image(values.reshape(2, -1))


def test_file_of_an_unknown_range_is_named(tmp_path):
    Image.fromarray(np.array([[-5, 70_000]], np.int32)).save(tmp_path / "a.tif")

    with pytest.raises(InputError, match=r"a\.tif.*from -5 to 70000"):
        load_image(tmp_path / "a.tif")


def test_channels_first_array_is_rejected():
    with pytest.raises(InputError, match=r"got \(3, 48, 64\)"):
        load_image(PIXELS.transpose(2, 0, 1))
