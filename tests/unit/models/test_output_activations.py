import jax
import numpy as np
import pytest

from jaxcount.models.output_activations import apply_output_activation

X = np.array([-1, -1, 1, 1], np.float32)


def test_training_relu_lets_gradient_descent_raise_a_dead_output():
    cotangent = np.array([1, -1, 1, -1], np.float32)

    gradient = jax.jit(jax.grad(lambda x: apply_output_activation(x, "relu", training=True) @ cotangent))(X)

    assert gradient.tolist() == [0, -1, 1, -1]


@pytest.mark.parametrize("name", ["abs", "linear", "relu", "softplus"])
def test_forward_mode_derivative_matches_finite_differences(name):
    @jax.jit
    def compute_jvp(x):
        return jax.jvp(lambda x: apply_output_activation(x, name, training=False), (x,), (np.ones_like(X),))

    _, tangent = compute_jvp(X)
    upper, _ = compute_jvp(X + 0.01)
    lower, _ = compute_jvp(X - 0.01)

    np.testing.assert_allclose(tangent, (np.asarray(upper) - np.asarray(lower)) / 0.02, atol=1e-3)
