import jax
import numpy as np
import optax
import pytest

from jaxcount.training.optimizers import orthogonalize_update, scale_by_muon
from tests.support.helpers import assert_close


def compute_first_update(optimizer, gradients):
    updates, _ = jax.jit(lambda tree: optimizer.update(tree, optimizer.init(tree), tree))(gradients)
    return updates


@pytest.mark.parametrize("shape", [(3, 3, 16, 24), (1, 1, 8, 32), (3, 3, 4, 1)])
def test_muon_matches_optax(shape):
    axes = {"kernel": optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)}
    reference = optax.contrib.muon(-1.0, muon_weight_dimension_numbers=axes, consistent_rms=0.2)
    gradients = {"kernel": np.random.default_rng(0).normal(1, 1, shape).astype(np.float32)}
    actual = compute_first_update(scale_by_muon(), gradients)
    expected = compute_first_update(reference, gradients)
    assert_close(actual["kernel"], expected["kernel"], 1e-2)


def test_muon_uses_adam_for_biases():
    updates = compute_first_update(scale_by_muon(), {"bias": np.float32([3, -2])})
    assert updates["bias"] == pytest.approx([1, -1], abs=1e-4)


def test_a_zero_update_remains_zero():
    assert not jax.jit(orthogonalize_update)(np.zeros((3, 3, 4, 2), np.float32)).any()
