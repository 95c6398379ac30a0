import jax
import numpy as np
import pytest

from jaxcount.ops.rounding import cast_kernel


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_cast_preserves_filter_sums_better_than_rounding_to_nearest(dtype):
    kernel = np.random.default_rng(0).normal(size=(3, 3, 8, 8)).astype(np.float32)

    def compute_sum_error(cast):
        return np.abs((np.asarray(cast, np.float64) - kernel).sum(axis=(0, 1))).mean()

    actual = jax.jit(cast_kernel, static_argnums=1)(kernel, dtype)

    assert actual.dtype == dtype
    assert compute_sum_error(actual) < 0.2 * compute_sum_error(kernel.astype(dtype))
