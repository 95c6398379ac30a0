import numpy as np
import pytest
from PIL import ExifTags, Image

from jaxcount import Counter, InputError, Zone
from jaxcount.data.images import read_image_size
from jaxcount.inference.predictor import DensityPredictor
from tests.support.counting import STORED_CALIBRATION, STORED_MODEL, UNIT_SQUARE
from tests.support.helpers import make_random_image


@pytest.fixture
def image(pixels):
    return Image.fromarray(pixels)


def test_density_map_sums_to_the_count(counter, pixels):
    estimate = counter.count(pixels)
    assert estimate.density.sum() == pytest.approx(estimate.count, rel=1e-5)


def test_paths_pil_images_and_arrays_give_the_same_count(counter, pixels, image, tmp_path):
    path = tmp_path / "a.png"
    image.save(path)
    counts = [counter.count(source).count for source in (path, str(path), image, pixels / 255)]
    assert counts == [counter.count(pixels).count] * 4


@pytest.mark.parametrize(
    ("mode", "name"), [("RGBA", "a.png"), ("P", "a.png"), ("L", "a.PNG"), ("CMYK", "a.JPG"), ("RGB", "a.webp")]
)
def test_any_colour_mode_counts_as_its_rgb_conversion(counter, image, tmp_path, mode, name):
    image.convert(mode).save(tmp_path / name)
    rgb_pixels = np.asarray(Image.open(tmp_path / name).convert("RGB"))
    assert counter.count(tmp_path / name).count == counter.count(rgb_pixels).count


