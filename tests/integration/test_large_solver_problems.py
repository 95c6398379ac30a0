"""Problems that are large enough for the solver's mixed precision."""

import math

import numpy as np
import pytest

from benchmarks.baselines.solver import compute_certificate
from benchmarks.solver_problem import make_problem
from jaxcount import solve_rmtl


@pytest.fixture(scope="module")
def published_size_problem():
    return make_problem()


@pytest.mark.parametrize("beta", [30, 3])
def test_converges_at_the_published_size(published_size_problem, beta):
    features, counts = published_size_problem

    solution = solve_rmtl(features, counts, 10, beta)

    assert solution.converged
    assert compute_certificate(features, counts, solution.low_rank, solution.sparse, 10, beta)[1] <= 1e-4


def test_infinite_alpha_converges_in_float32(published_size_problem):
    features = published_size_problem[0][:8]
    counts = published_size_problem[1][:8]

    solution = solve_rmtl(features, counts, math.inf, 3, max_steps=500)

    assert solution.sparse.dtype == np.float32
    assert solution.converged
    assert compute_certificate(features, counts, solution.low_rank, solution.sparse, 1e30, 3)[1] <= 1e-4
