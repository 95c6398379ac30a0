"""Each implementation of each operation against PyTorch, in value and in every gradient.

The fast inference tests and the demo run the same operations with LLVM's optimisations enabled.
"""

import jax
import numpy as np
import pytest
import torch

from jaxcount.ops import reference
from jaxcount.ops.cpu import backend as cpu_backend
from jaxcount.ops.cpu import convolution, winograd
from jaxcount.runtime.devices import get_float32_matmul_precision
from tests.support.helpers import assert_close

parametrize_backends = pytest.mark.parametrize("backend", [reference, cpu_backend], ids=["reference", "cpu"])


@pytest.fixture(autouse=True)
def float32_products():
    with jax.default_matmul_precision(get_float32_matmul_precision()):
        yield


def convolve_in_torch(x, kernel, stride=1, dilation=1):
    padding = dilation * (len(kernel) // 2)
    output = torch.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), None, stride, padding, dilation)
    return output.permute(0, 2, 3, 1)


def max_pool_in_torch(x, size):
    return torch.max_pool2d(x.permute(0, 3, 1, 2), size, 2, size - 2).permute(0, 2, 3, 1)


def make_convolution_inputs(rows, columns, kernel_size, input_channels, output_channels):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 1, (2, rows, columns, input_channels))
    kernel = rng.normal(size=(kernel_size, kernel_size, input_channels, output_channels))
    return x.astype(np.float32), kernel.astype(np.float32)


def assert_matches_pytorch(jax_function, torch_function, inputs, tolerance=5e-5):
    tensors = [torch.tensor(array, requires_grad=True) for array in inputs]
    expected = torch_function(*tensors)
    cotangent = np.random.default_rng(1).normal(size=expected.shape).astype(np.float32)
    expected_gradients = torch.autograd.grad(expected, tensors, torch.tensor(cotangent))

    @jax.jit
    def compute_value_and_gradients(cotangent, *inputs):
        output, apply_vjp = jax.vjp(jax_function, *inputs)
        return output, apply_vjp(cotangent)

    actual, gradients = compute_value_and_gradients(cotangent, *inputs)

    assert_close(actual, expected.detach().numpy(), tolerance)
    for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
        assert_close(gradient, expected_gradient.numpy(), tolerance)


@pytest.mark.parametrize(("kernel_size", "stride", "dilation"), [(3, 1, 2), (7, 2, 1)])
def test_reference_convolution_matches_pytorch(kernel_size, stride, dilation):
    assert_matches_pytorch(
        lambda x, kernel: reference.convolve(x, kernel, stride, dilation),
        lambda x, kernel: convolve_in_torch(x, kernel, stride, dilation),
        make_convolution_inputs(8, 7, kernel_size, 5, 7),
    )


@pytest.mark.parametrize(
    ("rows", "columns", "dilation"),
    [(1, 1, 1), (8, 12, 1), (7, 13, 1), (3, 19, 2), (16, 8, 2), (27, 17, 1), (37, 9, 2)],
)
def test_winograd_matches_pytorch(rows, columns, dilation):
    assert_matches_pytorch(
        lambda x, kernel: winograd.convolve(x, kernel, dilation),
        lambda x, kernel: convolve_in_torch(x, kernel, dilation=dilation),
        make_convolution_inputs(rows, columns, 3, 5, 7),
    )


@pytest.mark.parametrize(("rows", "columns", "dilation"), [(3, 5, 1), (12, 8, 1), (13, 7, 1), (17, 9, 2), (22, 8, 2)])
def test_winograd_applies_the_epilogue_once_to_each_row(rows, columns, dilation):
    rng = np.random.default_rng(0)
    x, shortcut = rng.normal(size=(2, 2, rows, columns, 5)).astype(np.float32)
    kernel = rng.normal(size=(3, 3, 5, 5)).astype(np.float32)
    expected = convolve_in_torch(torch.tensor(x), torch.tensor(kernel), dilation=dilation).numpy() - shortcut

    @jax.jit
    def convolve_and_subtract(x, shortcut):
        return winograd.convolve_transformed(x, winograd.transform_kernel(kernel), dilation, jax.lax.sub, shortcut)

    assert_close(convolve_and_subtract(x, shortcut), expected, 1e-5)


@pytest.mark.parametrize(
    ("rows", "columns", "kernel_size", "input_channels", "output_channels", "stride", "dilation"),
    [
        (7, 5, 3, 20, 22, 1, 1),
        (9, 6, 3, 22, 20, 1, 2),
        (11, 6, 5, 12, 13, 1, 1),
        (13, 9, 7, 9, 8, 1, 1),
        (6, 7, 3, 5, 7, 1, 2),
        (6, 7, 5, 9, 4, 1, 1),
        (6, 7, 3, 4, 16, 1, 1),
        (8, 7, 3, 5, 7, 2, 1),
        (8, 7, 1, 5, 7, 2, 1),
        (10, 12, 7, 3, 6, 2, 1),
        (6, 12, 9, 3, 5, 1, 1),
    ],
)
def test_cpu_convolution_matches_pytorch(rows, columns, kernel_size, input_channels, output_channels, stride, dilation):
    assert_matches_pytorch(
        lambda x, kernel: convolution.convolve(x, kernel, stride, dilation),
        lambda x, kernel: convolve_in_torch(x, kernel, stride, dilation),
        make_convolution_inputs(rows, columns, kernel_size, input_channels, output_channels),
    )


@pytest.mark.parametrize(
    ("kernel_size", "input_channels", "output_channels"), [(3, 128, 128), (9, 3, 5), (5, 1, 5), (3, 3, 5)]
)
def test_bfloat16_cpu_convolution_matches_pytorch(kernel_size, input_channels, output_channels):
    assert_matches_pytorch(
        lambda x, kernel: convolution.convolve(x.astype("bfloat16"), kernel, 1, 1).astype("float32"),
        convolve_in_torch,
        make_convolution_inputs(7, 8, kernel_size, input_channels, output_channels),
        tolerance=0.02,
    )


@parametrize_backends
def test_bias_activation_matches_pytorch(backend):
    rng = np.random.default_rng(0)
    x, shortcut = rng.normal(size=(2, 2, 6, 10, 5)).astype(np.float32)
    bias = rng.normal(size=5).astype(np.float32)

    assert_matches_pytorch(
        lambda x, bias, shortcut: backend.apply_bias_activation(x, bias, shortcut, True),
        lambda x, bias, shortcut: torch.relu(x + bias + shortcut),
        (x, bias, shortcut),
    )


@parametrize_backends
@pytest.mark.parametrize("size", [2, 3])
def test_max_pool_matches_pytorch_with_ties(backend, size):
    x = np.random.default_rng(0).uniform(0.1, 1, (2, 6, 10, 5)).round(1).astype(np.float32)

    assert_matches_pytorch(lambda x: backend.apply_max_pool(x, size), lambda x: max_pool_in_torch(x, size), (x,))


@pytest.mark.parametrize("size", [2, 3])
def test_undifferentiated_cpu_max_pool_matches_pytorch(size):
    x = np.random.default_rng(0).random((2, 6, 10, 5), np.float32)

    actual = jax.jit(cpu_backend.apply_max_pool, static_argnums=1)(x, size)

    np.testing.assert_array_equal(actual, max_pool_in_torch(torch.tensor(x), size))
