"""A synthetic calibration problem of the paper's size: 108 cameras, about 3,300 frames, 72 x 90 density maps."""

import numpy as np

from jaxcount.data.density import splat_gaussians

_FAMILY_COUNT = 4
_OUTLIER_PERIOD = 16


def make_problem(
    known: int = 103, new: int = 5, grid: tuple[int, int] = (72, 90), seed: int = 0, longest: int = 0
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Simulate a biased network's density maps.

    Each camera miscounts by a smooth multiplicative field. Most share one of four fields, and every sixteenth is an
    outlier. Each head is also overcounted or undercounted by about a quarter, so no weights fit exactly.

    Args:
        known: The number of training cameras, with 10 to 54 frames each.
        new: The number of target cameras, with 5 frames each.
        grid: The size of a density map.
        seed: The random seed.
        longest: If not 0, the first camera's number of frames.

    Returns:
        The `features` and `counts` of `solve_rmtl`.
    """
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(np.linspace(-1, 1, grid[0]), np.linspace(-1, 1, grid[1]), indexing="ij")
    field_basis = np.stack([np.ones(grid), y, x / 2], axis=-1)
    family_coefficients = 0.15 * rng.standard_normal((_FAMILY_COUNT, 3))
    frame_counts = [*rng.integers(10, 55, known), *[5] * new]
    frame_counts[0] = longest or frame_counts[0]

    features = []
    counts = []
    for camera_index, frame_count in enumerate(frame_counts):
        is_outlier = (camera_index + 1) % _OUTLIER_PERIOD == 0
        deviation = rng.standard_normal(3) * (0.4 if is_outlier else 0.02)
        bias_field = np.exp(field_basis @ (family_coefficients[rng.integers(_FAMILY_COUNT)] + deviation))
        cluster_centers = (0.15 + 0.7 * rng.random((3, 2))) * grid[::-1]
        head_counts = rng.poisson(rng.uniform(10, 100) * (0.3 + 1.4 * rng.random(frame_count)))
        density_maps = [_simulate_density_map(rng, cluster_centers, count, grid) * bias_field for count in head_counts]
        features.append(np.array(density_maps, np.float32).reshape(frame_count, -1))
        counts.append(head_counts.astype(np.float32))
    return features, counts


def _simulate_density_map(
    rng: np.random.Generator, cluster_centers: np.ndarray, head_count: int, grid: tuple[int, int]
) -> np.ndarray:
    points = rng.choice(cluster_centers, head_count) + grid[0] / 7 * rng.standard_normal((head_count, 2))
    points = np.clip(points, 0.5, np.subtract(grid[::-1], 0.5))
    sigmas = np.ones_like(points)
    undercounted = splat_gaussians(points[::2], sigmas[::2], grid)
    overcounted = splat_gaussians(points[1::2], sigmas[1::2], grid)
    return 0.77 * undercounted + 1.29 * overcounted
