import numpy as np
import pytest

from jaxcount.data.scene_matching import compute_edge_descriptor, compute_scene_descriptor, is_same_scene
from jaxcount.data.sources import find_cameras
from tests.support.helpers import make_random_image

CAMERA_NAMES = ("brt_05", "scut_1_401", "tud_stadtmitte")


def describe_scene(camera):
    return compute_scene_descriptor(compute_edge_descriptor(frame.path) for frame in camera.frames[:8])


@pytest.fixture(scope="module")
def cameras(real_data):
    return {name: find_cameras([real_data / "known" / name], None)[0] for name in CAMERA_NAMES}


@pytest.fixture(scope="module")
def scenes(cameras):
    return {name: describe_scene(camera) for name, camera in cameras.items()}


@pytest.mark.parametrize("brightness_divisor", [1, 3])
@pytest.mark.parametrize("name", CAMERA_NAMES)
def test_a_frame_matches_only_its_own_camera(cameras, scenes, name, brightness_divisor):
    descriptor = compute_edge_descriptor(np.asarray(cameras[name].frames[-1].load_image()) // brightness_divisor)
    assert [other for other, scene in scenes.items() if is_same_scene(scene, descriptor)] == [name]


@pytest.mark.parametrize("name", CAMERA_NAMES)
def test_a_shifted_frame_matches_no_camera(cameras, scenes, name):
    pixels = np.asarray(cameras[name].frames[-1].load_image())
    descriptor = compute_edge_descriptor(np.roll(pixels, pixels.shape[1] // 16, axis=1))
    assert not any(is_same_scene(scene, descriptor) for scene in scenes.values())


def test_day_and_night_frames_match(real_data):
    camera = find_cameras([real_data / "known/brt_09"], None)[0]
    scene = describe_scene(camera)
    assert all(is_same_scene(scene, compute_edge_descriptor(frame.path)) for frame in camera.frames)


def test_two_similar_lecture_rooms_do_not_match(real_data, scenes):
    other_room = find_cameras([real_data / "new/scut_1_403"], None)[0]
    descriptors = [compute_edge_descriptor(frame.path) for frame in other_room.frames[::5]]
    assert not any(is_same_scene(scenes["scut_1_401"], descriptor) for descriptor in descriptors)


@pytest.mark.parametrize(("people_per_cell", "expected"), [(0, False), (2, True)])
def test_a_crowd_that_occludes_the_scene_is_no_mismatch(people_per_cell, expected):
    first = compute_edge_descriptor(make_random_image((144, 192), seed=0))
    second = compute_edge_descriptor(make_random_image((144, 192), seed=1))
    assert is_same_scene(first, second, np.full((8, 8), people_per_cell)) == expected
