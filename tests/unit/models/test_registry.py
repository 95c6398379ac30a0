import math

import jax
import numpy as np
import pytest

from jaxcount import InputError
from jaxcount.config.schema import NetworkConfig
from jaxcount.models.registry import build_network, build_training_network, get_param_shapes, make_variables
from jaxcount.ops.dispatch import ComputeConfig
from tests.support.helpers import assert_close, make_random_image, make_random_params


def test_csrnet_has_the_published_parameter_count():
    shapes = get_param_shapes(NetworkConfig("csrnet", streams=1))

    assert sum(map(math.prod, shapes.values())) == 16_263_489


@pytest.mark.parametrize(("width", "merge", "expected_shape"), [(1, 1, (1, 1, 30, 1)), (1.4, 3, (3, 3, 42, 1))])
def test_columns_end_in_the_published_channel_count(width, merge, expected_shape):
    shapes = get_param_shapes(NetworkConfig("mmcnn", 1, width=width, merge=merge))

    assert shapes["entry_kernel"] == expected_shape


def test_unknown_backbone_is_rejected_with_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'csrnet'"):
        build_network(NetworkConfig("crsnet"), ComputeConfig())


def test_all_columns_give_the_mean_of_the_single_column_networks():
    config = NetworkConfig("mmcnn", 1, width=0.1, columns=("medium", "small"), output="linear")
    variables = make_variables(make_random_params(config))
    groups = make_random_image((8, 8))[None, None]

    def predict_maps(column):
        network = build_training_network(config, ComputeConfig(), column)
        return np.asarray(jax.jit(network.apply)(variables, groups, np.zeros(1)))

    medium_maps = predict_maps("medium")
    small_maps = predict_maps("small")

    assert not np.allclose(medium_maps, small_maps)
    assert_close(predict_maps("all"), (medium_maps + small_maps) / 2)
