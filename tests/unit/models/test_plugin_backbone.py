import flax.linen as nn
import jax.numpy as jnp
import pytest

from jaxcount import InputError, register_backbone
from jaxcount.config.schema import NetworkConfig
from jaxcount.models.registry import get_backbone_spec, get_param_shapes


def make_module_class(function, **attributes):
    return type("Backbone", (nn.Module,), {"__call__": nn.compact(function), **attributes})


@pytest.mark.parametrize(("stride", "attributes"), [(1, {}), (4, {}), (32, {}), (14, {"size_divisor": 14})])
def test_stride_and_channels_are_inferred(stride, attributes):
    register_backbone("mine", make_module_class(lambda self, x: nn.Conv(5, (1, 1), stride)(x), **attributes))

    assert get_backbone_spec(NetworkConfig("mine")).stride == stride
    assert get_param_shapes(NetworkConfig("mine"))["entry_kernel"] == (3, 3, 5, 64)


def test_partitioned_parameters_are_unboxed():
    initializer = nn.with_partitioning(nn.initializers.ones, (None, "model"))
    register_backbone("mine", lambda: nn.Dense(5, kernel_init=initializer))

    assert get_param_shapes(NetworkConfig("mine"))["encoder/backbone/kernel"] == (3, 5)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (nn.Dense(4), "not an instance"),
        (lambda: "module", "must return a flax.linen.Module, got str"),
        (lambda depth: nn.Dense(4), "network.options .* missing a required argument: 'depth'"),
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (lambda: nn.Conv(4, (3, 3), padding="VALID"), r"returned \(1, 158, 222, 4\)"),
        (make_module_class(lambda self, x: [x, x]), "returned list"),
        (make_module_class(lambda self, x: x.mean(axis=(1, 2))), r"returned \(1, 3\)"),
        (make_module_class(lambda self, x: x + self.param("p", nn.initializers.ones, x.shape)), "ScopeParamShapeError"),
        (make_module_class(lambda self, x: x + self.variable("cache", "c", jnp.zeros, ()).value), "collection 'cache'"),
        (make_module_class(lambda self, x: x, size_divisor=0), "size_divisor = 0"),
        (lambda: nn.Sequential([nn.BatchNorm(use_running_average=False)]), "ModifyScopeVariableError"),
    ],
)
def test_invalid_backbone_is_rejected(factory, message):
    register_backbone("mine", factory)

    with pytest.raises(InputError, match=message):
        get_backbone_spec(NetworkConfig("mine"))


def test_built_in_backbone_takes_no_options():
    with pytest.raises(InputError, match=r"network\.options applies only to a plug-in"):
        get_backbone_spec(NetworkConfig("light", options={"depth": 3}))
