import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.helpers import write_camera
from tests.support.training import make_loader


@pytest.fixture(scope="module")
def loader(dataset_directory):
    return make_loader(dataset_directory / "known", "sampling.scale=[0.3,3]", "sampling.stretch=0.3")


@given(step=st.integers(0, 10**9))
def test_a_pair_is_two_distinct_frames_of_one_camera(loader, step):
    params = loader.sample_params(step)
    for camera_index, frames in zip(params.camera_indices, params.frames, strict=True):
        assert len(set(frames)) == 2
        assert set(frames) <= set(loader.cameras[camera_index].frames)


@given(step=st.integers(0, 10**9))
def test_a_crop_starts_inside_its_resized_frame(loader, step):
    params = loader.sample_params(step)
    assert params.crop_origins.min() >= 0
    np.testing.assert_array_less(params.crop_origins * loader.stride, params.scaled_sizes)


def test_photos_are_never_paired(tmp_path):
    directory = write_camera(tmp_path / "a", {"1.jpg": [], "2.jpg": []}, kind="photos")
    assert not make_loader(directory, "sampling.alone=0").load_batch(0).is_paired.any()


@pytest.mark.parametrize(("balance_lighting", "expected_fraction"), [("true", 0.5), ("false", 0.1)])
def test_balanced_lighting_samples_rare_dark_frames_as_often_as_others(tmp_path, balance_lighting, expected_fraction):
    directory = write_camera(tmp_path / "a", {f"{index}.jpg": [] for index in range(20)})
    dark_names = ("0.jpg", "1.jpg")
    for name in dark_names:
        Image.new("RGB", (64, 48), (9, 9, 9)).save(directory / "frames" / name)
    loader = make_loader(directory, f"sampling.balance_lighting={balance_lighting}", "training.batch=600")
    is_dark = [group[0].path.name in dark_names for group in loader.sample_params(0).frames]
    assert np.mean(is_dark) == pytest.approx(expected_fraction, abs=0.06)


def test_grey_frames_have_equal_channels(dataset_directory):
    batch = make_loader(dataset_directory / "known", "augmentation.grey=1", "sampling.colour=0.4").load_batch(0)
    np.testing.assert_allclose(np.ptp(batch.colour_transforms, axis=-1), 0, atol=1e-6)
