"""Synthetic calibration samples, and camera directories with chosen labels."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np

from jaxcount.calibration.joint_fit import JointProblem
from jaxcount.calibration.samples import CalibrationSample
from jaxcount.config.schema import CalibrationConfig
from jaxcount.data.density import splat_gaussians
from jaxcount.inference.correction import CALIBRATION_GRID


def make_sample(frame_count=5, seed=10, recall=np.ones_like, chair_count=0, has_points=False, crowd_range=(20, 60)):
    """Simulate a network that predicts `recall(y)` per head, for y from 0 to 1, and a third of a person per chair."""
    rng = np.random.default_rng(seed)
    head_counts = rng.integers(*crowd_range, frame_count)
    true_maps = []
    for head_count in head_counts:
        points = rng.normal(rng.uniform(15, 60, 2), 10, (head_count, 2)).clip(1, 71)
        true_maps.append(splat_gaussians(points, np.full_like(points, 0.5), CALIBRATION_GRID))
    true_maps = np.array(true_maps)
    chairs = np.random.default_rng(0).uniform(2, 70, (chair_count, 2))
    chair_density = splat_gaussians(chairs, np.ones_like(chairs), CALIBRATION_GRID) / 3
    density_maps = true_maps * recall(np.linspace(0, 1, CALIBRATION_GRID[0]))[:, None] + chair_density
    sample = CalibrationSample.from_maps(density_maps.astype(np.float32), head_counts.astype(np.float32))
    return replace(sample, true_density_maps=true_maps if has_points else None)


@cache
def make_joint_problem(recall=np.ones_like):
    """One target camera, "target", and six training cameras."""
    samples = [make_sample(20, seed, recall) for seed in range(6)]
    training_maps = {f"training{index}": (s.density_maps, s.true_counts) for index, s in enumerate(samples)}
    return JointProblem(["target"], training_maps, CalibrationConfig())


def compute_raw_error(sample):
    return np.abs(sample.raw_counts - sample.true_counts).mean()


def compute_query_error(problem, method, support, query):
    """Fit `method` to `support`, and return its MAE on `query`."""
    weights = problem.fit_weights(method, [support]).weights[0]
    counts = replace(query, background=support.background).predict_counts(weights)
    return np.abs(counts - query.true_counts).mean()


def copy_camera_with_totals(source, destination, totals):
    """Copy a camera directory, and replace its labels by {frame name: count}."""
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("points.csv"))
    rows = "".join(f"{name},{total}\n" for name, total in totals.items())
    (destination / "counts.csv").write_text(f"frame,count\n{rows}")
    return destination
