import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from jaxcount import density_map
from tests.support.helpers import write_camera
from tests.support.training import assert_trees_equal, make_loader

GEOMETRY_ONLY = ("sampling.colour=0", "sampling.blank=0", "sampling.alone=0")
DEGRADATIONS = [f"augmentation.{name}=0.7" for name in ("dark", "noise", "blur", "compression", "snow")]


@pytest.fixture
def known_directory(dataset_directory):
    return dataset_directory / "known"


@pytest.fixture
def dot_camera(tmp_path):
    """A camera with two equal frames, which show a bright dot at their only head."""
    directory = write_camera(tmp_path / "a", {"1.png": [(70, 41)], "2.png": [(70, 41)]}, size=(101, 130))
    dot = density_map([(70, 41)], (101, 130), sigma=2)
    for path in (directory / "frames").iterdir():
        Image.fromarray((255 * dot / dot.max()).astype(np.uint8)).save(path)
    return directory


def compute_centroid(weights):
    return (np.indices(weights.shape) * weights).sum(axis=(1, 2)) / weights.sum() + 0.5


def assert_centroids_match(images, densities):
    for image, density in zip(images[..., 0], densities, strict=True):
        np.testing.assert_allclose(compute_centroid(image), 8 * compute_centroid(density), atol=0.3)


def test_a_batch_does_not_depend_on_earlier_batches_or_the_cache(known_directory):
    cached_loader = make_loader(known_directory)
    uncached_loader = make_loader(known_directory, "data.cache_megabytes=0")
    cached_loader.load_batch(3)
    assert_trees_equal(cached_loader.load_batch(7), uncached_loader.load_batch(7))


def test_a_batch_depends_on_the_seed(known_directory):
    first_batch = make_loader(known_directory).load_batch(7)
    second_batch = make_loader(known_directory, "seed=1").load_batch(7)
    assert (first_batch.images != second_batch.images).any()


def test_the_frames_of_a_pair_share_their_geometry(dot_camera):
    batch = make_loader(dot_camera, *GEOMETRY_ONLY, "augmentation.rotation=0.5", "training.batch=40").load_batch(0)
    np.testing.assert_array_equal(batch.images[:, 0], batch.images[:, 1])


@pytest.mark.parametrize("kernel", ["fixed", "adaptive", "perspective"])
def test_density_maps_follow_the_heads_through_crops_scales_and_flips(dot_camera, kernel):
    loader = make_loader(dot_camera, *GEOMETRY_ONLY, f"kernel.kind={kernel}", "kernel.sigma=5", "training.batch=40")
    batch = loader.load_batch(0)
    is_interior = batch.densities[:, 0].sum(axis=(1, 2)) > 0.999
    assert is_interior.sum() >= 3
    assert_centroids_match(batch.images[is_interior, 0], batch.densities[is_interior, 0])


def test_density_maps_follow_the_heads_through_rotations(dot_camera):
    rotation = ("augmentation.rotation=1", "augmentation.max_degrees=180", "sampling.stretch=0.3")
    batch = make_loader(dot_camera, *GEOMETRY_ONLY, *rotation, "kernel.sigma=5", "training.batch=240").load_batch(0)
    is_interior = batch.densities[:, 0, 1:-1, 1:-1].sum(axis=(1, 2)) > 0.99
    assert is_interior.sum() >= 5
    assert_centroids_match(batch.images[is_interior, 0], batch.densities[is_interior, 0])


def test_cells_that_a_rotation_leaves_empty_are_masked(tmp_path):
    directory = write_camera(tmp_path / "a", {"1.png": []}, size=(64, 64))
    Image.new("RGB", (64, 64), "white").save(directory / "frames/1.png")
    rotation = ("augmentation.rotation=1", "augmentation.max_degrees=45")
    batch = make_loader(directory, *GEOMETRY_ONLY, *rotation, "sampling.scale=[1,1]").load_batch(0)
    image_fractions = batch.images[..., 0].reshape(-1, 2, 8, 8, 8, 8).mean(axis=(3, 5)) / 255
    assert image_fractions.min() < 0.1
    np.testing.assert_allclose(batch.valid_fractions, image_fractions, atol=0.15)


