import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as PolygonPath

from jaxcount import geometry

sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))
vertices = st.tuples(st.floats(-3, 23), st.floats(-3, 17))


@given(st.lists(vertices, min_size=3, max_size=3))
def test_rasterize_polygon_matches_matplotlib(triangle):
    rows, columns = np.indices((14, 20))
    centres = np.column_stack([columns.ravel(), rows.ravel()]) + 0.5
    path = PolygonPath([*triangle, triangle[0]])
    expected = path.contains_points(np.add(centres, (1e-6, 2e-6)))
    is_off_edge = expected == path.contains_points(np.subtract(centres, (1e-6, 2e-6)))

    mask = geometry.rasterize_polygon(np.array(triangle), (14, 20))

    np.testing.assert_array_equal(mask.ravel()[is_off_edge], expected[is_off_edge])


@given(st.integers(1, 39), st.integers(1, 27))
def test_polygons_that_tile_an_image_contain_each_pixel_once(x, y):
    outline = [(0, 0), (20, 0), (20, 14), (0, 14), (0, 0)]
    triangles = [np.array([outline[index], outline[index + 1], (x / 2, y / 2)]) for index in range(4)]

    masks = [geometry.rasterize_polygon(triangle, (14, 20)) for triangle in triangles]

    np.testing.assert_array_equal(np.sum(masks, axis=0), 1)


@given(sizes, st.integers(1, 9), st.integers(0, 99))
def test_cell_fractions_are_the_mean_of_each_cell(size, stride, seed):
    mask = np.random.default_rng(seed).random(size) < 0.5
    expected = [
        [mask[y : y + stride, x : x + stride].mean() for x in range(0, size[1], stride)]
        for y in range(0, size[0], stride)
    ]

    np.testing.assert_allclose(geometry.IntegralMask(mask).compute_cell_fractions(size, stride), expected, rtol=1e-6)


@given(st.lists(st.integers(0, 7), min_size=4, max_size=4))
def test_box_sums_match_slicing(bounds):
    values = np.random.default_rng(0).random((7, 7))
    top, bottom = sorted(bounds[:2])
    left, right = sorted(bounds[2:])

    box_sum = geometry.compute_box_sums(geometry.compute_summed_area_table(values), top, left, bottom, right)

    assert box_sum == pytest.approx(values[top:bottom, left:right].sum())


@given(sizes, sizes)
def test_resample_density_preserves_the_sum_and_the_sign(old_grid, new_grid):
    density = np.random.default_rng(0).random(old_grid)

    resampled = geometry.resample_density(density, new_grid)

    assert resampled.min() >= 0
    assert resampled.sum() == pytest.approx(density.sum(), rel=1e-5)


@given(sizes, sizes)
def test_resample_weights_is_the_adjoint_of_resample_density(old_grid, new_grid):
    rng = np.random.default_rng(0)
    density = rng.random(old_grid)
    weights = rng.random(new_grid)
    expected = (weights * geometry.resample_density(density, new_grid)).sum()

    assert (geometry.resample_weights(weights, old_grid) * density).sum() == pytest.approx(expected, rel=1e-5)
