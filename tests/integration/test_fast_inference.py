"""Every device's fast inference path against plain float32."""

from functools import cache

import pytest

from jaxcount import Counter, InputError
from jaxcount.config.schema import NetworkConfig
from jaxcount.models.serialization import Model
from jaxcount.ops.dispatch import ComputeConfig
from tests.support.helpers import assert_close, make_random_image, make_random_params
from tests.support.networks import WIDE_CONFIGS, make_counter, make_random_model, parametrize_configs

pytestmark = pytest.mark.usefixtures("optimized_compiler")


@cache
def count_pair(config, precision):
    counter = make_counter(make_random_model(config), precision)
    return counter.count(make_random_image((155, 201), 0), make_random_image((155, 201), 1))


@parametrize_configs(WIDE_CONFIGS)
@pytest.mark.parametrize(
    ("compute", "density_tolerance"),
    [(ComputeConfig("float32", "cpu"), 1e-4), (ComputeConfig("float16"), 0.005)],
    ids=["cpu", "float16"],
)
def test_default_paths_match_float32(config, compute, density_tolerance):
    actual = count_pair(config, compute)
    expected = count_pair(config, "float32")

    assert actual.count == pytest.approx(expected.count, rel=0.005, abs=0.1)
    assert_close(actual.density, expected.density, density_tolerance)


def test_bfloat16_count_is_within_two_percent():
    config = WIDE_CONFIGS[0]

    assert count_pair(config, "bfloat16").count == pytest.approx(count_pair(config, "float32").count, rel=0.02)


def test_float16_overflow_falls_back_to_float32():
    config = NetworkConfig("mmcnn", width=0.2)
    model = Model(config, {path: 40 * value for path, value in make_random_params(config).items()})
    frame = make_random_image((24, 32), 0)
    reference = make_random_image((24, 32), 1)

    actual = make_counter(model, ComputeConfig("float16")).count(frame, reference).count

    assert actual > 1e6
    assert actual == make_counter(model, "float32").count(frame, reference).count


def test_unknown_precision_is_rejected(tiny_model_directory):
    with pytest.raises(InputError, match="did you mean 'float32'"):
        Counter.load(tiny_model_directory, precision="float")
