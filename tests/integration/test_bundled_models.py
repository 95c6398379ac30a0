"""The bundled models, on real validation data."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.robustness import darken_image, resize_image
from benchmarks.streams import write_clip
from jaxcount import Counter
from jaxcount.config.loading import load_config
from jaxcount.data.sources import find_cameras
from jaxcount.evaluation.localization import compute_frame_statistics, compute_localization_scores
from jaxcount.geometry import get_pixel_values
from jaxcount.inference import tiling
from jaxcount.inference.anonymization import blur_heads
from jaxcount.inference.quality import compute_image_statistics, find_image_flags
from jaxcount.models.bundled import BUNDLED_MODELS
from jaxcount.models.serialization import load_model
from jaxcount.monitoring.config import load_site_config
from tests.support.counting import parse_jsonl
from tests.support.helpers import ROOT

pytestmark = pytest.mark.usefixtures("optimized_compiler")


@pytest.fixture(scope="module")
def counter():
    return Counter.load()


@pytest.fixture(scope="module")
def float32_counter():
    """It compiles each size several times faster than `counter`, and one test compares the two."""
    return Counter.load(precision="float32")


@pytest.fixture(scope="module")
def classroom(real_data):
    """A camera whose people sit still, and which is sometimes empty."""
    return find_cameras([real_data / "known/scut_1_401"], "train")[0]


@pytest.fixture(scope="module")
def mall_frames(real_data):
    frames = find_cameras([real_data / "new/mall"], "test")[0].frames[::50]
    return [np.asarray(frame.load_image()) for frame in frames]


@pytest.fixture(scope="module")
def empty_room(classroom):
    (frame,) = (frame for frame in classroom.frames if frame.total == 0)
    # The crop excludes an unlabelled person at the left.
    return np.asarray(frame.load_image())[:, 352:]


COUNTS_CHAIRS = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="light counts this room's chairs as people"
)


@pytest.fixture(scope="module", params=["starter", pytest.param("light", marks=COUNTS_CHAIRS)])
def empty_room_counter(request):
    return Counter.load(request.param, precision="float32")


def test_the_bundled_models_fit_in_the_package():
    assert sum(path.stat().st_size for directory in BUNDLED_MODELS.values() for path in directory.iterdir()) < 45e6


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_each_model_has_two_streams_and_training_maps(name):
    model = load_model(name)
    assert model.config.streams == 2
    assert len(model.load_training_maps()) >= 11


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_each_model_stores_its_shipped_config(name):
    shipped_config = load_config(ROOT / f"configs/{name}.toml")
    _, stored_config = load_model(name).build_config([])
    # A model stores no paths.
    training = replace(shipped_config.training, start=Path(shipped_config.training.start).name)
    assert replace(stored_config, output=shipped_config.output, data=shipped_config.data) == replace(
        shipped_config, training=training
    )


def test_a_model_on_disk_shadows_a_bundled_name_but_other_directories_do_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "large").mkdir()
    shutil.copytree(BUNDLED_MODELS["starter"], tmp_path / "light")
    assert load_model("large").directory == BUNDLED_MODELS["large"]
    assert load_model("light").fingerprint == load_model("starter").fingerprint
    assert load_model(None).directory == BUNDLED_MODELS["light"]


def test_a_site_names_a_bundled_model(tmp_path):
    (tmp_path / "site.toml").write_text('model = "large"\ncameras = [{name = "a", source = "a.mp4"}]')
    assert load_model(load_site_config(tmp_path / "site.toml").model).config.backbone == "large"


def test_the_large_model_reproduces_a_training_label(real_data, run_cli):
    """This checks that the bundled weights fit the downloaded ViT. It says nothing of accuracy on new cameras."""
    frame = find_cameras([real_data / "known/scut_2_318"], "train")[0].frames[0]
    result = run_cli("count", frame.path, "--model", "large", "--scale", 1, "--format", "jsonl")
    assert result.exit_code == 0
    assert parse_jsonl(result.stdout)[0]["count"] == pytest.approx(frame.total, rel=0.1)


@pytest.mark.parametrize("factor", [2, 3.5, 6])
def test_an_enlarged_frame_gives_the_same_count_at_the_same_resolution(counter, mall_frames, factor):
    expected = counter.count(mall_frames[0])
    actual = counter.count(resize_image(mall_frames[0], factor))
    assert actual.count == pytest.approx(expected.count, rel=0.1)
    assert actual.size == expected.size
    assert actual.flags == []


def test_an_enlarged_video_is_counted_at_one_scale(counter, mall_frames, tmp_path, run_cli):
    clip = write_clip(tmp_path / "a.mp4", [resize_image(frame, 3) for frame in mall_frames], quality=10)
    rows = parse_jsonl(run_cli("count", clip, "--format", "jsonl").stdout)
    expected = [estimate.count for estimate in counter.count_all(mall_frames)]
    assert [row["count"] for row in rows] == pytest.approx(expected, rel=0.1)


def test_an_enlarged_camera_has_one_scale_in_commands_and_python(counter, mall_frames, tmp_path, run_cli):
    (tmp_path / "frames").mkdir()
    paths = [tmp_path / f"frames/{index}.jpg" for index in range(len(mall_frames))]
    for path, frame in zip(paths, mall_frames, strict=True):
        Image.fromarray(resize_image(frame, 2)).save(path, quality=95)
    rows = parse_jsonl(run_cli("count", tmp_path, "--format", "jsonl").stdout)
    estimate = counter.count(paths[1], reference=paths)
    assert estimate.count == pytest.approx(rows[1]["count"], rel=1e-4)
    assert estimate.scale == 0.5
    (tmp_path / "counts.csv").write_text("frame,count\n0.jpg,29\n1.jpg,30\n")
    assert run_cli("calibrate", tmp_path, "--out", tmp_path / "calibration").exit_code == 0
    assert Counter.load(calibration=tmp_path / "calibration").count(paths[2]).size == estimate.size


def test_a_distant_crowd_in_a_large_photo_is_counted_at_a_sufficient_resolution(float32_counter, mall_frames):
    # The candidate resolutions depend only on the longer side, 2,560 pixels.
    photo = np.pad(mall_frames[0], [(0, 0), (640, 1280), (0, 0)], constant_values=128)
    assert float32_counter.count(photo).count == pytest.approx(float32_counter.count(mall_frames[0]).count, rel=0.2)


@pytest.mark.parametrize(("gain", "sigma"), [(0.5, 0), (0.5, 6), (0.25, 8), (0.1, 2), (1, 20)])
def test_a_dark_or_noisy_frame_is_counted_or_flagged(counter, mall_frames, gain, sigma):
    for frame in mall_frames[:2]:
        estimate = counter.count(darken_image(frame, gain, sigma))
        assert estimate.flags or estimate.count == pytest.approx(counter.count(frame).count, rel=0.3)


def test_ordinary_frames_have_no_flag(float32_counter, real_data):
    for camera in find_cameras([real_data / "new"], "test"):
        for frame in camera.frames:
            assert find_image_flags(compute_image_statistics(np.asarray(frame.load_image()))) == []
        assert float32_counter.count(camera.frames[-1].path).flags == []


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_uniform_frame_has_a_count_near_zero(float32_counter, level):
    assert 0 <= float32_counter.count(np.full((544, 960, 3), level, np.uint8)).count < 0.5


def test_an_empty_room_has_a_count_near_zero(empty_room_counter, empty_room):
    assert 0 <= empty_room_counter.count(empty_room).count < 0.5


def test_people_who_are_in_the_reference_too_are_counted(float32_counter, classroom):
    fullest_frame = max(classroom.frames, key=lambda frame: frame.total)
    pixels = np.asarray(fullest_frame.load_image())
    reference = (pixels + np.random.default_rng(0).normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
    assert float32_counter.count(pixels, reference).count == pytest.approx(fullest_frame.total, rel=0.1)


@pytest.mark.parametrize("gain", [0.5, 1.5])
def test_a_brightness_change_causes_no_false_positives(empty_room_counter, empty_room, gain):
    assert empty_room_counter.count((gain * empty_room).clip(0, 255).astype(np.uint8), empty_room).count < 1


def test_default_precision_matches_float32_on_real_frames(counter, float32_counter, classroom):
    paths = [frame.path for frame in classroom.frames[:4]]
    actual = [estimate.count for estimate in counter.count_all(paths)]
    expected = [estimate.count for estimate in float32_counter.count_all(paths)]
    assert actual == pytest.approx(expected, rel=0.005, abs=0.1)


def test_tiling_does_not_change_the_density_map(float32_counter, classroom, monkeypatch):
    path = classroom.frames[0].path
    expected = float32_counter.count(path)
    monkeypatch.setattr(tiling, "MAX_TILE_PIXELS", 720**2)
    np.testing.assert_allclose(float32_counter.count(path).density, expected.density, atol=1e-4)


def test_a_mistyped_total_is_reported_and_excluded(classroom, tmp_path, run_cli):
    """The last assertion needs a model that is accurate on this camera, which the starter model is."""
    command = ("calibrate", tmp_path, "--model", "starter", "--out")
    frames = classroom.frames[:5]
    (tmp_path / "frames").mkdir()
    for frame in frames:
        shutil.copy(frame.path, tmp_path / "frames")
    rows = [f"{frame.path.name},{frame.total * (10 if index == 2 else 1)}\n" for index, frame in enumerate(frames)]
    (tmp_path / "counts.csv").write_text("frame,count\n" + "".join(rows))
    assert f"{frames[2].path.name}: excluded" in run_cli(*command, tmp_path / "mistyped").stderr
    (tmp_path / "counts.csv").write_text("frame,count\n" + "".join(rows[:2] + rows[3:]))
    assert run_cli(*command, tmp_path / "omitted").exit_code == 0
    actual = Counter.load(calibration=tmp_path / "mistyped").count(frames[2].path).count
    expected = Counter.load(calibration=tmp_path / "omitted").count(frames[2].path).count
    assert actual == pytest.approx(expected, rel=0.01)
    assert actual == pytest.approx(frames[2].total, rel=0.15)


def test_a_calibration_flags_another_real_camera_of_the_same_size_but_not_its_own(real_data, tmp_path, run_cli):
    (own_camera,) = find_cameras([real_data / "new/mall"], "test")
    (other_camera,) = find_cameras([real_data / "known/tud_stadtmitte"], "train")
    (tmp_path / "frames").mkdir()
    for frame in own_camera.frames[:3]:
        shutil.copy(frame.path, tmp_path / "frames")
    rows = [f"{frame.path.name},{frame.total}\n" for frame in own_camera.frames[:3]]
    (tmp_path / "counts.csv").write_text("frame,count\n" + "".join(rows))
    assert run_cli("calibrate", tmp_path, "--method", "gain", "--out", tmp_path / "calibration").exit_code == 0
    counter = Counter.load(calibration=tmp_path / "calibration")

    own_estimate = counter.count(max(own_camera.frames, key=lambda frame: frame.total).path)
    other_estimate = counter.count(other_camera.frames[-1].path)

    assert own_estimate.flags == []
    assert own_estimate.interval is not None
    assert other_estimate.flags == ["scene_mismatch"]
    assert other_estimate.interval is None


def test_blur_hides_the_labelled_heads_of_an_unseen_camera(counter, real_data):
    frame = find_cameras([real_data / "new/mall"], "test")[0].frames[50]
    pixels = np.asarray(frame.load_image())
    is_changed = (np.asarray(blur_heads(pixels, counter.count(pixels))) != pixels).any(axis=2)
    assert get_pixel_values(is_changed, frame.points).mean() > 0.9
    assert is_changed.mean() < 0.5


def test_points_match_the_labelled_heads_of_an_unseen_camera(counter, real_data):
    frames = find_cameras([real_data / "new/brt_06"], "test")[0].frames[::30]
    statistics = [compute_frame_statistics(counter.count(frame.path), frame.points, frame.size, 16) for frame in frames]
    assert compute_localization_scores(np.array([statistics]))["f1"] > 0.8
