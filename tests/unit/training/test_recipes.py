from dataclasses import replace
from pathlib import Path

import pytest

from jaxcount import InputError
from jaxcount.config.conversion import find_differences
from jaxcount.config.loading import load_config
from jaxcount.models.bundled import BUNDLED_MODELS
from jaxcount.models.serialization import Model, load_model
from jaxcount.training.recipes import derive_finetuning_settings, load_training_config
from jaxcount.training.run_directory import RunDirectory


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start_run(config):
    with RunDirectory(Path(config.output)).acquire_lock(config):
        pass


@pytest.mark.parametrize("start", ["light", "large", "starter", "jaxcount/starter", str(BUNDLED_MODELS["light"])])
def test_cameras_config_inherits_the_recipe_at_the_finetuning_rate(start):
    _, recipe = load_model(start).build_config([])

    config = load_training_config("cameras", [f"training.start={start}"])

    assert config.network == recipe.network
    assert config.loss == recipe.loss
    assert config.kernel == recipe.kernel
    assert config.stages == recipe.stages
    assert config.training.optimizer == "muon"
    assert config.training.learning_rate == 3e-5
    assert config.sampling.sources == ()


def test_file_and_overrides_take_precedence_even_with_default_values(tmp_path):
    path = tmp_path / "custom.toml"
    path.write_text('extends = "cameras"\n[kernel]\nsigma = 6\n[training]\nstart = "light"\n')

    config = load_training_config(path, ["training.learning_rate=3e-4", "stages.0.patience=2"])

    assert config.kernel.sigma == 6
    assert config.training.learning_rate == 3e-4
    assert config.stages[0].patience == 2
    assert config.loss.likelihood == 1


def test_weights_without_a_recipe_give_their_network_and_freeze_nothing():
    network = replace(load_config(Path("cameras")).network, backbone="csrnet", streams=1)

    config = load_config(Path("cameras"), [], derive_finetuning_settings(Model(network, {})))

    assert config.network == network
    assert config.stages[0].frozen == ()


@pytest.mark.parametrize(
    ("name", "start"), [("light_base", "starter"), ("light", "light"), ("large", "light"), ("starter", "starter")]
)
def test_inheritance_does_not_change_a_bundled_models_config(name, start):
    overrides = [f"training.start={start}"]
    differences = find_differences(load_config(Path(name), overrides), load_training_config(name, overrides))
    assert [key for key, _, _ in differences] == ["inherited"]


def test_a_run_that_inherited_nothing_keeps_its_config():
    stored_config = load_config(Path("cameras"), ["training.start=starter"])
    start_run(stored_config)
    assert load_training_config("cameras", ["training.start=starter"]) == stored_config


def test_omitting_an_override_of_an_inherited_key_is_another_config():
    start_run(load_training_config("cameras", ["training.start=light", "kernel.sigma=3"]))
    config = load_training_config("cameras", ["training.start=light"])
    with pytest.raises(InputError, match=r"kernel\.sigma was 3\.0, and is now 2\.0"):
        start_run(config)
