from dataclasses import replace

import numpy as np
import pytest

from jaxcount import Counter
from jaxcount.config.schema import StageConfig
from jaxcount.data.sources import find_cameras
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.registry import initialize_params
from jaxcount.models.serialization import Model
from jaxcount.training.checkpoints import CheckpointWriter, restore_checkpoint
from jaxcount.training.finetuning import finetune_model
from jaxcount.training.trainer import Checkpoint, Trainer
from tests.support.helpers import assert_close, load_tiny_config, write_camera
from tests.support.training import FAST_SETTINGS, assert_trees_equal

MMCNN = ("network.backbone=mmcnn", "network.streams=1", "network.count_head=true", "sampling.crop=[32,32]")
ONE_COLUMN = (*MMCNN, "network.columns=small")
CONSTANT_RATE = "training.schedule=constant"


def make_trainer(directory, *overrides, stages=None):
    config = load_tiny_config(*overrides)
    config = replace(config, stages=stages or config.stages)
    return Trainer.from_params(config, find_cameras([directory], "train"), initialize_params(config.network, 0))


def get_module_name(param_name):
    """Return the MMCNN column, "entry" or "head"."""
    if param_name.startswith("encoder/"):
        return param_name.split("/")[1]
    return "entry" if param_name.startswith("entry") else param_name.split("/")[0]


@pytest.mark.parametrize("heads", [[(3, 4), (20, 12)], []])
def test_one_frame_smaller_than_the_crop_trains_with_or_without_people(tmp_path, heads):
    directory = write_camera(tmp_path / "a", {"1.jpg": heads}, size=(21, 30))
    settings = (
        "training.steps=400",
        "sampling.scale=[1,1]",
        "sampling.blank=0",
    )
    trainer = make_trainer(directory, *ONE_COLUMN, *settings)
    list(trainer.run_steps())
    counter = Counter(DensityPredictor(Model(trainer.config.network, trainer.export_params())))
    assert counter.count(directory / "frames/1.jpg").count == pytest.approx(len(heads), abs=0.5)


def test_mixed_precision_keeps_float32_weights_and_the_loss(dataset_directory):
    settings = (*ONE_COLUMN, CONSTANT_RATE, "training.steps=1")
    reference_trainer = make_trainer(dataset_directory, *settings)
    mixed_trainer = make_trainer(dataset_directory, *settings, "training.precision=bfloat16")
    reference_loss = next(reference_trainer.run_steps()).mean_loss
    mixed_loss = next(mixed_trainer.run_steps()).mean_loss
    assert mixed_loss != reference_loss
    assert mixed_loss == pytest.approx(reference_loss, rel=0.01)
    assert {value.dtype for value in mixed_trainer.export_params().values()} == {np.dtype("float32")}


def test_each_stage_updates_only_its_own_modules(dataset_directory):
    stages = (
        StageConfig(column="small"),
        StageConfig(loss="count", frozen=("encoder", "entry")),
        StageConfig(share=2, loss="switch"),
    )
    trainer = make_trainer(dataset_directory, *MMCNN, CONSTANT_RATE, stages=stages)
    updated_modules = []
    previous_params = trainer.export_params()
    for _ in trainer.run_steps():
        params = trainer.export_params()
        updated_names = [name for name in params if (params[name] != previous_params[name]).any()]
        updated_modules.append({get_module_name(name) for name in updated_names})
        previous_params = params
    density_modules = {"large", "medium", "small", "entry"}
    assert updated_modules == [{"small", "entry"}, {"head"}, density_modules, {*density_modules, "head"}]


def test_a_stage_stops_early_when_its_loss_plateaus(tmp_path):
    directory = write_camera(tmp_path / "a", {"1.jpg": [(3, 4)]}, size=(32, 32))
    constant_batch = ("sampling.scale=[1,1]", "sampling.flip=false", "sampling.colour=0", "sampling.blank=0")
    stopping = ("training.steps=999", "training.learning_rate=1e-9", "training.log_every=3", "stages.0.patience=2")
    trainer = make_trainer(directory, *ONE_COLUMN, *constant_batch, *stopping)
    # One window sets the best loss, and two are stale.
    assert len(list(trainer.run_steps())) == 3 * 3


def test_the_camera_layer_learns_which_camera_is_undercounted(tmp_path):
    write_camera(tmp_path / "few", {"1.jpg": [(16, 16)] * 2}, size=(32, 32))
    write_camera(tmp_path / "many", {"1.jpg": [(16, 16)] * 6}, size=(32, 32))
    layer = ("camera_layer.enabled=true", "camera_layer.grid=[1,1]", "camera_layer.alpha=0.1", "camera_layer.beta=0.1")
    trainer = make_trainer(tmp_path, *MMCNN, *layer, "training.steps=150", "sampling.frames=1", "sampling.scale=[1,1]")
    list(trainer.run_steps())
    params = trainer.state.trained
    few_gain, many_gain = 1 + np.ravel(params["cameras/low_rank"] + params["cameras/sparse"])
    assert many_gain / few_gain == pytest.approx(3, rel=0.25)
    assert [name for name in trainer.export_params() if name.startswith("cameras")] == []


def test_the_weight_average_follows_its_formula_across_a_checkpoint(dataset_directory, tmp_path):
    trainer = make_trainer(
        dataset_directory / "known", *FAST_SETTINGS, "training.average_decay=0.1", "training.steps=6"
    )
    steps = trainer.run_steps()
    expected = 0
    for step in range(4):
        next(steps)
        step_size = max(0.9, 10 / (step + 10))
        expected += step_size * (np.array(trainer.state.trained["entry_kernel"]) - expected)
    with CheckpointWriter(tmp_path) as writer:
        writer.save_checkpoint(Checkpoint(trainer.state, trainer.progress))

    resumed_trainer = Trainer(trainer.config, trainer.loader.cameras, restore_checkpoint(tmp_path, trainer.config))

    assert_close(resumed_trainer.export_params()["entry_kernel"], expected, 1e-6)
    assert np.abs(resumed_trainer.state.trained["entry_kernel"] - expected).max() > 1e-5


def test_finetuning_ignores_the_recipes_cached_batches(dataset_directory):
    settings = (*FAST_SETTINGS, "finetune.batch=4", "finetune.learning_rate=3e-3")
    config = load_tiny_config(*settings)
    model = Model(config.network, initialize_params(config.network, 0))
    (camera,) = find_cameras([dataset_directory / "new/yard"], "test")
    actual = finetune_model(model, camera, load_tiny_config(*settings, "training.cached_batches=1"))
    expected = finetune_model(model, camera, config)
    assert_trees_equal(actual.weights, expected.weights)
