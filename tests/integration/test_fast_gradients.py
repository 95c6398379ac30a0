"""The training loss's whole-network gradient on each fast path, against plain float32."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest

from jaxcount.data.sources import find_cameras
from jaxcount.ops.dispatch import select_compute_config
from jaxcount.training.batch_loader import BatchLoader
from jaxcount.training.objective import Constants, ObjectiveConfig, compute_loss_and_statistics
from tests.support.helpers import load_tiny_config
from tests.support.networks import WIDE_CONFIGS, make_random_model, parametrize_configs

pytestmark = parametrize_configs(WIDE_CONFIGS)


@cache
def compute_gradient(network_config, precision, dataset_directory):
    config = load_tiny_config("training.batch=2", "sampling.alone=0", f"training.precision={precision}")
    config = replace(config, network=network_config)
    batch = BatchLoader(find_cameras([dataset_directory], "train"), config).load_batch(0)
    compiler_options = select_compute_config(precision, training=True).get_compiler_options(training=True)
    gradient_function = jax.grad(compute_loss_and_statistics, has_aux=True)
    differentiate = jax.jit(gradient_function, static_argnums=3, compiler_options=compiler_options)
    objective = ObjectiveConfig.from_config(config, config.stages[0])
    gradients, _ = differentiate(make_random_model(network_config).weights, batch, 0, objective, Constants())
    return np.concatenate([np.ravel(gradient) for gradient in gradients.values()], dtype=np.float64)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators train in bfloat16 by default")
def test_default_cpu_gradient_is_within_half_a_percent(config, dataset_directory):
    expected = compute_gradient(config, "float32", dataset_directory)

    actual = compute_gradient(config, "auto", dataset_directory)

    assert np.linalg.norm(actual - expected) < 0.005 * np.linalg.norm(expected)


def test_bfloat16_gradient_has_the_same_direction(config, dataset_directory):
    expected = compute_gradient(config, "float32", dataset_directory)

    actual = compute_gradient(config, "bfloat16", dataset_directory)

    cosine_similarity = actual @ expected / (np.linalg.norm(actual) * np.linalg.norm(expected))
    assert cosine_similarity > 0.995
