from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from jaxcount import Estimate, density_map
from jaxcount.inference.anonymization import blur_heads
from jaxcount.inference.overlay import draw_overlay

SIZE = (192, 256)
HEAD_BOX = np.s_[48:73, 68:93]
BACKGROUND_BOX = np.s_[130:, 170:]


def make_noise(factor=1):
    return np.random.default_rng(0).integers(0, 256, (factor * SIZE[0], factor * SIZE[1], 3), np.uint8)


def make_estimate(**fields):
    """Return an estimate with one head of 24 pixels, in `HEAD_BOX`."""
    density = density_map([(80, 60)], SIZE, 8, sigma=2)
    return replace(Estimate(1, density, SIZE, 8, head_sizes=np.full(density.shape, 24.0)), **fields)


def measure_detail(image, box=np.s_[:, :]):
    """Return the largest difference between horizontally adjacent pixels."""
    return np.abs(np.diff(np.asarray(image)[box].astype(int), axis=1)).max()


def test_a_head_is_hidden_and_the_background_and_the_input_are_unchanged():
    image = Image.fromarray(make_noise())
    result = blur_heads(image, make_estimate())
    assert measure_detail(result, HEAD_BOX) <= 1
    np.testing.assert_array_equal(np.asarray(result)[BACKGROUND_BOX], make_noise()[BACKGROUND_BOX])
    np.testing.assert_array_equal(image, make_noise())


def test_different_heads_with_the_same_block_means_give_the_same_pixels():
    first = np.full((*SIZE, 3), 100, np.uint8)
    second = first.copy()
    second[48:56, 68:76] = 200
    second[56:64, 68:76] = 0
    np.testing.assert_array_equal(blur_heads(first, make_estimate()), blur_heads(second, make_estimate()))


def test_the_hidden_region_scales_with_the_image():
    result = blur_heads(make_noise(3), make_estimate())
    assert measure_detail(result, np.s_[144:219, 204:279]) <= 1
    assert measure_detail(result, np.s_[400:, 500:]) > 200


def test_a_larger_head_hides_a_larger_region():
    result = blur_heads(make_noise(), make_estimate(head_sizes=np.full((24, 32), 80.0)))
    assert measure_detail(result, np.s_[20:100, 40:120]) <= 1


def test_a_head_too_faint_for_a_point_is_hidden():
    estimate = make_estimate(density=0.02 * make_estimate().density)
    assert len(estimate.points) == 0
    assert measure_detail(blur_heads(make_noise(), estimate), HEAD_BOX) <= 1


def test_a_head_that_a_calibration_removes_is_hidden():
    estimate = make_estimate(density=np.zeros((24, 32)), uncalibrated_density=make_estimate().density)
    assert measure_detail(blur_heads(make_noise(), estimate), HEAD_BOX) <= 1


def test_everything_outside_the_roi_is_hidden():
    roi = np.zeros((96, 128), bool)
    roi[:, :80] = True
    result = blur_heads(make_noise(), make_estimate(roi=roi))
    assert measure_detail(result, np.s_[:, 160:]) <= 3
    assert measure_detail(result, np.s_[130:, :160]) > 200


@pytest.mark.parametrize(
    "estimate",
    [
        None,
        make_estimate(flags=["too_dark"]),
        make_estimate(head_sizes=None),
        make_estimate(density=np.full((24, 32), np.nan)),
    ],
    ids=["not counted", "flagged", "no head sizes", "not finite"],
)
def test_the_whole_image_is_hidden_without_a_reliable_estimate(estimate):
    assert np.asarray(blur_heads(make_noise(), estimate)).std() < 6


def test_an_image_smaller_than_a_block_has_one_colour():
    assert len(blur_heads(make_noise()[:3, :5], None).getcolors()) == 1


def test_metadata_is_removed():
    image = Image.fromarray(make_noise())
    image.info["comment"] = b"a thumbnail"
    assert blur_heads(image, make_estimate()).info == {}


def test_a_reduced_overlay_hides_the_head():
    overlay = draw_overlay(make_noise(2), make_estimate(density=0.02 * make_estimate().density), (), 256, blur=True)
    assert measure_detail(overlay, HEAD_BOX) < 15
