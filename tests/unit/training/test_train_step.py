import pytest

from jaxcount.runtime.devices import make_data_mesh
from jaxcount.training.train_step import make_train_step
from tests.support.helpers import load_tiny_config


def make_step(*overrides, frame_count=10):
    config = load_tiny_config(*overrides)
    return make_train_step(config, config.stages[0], make_data_mesh(), frame_count)


@pytest.mark.parametrize(
    "setting", ["output=other", "seed=7", "data.known=other", "training.log_every=9", "stages.0.name=other"]
)
def test_a_setting_that_the_step_does_not_read_reuses_it(setting):
    assert make_step(setting) is make_step()


@pytest.mark.parametrize(
    "setting",
    ["training.learning_rate=1", "training.steps=9", "training.batch=9", "training.average_decay=0.5", "loss.total=9"],
)
def test_a_setting_that_the_step_reads_gives_another_step(setting):
    assert make_step(setting) is not make_step()


def test_the_frame_count_is_ignored_without_a_camera_layer():
    assert make_step(frame_count=10) is make_step(frame_count=20)


def test_the_frame_count_matters_with_a_camera_layer():
    setting = "camera_layer.enabled=true"
    assert make_step(setting, frame_count=10) is not make_step(setting, frame_count=20)
