"""A backbone with BatchNorm and dropout, registered by a call, through the trainer and the commands."""

import json
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxcount
from jaxcount import Counter
from jaxcount.cli import main
from jaxcount.config.schema import NetworkConfig
from jaxcount.data.sources import find_cameras
from jaxcount.models.serialization import Model, load_model, save_model
from jaxcount.training.finetuning import finetune_last_layer
from jaxcount.training.initialization import create_trainer
from jaxcount.training.objective import apply_colour_transforms
from tests.support.helpers import assert_close, load_tiny_config, make_random_image, make_random_params
from tests.support.plugins import PLUGIN_SETTINGS, BatchNormBackbone
from tests.support.training import assert_trees_equal, make_train_arguments, simulate_preemption

SETTINGS = (*PLUGIN_SETTINGS, "loss.terms.optimal_transport=0.1", "training.accumulate=2", "training.average_decay=0.9")
MEAN = "batch_stats/encoder/backbone/norm/mean"
IMAGE = make_random_image((96, 128))


@pytest.fixture(scope="module", autouse=True)
def register_plugin():
    jaxcount.register_backbone("batch_norm", BatchNormBackbone)


@pytest.fixture(scope="module")
def camera_directory(dataset_directory):
    return dataset_directory / "known/a"


@pytest.fixture(scope="module")
def run_directory(camera_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin") / "run"
    assert main([str(argument) for argument in make_train_arguments(directory, camera_directory, *SETTINGS)]) == 0
    return directory


def test_statistics_are_the_moving_average_over_microbatches(camera_directory):
    trainer = create_trainer(load_tiny_config(*SETTINGS), find_cameras([camera_directory], "train"))
    pixel_means = np.asarray(jax.jit(apply_colour_transforms)(trainer.loader.load_batch(0))).reshape(2, -1, 3)
    first, second = (pixel_means.mean(axis=1, dtype=float) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)

    next(trainer.run_steps())

    assert_close(trainer.export_params()[MEAN], 0.25 * first + 0.5 * second)


def test_resumed_run_equals_an_uninterrupted_one(run_directory, camera_directory, tmp_path, run_cli):
    arguments = make_train_arguments(tmp_path / "run", camera_directory, *SETTINGS)
    with simulate_preemption(2):
        assert run_cli(*arguments).exit_code == 143

    assert run_cli(*arguments).exit_code == 0
    assert_trees_equal(load_model(tmp_path / "run").weights, load_model(run_directory).weights)


def test_module_in_inference_mode_gives_the_counters_density(run_directory):
    module, variables = jaxcount.load_network(run_directory)

    assert_close(jax.jit(module.apply)(variables, IMAGE), Counter.load(run_directory).count(IMAGE).density)


def test_module_in_training_mode_applies_dropout_and_updates_statistics(run_directory):
    module, variables = jaxcount.load_network(run_directory)

    @jax.jit
    def apply_training(seed):
        return module.apply(variables, IMAGE, train=True, mutable="batch_stats", rngs={"dropout": jax.random.key(seed)})

    density, collections = apply_training(0)

    assert not np.allclose(density, apply_training(1)[0])
    assert not np.allclose(jax.tree.leaves(collections), jax.tree.leaves(variables["batch_stats"]))


def test_last_layer_fine_tuning_keeps_the_statistics(run_directory, camera_directory):
    model, config = load_model(run_directory).build_config(["loss.terms.optimal_transport=0"])

    weights = finetune_last_layer(model, find_cameras([camera_directory], "train")[0], config).weights

    changed_names = {name for name, value in weights.items() if not np.array_equal(value, model.weights[name])}
    assert changed_names == {"decoder/output/kernel", "decoder/output/bias"}


def test_missing_plugin_gives_one_error(run_directory, camera_directory, tmp_path, run_cli):
    header_path = shutil.copytree(run_directory / "model", tmp_path / "model") / "model.json"
    header = json.loads(header_path.read_text())
    header["network"]["backbone"] = "uninstalled"
    header_path.write_text(json.dumps(header))

    result = run_cli("count", camera_directory, "--model", tmp_path / "model")

    assert result.exit_code == 2
    (message,) = result.stderr.splitlines()
    assert f"{tmp_path / 'model'}: network.backbone names 'uninstalled'" in message
    assert "install the package" in message


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.accumulate=3", "must be a multiple of training.accumulate = 3"),
        ("network.options.depth=3", "unexpected keyword argument 'depth'"),
        ('stages.0.frozen=["encoder","entry","decoder"]', "freezes every parameter"),
    ],
)
def test_invalid_config_fails_before_anything_is_written(camera_directory, tmp_path, run_cli, setting, message):
    result = run_cli(*make_train_arguments(tmp_path / "run", camera_directory, *SETTINGS, setting))

    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


class GlobalMeanBackbone(nn.Module):
    """Its output depends on all of an image's padding."""

    gain: float = 1

    @nn.compact
    def __call__(self, x):
        return self.gain * nn.Dense(2)(x[:, ::32, ::32] - x.mean(axis=(1, 2), keepdims=True))


@pytest.fixture
def global_model_directory(tmp_path):
    jaxcount.register_backbone("global_mean", GlobalMeanBackbone)
    config = NetworkConfig("global_mean", streams=1, width=0.05)
    save_model(Model(config, make_random_params(config)), {}, tmp_path / "model")
    return tmp_path / "model"


def test_count_does_not_depend_on_earlier_image_sizes(global_model_directory):
    counter = Counter.load(global_model_directory)
    for width in (32, 64, 96):
        counter.count(IMAGE[:32, :width])

    assert counter.count(IMAGE).count == Counter.load(global_model_directory).count(IMAGE).count


def test_registering_again_replaces_the_compiled_backbone(global_model_directory):
    first_count = Counter.load(global_model_directory).count(IMAGE).count
    jaxcount.register_backbone("global_mean", lambda: GlobalMeanBackbone(gain=5))

    assert Counter.load(global_model_directory).count(IMAGE).count != pytest.approx(first_count, rel=0.01)


def test_plugin_whose_parameters_changed_is_rejected(global_model_directory):
    jaxcount.register_backbone("global_mean", lambda: nn.Dense(2))

    with pytest.raises(jaxcount.InputError, match="the weights do not fit the backbone 'global_mean'"):
        Counter.load(global_model_directory)
