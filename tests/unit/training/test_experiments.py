import pytest

from jaxcount import InputError
from jaxcount.training.experiments import load_experiments
from tests.support.helpers import ROOT, TINY_CONFIG


def test_the_ablation_crosses_all_three_factors(tmp_path):
    experiments = load_experiments([ROOT / "configs/mmcnn_ablation"], tmp_path, [])
    configs = [experiment.load_config() for experiment in experiments]
    combinations = {
        (config.network.columns, any(stage.loss == "switch" for stage in config.stages), config.network.merge)
        for config in configs
    }
    assert len(configs) == 4 * 2 * 2
    assert len(combinations) == len(configs)


@pytest.mark.parametrize(
    ("paths", "overrides", "message"),
    [
        ([TINY_CONFIG], [], "has no cameras to score"),
        ([TINY_CONFIG], ["data.new=cameras", 'rows={Gain="gain"}'], "'gain', which is not evaluated"),
        ([TINY_CONFIG, TINY_CONFIG], ["data.new=cameras"], "another config has this name"),
    ],
)
def test_an_invalid_experiment_is_rejected(tmp_path, paths, overrides, message):
    with pytest.raises(InputError, match=message):
        load_experiments(paths, tmp_path, overrides)
