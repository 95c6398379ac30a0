"""At `float32`, every network supports JAX's transformations."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from jaxcount.config.schema import NetworkConfig
from jaxcount.models.registry import build_network, load_pretrained_variables, make_variables
from jaxcount.ops.dispatch import select_compute_config
from tests.support.helpers import assert_close, make_random_image
from tests.support.networks import make_random_model, parametrize_configs

# Each has a different output activation.
CONFIGS = [
    NetworkConfig("light", width=0.125, output="softplus"),
    NetworkConfig("large", width=0.125, output="linear"),
    NetworkConfig("csrnet", width=0.0625, output="abs"),
    NetworkConfig("mmcnn", width=0.25, output="relu"),
]
pytestmark = parametrize_configs(CONFIGS)

IMAGE = make_random_image((16, 16)).astype(np.float32)
GAINS = np.ones(3, np.float32)


@cache
def load_variables(config):
    return make_variables(make_random_model(config).weights) | load_pretrained_variables(config)


def compute_loss(gains, variables, config):
    """Return a scalar function of the gains of an image's three channels, through the whole network."""
    network = build_network(config, select_compute_config("float32"))
    images = (IMAGE * gains[None, None])[None]
    outputs = network.apply(variables, images, None, 1.0, method="predict_with_reference")
    return jnp.square(config.output_scale * outputs).sum()


def test_float32_has_no_custom_vjp_or_optimization_barrier(config):
    jaxpr = str(jax.make_jaxpr(compute_loss, static_argnums=2)(GAINS, load_variables(config), config))

    assert "conv_general_dilated" in jaxpr
    assert "custom_vjp" not in jaxpr
    assert "optimization_barrier" not in jaxpr


@cache
def compute_derivatives(config):
    """Return the forward-mode gradient, the reverse-mode gradient and the Hessian, from one compilation.

    `jax.jacfwd` is `vmap` of `jvp`, and `jax.hessian` is `jacfwd` of the reverse-mode gradient.
    """

    def compute_value_and_gradient(gains, variables):
        value, gradient = jax.value_and_grad(compute_loss)(gains, variables, config)
        return (value, gradient), gradient

    differentiate = jax.jit(jax.jacfwd(compute_value_and_gradient, has_aux=True))
    (forward_gradient, hessian), reverse_gradient = differentiate(GAINS, load_variables(config))
    return jax.device_get((forward_gradient, reverse_gradient, hessian))


def test_vmapped_jvp_matches_the_reverse_mode_gradient(config):
    forward_gradient, reverse_gradient, _ = compute_derivatives(config)

    assert reverse_gradient.any()
    assert_close(forward_gradient, reverse_gradient, 1e-3)


def test_hessian_is_symmetric_and_nonzero(config):
    _, _, hessian = compute_derivatives(config)

    assert hessian.any()
    assert_close(hessian, hessian.T, 1e-3)