def test_a_crop_larger_than_the_image_keeps_every_head_inside_the_roi(tmp_path):
    directory = write_camera(tmp_path / "a", {"1.jpg": [(0, 0), (36, 28), (20, 3), (5, 28)]}, size=(29, 37))
    Image.fromarray(np.tile(np.arange(37) < 21, (29, 1))).save(directory / "roi.png")
    batch = make_loader(directory, *GEOMETRY_ONLY, "training.batch=16").load_batch(0)
    np.testing.assert_allclose(batch.densities.sum(axis=(2, 3)), 3, rtol=1e-5)
    assert batch.densities[batch.valid_fractions == 0].max() < 1e-6


@pytest.mark.parametrize("scale", [0.4, 1, 1.5])
def test_a_small_image_is_resized_into_the_corner_of_its_crop(tmp_path, scale):
    directory = write_camera(tmp_path / "a", {"1.png": []}, size=(30, 40))
    loader = make_loader(directory, *GEOMETRY_ONLY, f"sampling.scale=[{scale},{scale}]", "training.batch=8")
    height = round(30 * scale)
    width = round(40 * scale)
    expected = np.zeros((64, 64, 3))
    expected[:height, :width] = Image.open(directory / "frames/1.png").resize(
        (width, height), Image.Resampling.BILINEAR
    )
    images = loader.load_batch(0).images[:, 0]
    for image, is_flipped in zip(images, loader.sample_params(0).is_flipped[:, 0], strict=True):
        actual = image[:, ::-1] if is_flipped else image
        assert np.abs(actual - expected).mean() < 0.7


def test_size_targets_scale_with_the_image_and_skip_unknown_sizes(tmp_path):
    directory = write_camera(tmp_path / "a", {"1.png": []}, size=(32, 32))
    (directory / "points.csv").write_text("frame,x,y,size\n1.png,8,8,10\n1.png,24,24,\n")
    batch = make_loader(directory, *GEOMETRY_ONLY, "network.head_sizes=true", "sampling.scale=[2,2]").load_batch(0)
    np.testing.assert_allclose(batch.densities.sum(axis=(2, 3)), 2, rtol=1e-5)
    np.testing.assert_allclose(batch.size_weights.sum(axis=(2, 3)), 1, rtol=1e-5)
    np.testing.assert_allclose(np.exp(batch.log_sizes[batch.size_weights > 1e-4]), 20, rtol=1e-4)


def test_the_cache_fills_up_to_its_limit(known_directory):
    loader = make_loader(known_directory, "data.cache_megabytes=1")
    for step in range(20):
        loader.load_batch(step)
    assert 0.9 * 2**20 < loader.cache.byte_count <= 2**20


def test_a_shard_equals_its_groups_in_the_whole_batch(known_directory):
    settings = ("network.head_sizes=true", "augmentation.rotation=0.7", *DEGRADATIONS)
    batch = make_loader(known_directory, *settings).load_batch(5)
    shard = make_loader(known_directory, *settings).load_batch(5, [3, 1])
    for actual, expected in zip(jax.tree.leaves(shard), jax.tree.leaves(batch), strict=True):
        np.testing.assert_allclose(actual, expected[[3, 1]], atol=1e-7)


def test_groups_past_the_batch_size_have_weight_zero(known_directory):
    assert make_loader(known_directory).load_batch(5, [3, 1, 4]).group_weights.tolist() == [1, 1, 0]


def test_a_shard_reads_only_its_own_frames(known_directory, tmp_path):
    directory = shutil.copytree(known_directory, tmp_path / "known")
    loader = make_loader(directory)
    groups = loader.sample_params(5).frames
    shard_paths = {frame.path for frame in groups[3] + groups[1]}
    for path in set(directory.glob("*/frames/*")) - shard_paths:
        path.unlink()
    assert_trees_equal(loader.load_batch(5, [3, 1, 4]), make_loader(known_directory).load_batch(5, [3, 1, 4]))


def test_degradations_change_the_images(known_directory):
    degraded_batch = make_loader(known_directory, *DEGRADATIONS).load_batch(3)
    clean_batch = make_loader(known_directory).load_batch(3)
    assert (degraded_batch.images != clean_batch.images).mean() > 0.5
