import jax
import pytest

from jaxcount import InputError
from jaxcount.ops.dispatch import ComputeConfig, select_compute_config


@pytest.mark.parametrize(
    ("platform", "precision", "training", "expected"),
    [
        ("cpu", "auto", False, ComputeConfig("float32", "cpu")),
        ("cpu", "auto", True, ComputeConfig("float32", "cpu")),
        ("cpu", "bfloat16", False, ComputeConfig("bfloat16", "cpu")),
        ("gpu", "auto", False, ComputeConfig("float16", "reference")),
        ("gpu", "auto", True, ComputeConfig("bfloat16", "cudnn")),
        ("gpu", "bfloat16", False, ComputeConfig("bfloat16", "cudnn")),
        ("tpu", "auto", False, ComputeConfig("float32", "reference")),
        ("tpu", "auto", True, ComputeConfig("bfloat16", "reference")),
    ],
)
def test_precision_resolves_for_the_platform(monkeypatch, platform, precision, training, expected):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)

    assert select_compute_config(precision, training) == expected


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
@pytest.mark.parametrize("training", [False, True])
def test_float32_is_the_reference_implementation_on_every_platform(monkeypatch, platform, training):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)

    compute = select_compute_config("float32", training)

    assert compute == ComputeConfig("float32", "reference")
    assert compute.get_compiler_options(training) == {}


def test_unknown_precision_is_rejected_with_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'float32'"):
        select_compute_config("float")
