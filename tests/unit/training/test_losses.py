import numpy as np
import pytest
from scipy.special import kl_div

from jaxcount.config.schema import CameraLayerConfig, LossConfig
from jaxcount.training.losses import (
    compute_density_loss,
    compute_distillation_loss,
    compute_multitask_penalty,
    compute_poisson_loss,
)
from tests.support.helpers import assert_close


def compute_loss_for_two_heads(predicted_count, predicted_column):
    """Return the Poisson loss of a one-cell prediction, against two heads in column 4."""
    predicted = np.zeros((1, 9, 9), np.float32)
    predicted[0, 4, predicted_column] = predicted_count
    target = np.zeros((1, 9, 9), np.float32)
    target[0, 4, 4] = 2
    return compute_poisson_loss(predicted, target, stride=8).item()


def test_the_density_loss_weighs_cell_block_and_total_errors():
    target = np.zeros((1, 5, 5), np.float32)
    target[0, 0, 0] = 2
    target[0, 4, 4] = -1
    weights = LossConfig(likelihood=0, squared=100, blocks=10, total=1)
    assert compute_density_loss(np.zeros_like(target), target, weights, stride=8) == 100 * 5 + 10 * 3 + 1


def test_the_multitask_penalty_is_the_nuclear_norm_plus_the_row_norms():
    rank_one_matrix = np.array([[3.0, 4], [6, 8]])
    penalty = compute_multitask_penalty(rank_one_matrix, rank_one_matrix, CameraLayerConfig(alpha=1, beta=2))
    assert penalty == pytest.approx(125**0.5 + 2 * (5 + 10), rel=1e-5)


@pytest.mark.parametrize("rate", [1, 2, 4])
def test_the_poisson_loss_is_the_deviance_of_the_count(rate):
    assert compute_loss_for_two_heads(rate, 4) == pytest.approx(kl_div(2, rate), abs=0.01)


def test_the_poisson_loss_increases_with_the_position_error():
    assert 0 < compute_loss_for_two_heads(2, 5) < compute_loss_for_two_heads(2, 6)


def test_the_distillation_loss_is_the_kl_divergence_of_poisson_rates():
    predicted, teacher = np.random.default_rng(0).uniform(0.1, 1, (2, 3, 8, 8)).astype(np.float32)
    actual = compute_distillation_loss(predicted, teacher, LossConfig(likelihood=1, squared=0, blocks=0, total=0), 8)
    assert_close(actual, kl_div(teacher, predicted).sum(axis=(1, 2)), 1e-3)
