import math

import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxcount.config.schema import NetworkConfig
from jaxcount.models.density_network import DensityNetwork
from jaxcount.models.layers import ConvBlock
from jaxcount.models.registry import build_network, make_variables
from jaxcount.ops.dispatch import ComputeConfig
from tests.support.helpers import assert_close, make_random_image, make_random_params

FRAMES = np.stack([make_random_image((8, 8), seed) for seed in (0, 1)])
ENCODER_KERNEL = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
DECODER_KERNEL = np.random.default_rng(1).normal(size=(1, 1, 10, 1)).astype(np.float32)
CUSTOM_VARIABLES = make_variables(
    {"encoder/dense/kernel": ENCODER_KERNEL, "decoder/kernel": DECODER_KERNEL, "decoder/bias": np.zeros(1, np.float32)}
)


class CustomEncoder(nn.Module):
    @nn.compact
    def __call__(self, x, mask):
        return nn.tanh(nn.Dense(5, use_bias=False, name="dense")(x))


CUSTOM_NETWORK = DensityNetwork(
    CustomEncoder(), ConvBlock(1, size=1, relu=False), config=NetworkConfig(output="linear", output_scale=1)
)


def compute_expected_maps():
    normalized = (FRAMES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    features = np.tanh(normalized @ ENCODER_KERNEL)
    return np.concatenate([features, features - features[::-1]], axis=-1) @ DECODER_KERNEL.ravel()


def test_custom_encoder_and_decoder_predict_a_pair():
    density_maps = jax.jit(CUSTOM_NETWORK.apply)(CUSTOM_VARIABLES, FRAMES[None], np.ones(1))

    assert_close(density_maps[0], compute_expected_maps())


def test_custom_encoder_and_decoder_predict_with_cached_reference_features():
    @jax.jit
    def predict_outputs(images, references):
        features = CUSTOM_NETWORK.apply(CUSTOM_VARIABLES, references, method="encode_reference")
        return CUSTOM_NETWORK.apply(CUSTOM_VARIABLES, images, features, 1.0, method="predict_with_reference")

    assert_close(predict_outputs(FRAMES, FRAMES[::-1])[..., 0], compute_expected_maps())


@pytest.mark.parametrize("grid", [(9, 7), (40, 300)])
def test_count_head_is_independent_of_the_map_size(grid):
    config = NetworkConfig("mmcnn", width=0.25, count_head=True)
    variables = make_variables(make_random_params(config))
    apply = jax.jit(build_network(config, ComputeConfig()).apply, static_argnames="method")

    def predict_uniform_count(grid):
        return apply(variables, np.full((1, *grid), 50 / math.prod(grid), np.float32), method="predict_count")

    assert_close(predict_uniform_count(grid), predict_uniform_count((16, 16)))
