import pytest

from jaxcount import InputError
from jaxcount.training.stages import compute_stage_steps
from jaxcount.training.trainer import Trainer
from tests.support.helpers import load_tiny_config, make_random_params


def test_stages_divide_the_steps_by_share_and_get_at_least_one():
    config = load_tiny_config("training.steps=100", "stages=[{share=3}, {share=1}, {share=1e-6}]")
    assert [compute_stage_steps(config, stage) for stage in config.stages] == [75, 25, 1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("frozen=encodr", "freezes 'encodr'"),
        ('frozen=["encoder", "entry", "decoder"]', "freezes every parameter"),
        ("loss=count", "requires network.count_head"),
        ("column=small", "column = 'small', which this network lacks"),
    ],
)
def test_an_invalid_stage_is_rejected(setting, message):
    config = load_tiny_config(f"stages.0.{setting}")
    with pytest.raises(InputError, match=message):
        Trainer.from_params(config, [], make_random_params(config.network))