def test_sixteen_bit_levels_are_scaled_not_clipped(counter, image, tmp_path):
    grey_levels = np.asarray(image.convert("L"))
    Image.fromarray(grey_levels.astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert counter.count(tmp_path / "a.png").count == counter.count(grey_levels).count


@pytest.mark.parametrize("name", ["phone.png", "phone.tif"])
def test_exif_orientation_is_applied(counter, image, tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(tmp_path / name, exif=exif)
    assert read_image_size(tmp_path / name) == (96, 128)
    assert counter.count(tmp_path / name).count == counter.count(image).count


@pytest.mark.parametrize("value", [np.zeros((3, 40, 50)), np.zeros((0, 5, 3)), np.full((9, 9, 3), np.nan), None, 7])
def test_a_value_that_is_not_an_image_is_rejected(counter, value):
    with pytest.raises(InputError, match="image"):
        counter.count(value)


def test_count_many_yields_an_error_in_place_of_an_unreadable_image(counter, pixels, tmp_path):
    first, error, last = counter.count_many([pixels, tmp_path / "missing.png", pixels])
    assert isinstance(error, InputError)
    assert first.count == last.count == counter.count(pixels).count


def test_count_all_raises_at_an_unreadable_image(counter, pixels, tmp_path):
    with pytest.raises(InputError, match=r"missing\.png"):
        list(counter.count_all([pixels, tmp_path / "missing.png"]))


def test_a_reference_of_another_aspect_ratio_is_rejected(counter, pixels):
    with pytest.raises(InputError, match="another aspect ratio"):
        counter.count(pixels, make_random_image((50, 50)))


def test_a_repeated_reference_is_encoded_once(tiny_model_directory, pixels, monkeypatch):
    encoded_frames = []
    encode_reference = DensityPredictor.encode_reference

    def record_frame(predictor, frame):
        encoded_frames.append(frame)
        return encode_reference(predictor, frame)

    monkeypatch.setattr(DensityPredictor, "encode_reference", record_frame)
    counter = Counter.load(tiny_model_directory)
    for _ in range(3):
        counter.count(pixels, make_random_image((96, 128)))
    assert len(encoded_frames) == 1


def test_a_zone_with_an_area_has_a_density(counter, pixels):
    estimate = counter.with_zones([Zone("all", UNIT_SQUARE, area=50)]).count(pixels)
    assert estimate.zones["all"].density == pytest.approx(estimate.count / 50)


def test_a_fixed_scale_counts_the_resized_image(counter, tiny_model_directory):
    image = Image.fromarray(make_random_image((192, 256)))
    expected = counter.count(image.resize((128, 96), Image.Resampling.BILINEAR))
    estimate = Counter.load(tiny_model_directory, scale=0.5).count(image)
    assert estimate.count == expected.count
    assert estimate.size == (96, 128)
    assert estimate.scale == 0.5


@pytest.mark.parametrize("scale", [0, -1, 9, np.nan, "half", None])
def test_an_invalid_scale_is_rejected(tiny_model_directory, scale):
    with pytest.raises(InputError, match="scale must be auto or a factor"):
        Counter.load(tiny_model_directory, scale=scale)


def test_a_scale_that_exceeds_the_pixel_limit_is_rejected(tiny_model_directory):
    with pytest.raises(InputError, match=r"at scale 8.*limit"):
        Counter.load(tiny_model_directory, scale=8).count(np.zeros((1500, 1500, 3), np.uint8))


def test_a_camera_name_without_a_calibration_is_rejected():
    with pytest.raises(InputError, match="no calibration file"):
        Counter.load(camera="lobby")


def test_smoothing_without_a_calibration_is_rejected(counter):
    with pytest.raises(InputError, match="needs a calibration"):
        counter.smoother()


def test_a_flagged_count_has_no_interval_even_when_smoothed(pixels):
    counter = Counter.load(STORED_MODEL, STORED_CALIBRATION)
    smooth_estimate = counter.smoother()
    assert smooth_estimate(counter.count(pixels)).interval is not None
    estimate = smooth_estimate(counter.count(pixels // 10))
    assert "too_dark" in estimate.flags
    assert estimate.interval is None


def yield_in_one_array(frames, _):
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        yield buffer


def yield_in_one_float_array(frames, _):
    buffer = np.empty(frames[0].shape)
    for frame in frames:
        yield np.divide(frame, 255, out=buffer)


def yield_in_one_pil_image(frames, _):
    image = Image.fromarray(frames[0])
    for frame in frames:
        image.paste(Image.fromarray(frame))
        yield image


def yield_in_one_file(frames, path):
    for frame in frames:
        Image.fromarray(frame).save(path)
        yield path


def yield_and_close_pil_images(frames, path):
    for _ in yield_in_one_file(frames, path):
        with Image.open(path) as image:
            yield image


@pytest.mark.parametrize("method", ["count_all", "count_many"])
@pytest.mark.parametrize(
    "yield_images",
    [
        yield_in_one_array,
        yield_in_one_float_array,
        yield_in_one_pil_image,
        yield_in_one_file,
        yield_and_close_pil_images,
    ],
)
def test_a_generator_may_reuse_its_storage(counter, tmp_path, method, yield_images):
    frames = [make_random_image((96, 128), seed) for seed in range(6)]
    expected = [counter.count(frame).count for frame in frames]
    estimates = getattr(counter, method)(yield_images(frames, tmp_path / "frame.bmp"))
    assert len(set(expected)) == 6
    assert [estimate.count for estimate in estimates] == expected


def test_unreadable_images_from_a_generator_are_reported_by_name(counter, image, tmp_path):
    path = tmp_path / "truncated.png"
    image.save(path)
    path.write_bytes(path.read_bytes()[:500])
    with Image.open(path) as truncated_image:
        errors = list(counter.count_many(iter([path, truncated_image, tmp_path / "missing.png"])))
    for error, name in zip(errors, ["truncated.png", "truncated.png", "missing.png"], strict=True):
        assert isinstance(error, InputError)
        assert name in str(error)


@pytest.mark.parametrize("dtype", [bool, complex, str, object])
def test_an_array_of_a_non_numeric_dtype_is_rejected(counter, dtype):
    array = np.ones((9, 9, 3), dtype)
    with pytest.raises(InputError, match="dtype"):
        counter.count(array)
    with pytest.raises(InputError, match="dtype"):
        list(counter.count_all(iter([array])))


def test_a_reference_buffer_may_be_overwritten_between_calls(counter, pixels):
    first_reference = make_random_image((96, 128), 1)
    second_reference = make_random_image((96, 128), 2)
    expected = counter.count(pixels, second_reference).count
    buffer = first_reference.copy()
    assert counter.count(pixels, buffer).count != expected
    buffer[:] = second_reference
    assert counter.count(pixels, buffer).count == expected
