"""Training with a teacher, and training the head-size output."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from jaxcount import Counter
from jaxcount.models.serialization import load_model
from tests.support.helpers import TINY_CONFIG, make_set_flags


def count_images(model_directory, paths):
    return np.array([estimate.count for estimate in Counter.load(model_directory).count_all(paths)])


def test_a_student_learns_from_a_teacher_on_unlabelled_images(
    tiny_model_directory, dataset_directory, tmp_path, run_cli
):
    unlabelled_directory = tmp_path / "unlabelled"
    shutil.copytree(dataset_directory / "known/b", unlabelled_directory, ignore=shutil.ignore_patterns("*.csv"))
    flags = make_set_flags(
        f"output={tmp_path / 'run'}",
        f"data.known={dataset_directory / 'known/a'}",
        f"data.unlabelled={unlabelled_directory}",
        f"distillation.teacher={tiny_model_directory}",
        'sampling.sources=[{cameras="a", weight=1e-9}]',
        "training.steps=200",
    )

    assert run_cli("train", "--config", TINY_CONFIG, *flags).exit_code == 0

    student = load_model(tmp_path / "run")
    assert student.weights.keys() == load_model(tiny_model_directory).weights.keys()
    assert str(tiny_model_directory.parent) not in json.dumps(student.training)
    paths = sorted((unlabelled_directory / "frames").iterdir())
    actual = count_images(tmp_path / "run", paths)
    expected = count_images(tiny_model_directory, paths)
    assert np.abs(actual - expected).mean() < 0.4 * np.abs(expected - expected.mean()).mean()


def test_the_size_output_learns_the_labelled_sizes(tmp_path, run_cli):
    (tmp_path / "a/photos").mkdir(parents=True)
    rows, columns = np.indices((64, 64))
    for size in (8, 20):
        disc = np.hypot(rows - 28, columns - 28) < size / 2
        Image.fromarray((255 * disc).astype(np.uint8)).save(tmp_path / f"a/photos/{size}.png")
    (tmp_path / "a/points.csv").write_text("frame,x,y,size\n8.png,28,28,8\n20.png,28,28,20\n")
    flags = make_set_flags(
        f"output={tmp_path / 'run'}",
        f"data.known={tmp_path / 'a'}",
        "training.steps=300",
        "sampling.scale=[1,1]",
        "sampling.flip=false",
        "sampling.frames=1",
        "network.streams=1",
        "network.head_sizes=true",
        "network.output=softplus",
        "network.output_scale=1",
        "loss.likelihood=1",
    )

    assert run_cli("train", "--config", TINY_CONFIG, *flags).exit_code == 0

    counter = Counter.load(tmp_path / "run", scale=1)
    for size in (8, 20):
        estimate = counter.count(tmp_path / f"a/photos/{size}.png")
        assert estimate.count == pytest.approx(1, abs=0.25)
        assert estimate.head_sizes[3, 3] == pytest.approx(size, rel=0.15)
