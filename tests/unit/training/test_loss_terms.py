"""`loss.terms`: its names and options, and the points that a batch carries for it."""

import numpy as np
import pytest
from PIL import Image

from jaxcount import InputError, register_loss
from jaxcount.training.loss_terms import check_loss_terms
from tests.support.helpers import load_tiny_config, write_camera
from tests.support.training import assert_trees_equal, make_loader

HEADS = [(20, 30), (70, 25), (100, 70), (45, 75)]
POINT_SETTINGS = ("loss.terms.bayesian=1", "sampling.blank=0", "sampling.stretch=0.3", "training.batch=8")


@pytest.fixture(scope="module")
def camera_directory(tmp_path_factory):
    """A black frame with a white square at each head."""
    directory = write_camera(tmp_path_factory.mktemp("squares") / "camera", {"a.png": HEADS}, size=(96, 128))
    pixels = np.zeros((96, 128, 3), np.uint8)
    for x, y in HEADS:
        pixels[y - 2 : y + 3, x - 2 : x + 3] = 255
    Image.fromarray(pixels).save(directory / "frames/a.png")
    return directory


@pytest.mark.parametrize("setting", ["sampling.crop=[64,64]", "sampling.crop=[160,160]", "augmentation.rotation=1"])
def test_points_are_at_the_centroids_of_the_augmented_heads(camera_directory, setting):
    batch = make_loader(camera_directory, *POINT_SETTINGS, setting).load_batch(0)

    offsets = []
    for group, frame, index in np.argwhere(batch.point_mask):
        point = batch.points[group, frame, index]
        left, top = np.rint(point).astype(int) - 6
        window = batch.images[group, frame, max(top, 0) : top + 13, max(left, 0) : left + 13, 0]
        if window.shape == (13, 13):
            centroid_yx = np.average(np.indices((13, 13)).reshape(2, -1), axis=1, weights=window.ravel())
            offsets.append(np.add(centroid_yx[::-1], (left, top)) - point)
    assert len(offsets) >= 8
    assert np.abs(offsets).max() < 0.2


def test_crop_that_contains_the_frame_has_every_head(camera_directory):
    batch = make_loader(camera_directory, *POINT_SETTINGS, "sampling.crop=[256,256]").load_batch(0)

    assert (batch.point_mask.sum(axis=-1) == len(HEADS)).all()


def test_blank_crop_has_no_points(camera_directory):
    assert not make_loader(camera_directory, *POINT_SETTINGS, "sampling.blank=1").load_batch(0).point_mask.any()


def test_every_shard_has_the_point_capacity_of_the_whole_batch(tmp_path):
    write_camera(tmp_path / "dense", {"a.png": [(x, 20) for x in range(60)]})
    write_camera(tmp_path / "empty", {"a.png": []})
    loader = make_loader(tmp_path, *POINT_SETTINGS)

    assert {loader.load_batch(0, [index]).points.shape[2] for index in range(8)} == {64}


def test_terms_change_nothing_else_in_a_batch(camera_directory):
    batch = make_loader(camera_directory, "loss.terms.bayesian=1").load_batch(3)

    assert_trees_equal(batch._replace(points=None, point_mask=None), make_loader(camera_directory).load_batch(3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["loss.terms.baysian=1"], "did you mean 'bayesian'"),
        (["loss.terms.bayesian=1", "loss.options.bayesian.sgima=4"], "loss.options.bayesian .* 'sgima'"),
        (["loss.terms.bayesian=1", "loss.options.bayesian.sigma=0"], "sigma must be above 0"),
        (["loss.terms.optimal_transport=1", "loss.options.optimal_transport.epsilon=0"], "epsilon must be above 0"),
        (["loss.options.bayesian.sigma=4"], "set loss.terms.bayesian = 1"),
        (["loss.terms.scalar=1"], "'scalar' must return one value per image"),
    ],
)
def test_invalid_term_is_rejected(settings, message):
    register_loss("scalar", lambda predicted, targets: predicted.sum())

    with pytest.raises(InputError, match=message):
        check_loss_terms(load_tiny_config(*settings).loss, (8, 8), 8)
