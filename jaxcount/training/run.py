"""A whole run: train or resume, export the model, then score it and write the report."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcount.calibration.preparation import get_true_counts, predict_grid_maps
from jaxcount.config.conversion import encode_config
from jaxcount.config.schema import Config
from jaxcount.data.cameras import sample_evenly
from jaxcount.data.synthetic import render_dataset
from jaxcount.errors import expand_user
from jaxcount.inference.camera_setup import build_camera_context
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.serialization import Model, load_model, save_model
from jaxcount.training.checkpoints import restore_checkpoint
from jaxcount.training.initialization import create_trainer
from jaxcount.training.loop import run_training_loop
from jaxcount.training.run_directory import RunDirectory
from jaxcount.training.scoring import RunScorer
from jaxcount.training.splits import CameraSplits, load_splits, select_annotated_frames
from jaxcount.training.trainer import Trainer

log = logging.getLogger(__name__)

SYNTHETIC_NOTE = "These cameras are synthetic: jaxcount rendered them, and their scores say nothing of real crowds."


def run_training(config: Config) -> dict[str, Any] | None:
    """Complete the run in `config.output`, skipping the phases that are already done. Every process must call this.

    Args:
        config: The run's config, from `load_training_config`.

    Returns:
        The contents of `scores.json`, or None if the run has no cameras to score.

    Raises:
        InputError: The config or the data is invalid, or differs from that of the run in `config.output`.
    """
    with RunDirectory(expand_user(config.output)).replicate_across_processes() as run_directory:
        run_directory.check_compatible(config)
        scores = run_directory.read_scores()
        if scores is None:
            return _complete_run(config, run_directory)
        if run_directory.is_data_deleted(config):
            log.warning("the run's data no longer exists, so it is not checked for changes")
        else:
            run_directory.check_data(_load_run_splits(config, run_directory))
        log.info("%s has finished already", run_directory.path)
        return scores


def is_synthetic(config: Config) -> bool:
    """Return whether the run renders its own training cameras."""
    return config.data.synthetic and not config.data.known


def _complete_run(config: Config, run_directory: RunDirectory) -> dict[str, Any] | None:
    splits = _load_run_splits(config, run_directory)
    # This validates the evaluation settings before training, which can take hours.
    scorer = RunScorer(config, splits, run_directory)
    cameras = [*map(select_annotated_frames, splits.training), *splits.unlabelled]
    # Creating the trainer validates the rest of the config, so a new run does it before it writes anything.
    trainer = None if run_directory.is_started else create_trainer(config, cameras)

    with run_directory.acquire_lock(config):
        run_directory.record_data(config, splits)
        if not run_directory.model_directory.exists():
            checkpoint = restore_checkpoint(run_directory.checkpoint_directory, config)
            if checkpoint is not None:
                trainer = Trainer(config, cameras, checkpoint)
            elif trainer is None:
                trainer = create_trainer(config, cameras)
            if config.inherited and checkpoint is None:
                _record_starting_model(config, scorer, run_directory)
            run_training_loop(trainer, splits, run_directory)
            _export_model(trainer, splits, run_directory)
        log.info("the model is in %s", run_directory.model_directory)
        return scorer.score_run(SYNTHETIC_NOTE if is_synthetic(config) else "")


def _load_run_splits(config: Config, run_directory: RunDirectory) -> CameraSplits:
    if not is_synthetic(config):
        return load_splits(config, config.data.known, config.data.new)
    with run_directory.acquire_lock(config):
        known_directory, new_directory = render_dataset(run_directory.path / "data", config.seed)
    return load_splits(config, [known_directory], config.data.new or [new_directory])


def _record_starting_model(config: Config, scorer: RunScorer, run_directory: RunDirectory) -> None:
    """Score the starting model before the first step, so that resuming does not need it."""
    log.info(
        "fine-tuning %s with its recipe, at a learning rate of %g", config.training.start, config.training.learning_rate
    )
    model = load_model(config.training.start)
    run_directory.write_start_record({"trained_on": model.trained_on, "scores": scorer.score_starting_model(model)})


def _export_model(trainer: Trainer, splits: CameraSplits, run_directory: RunDirectory) -> None:
    """Write the model, with the density maps of the fixed cameras in `data.known`, which calibration uses."""
    config = trainer.config
    params = run_directory.best_weights_file.read_params() or trainer.export_params()
    params = {name: value.astype(config.training.stored_as).astype(np.float32) for name, value in params.items()}
    camera_names = [camera.name for camera in splits.training] + run_directory.read_start_record().get("trained_on", [])
    model = Model(config.network, params, _encode_recipe(config), tuple(dict.fromkeys(camera_names)))
    predictor = DensityPredictor(model)
    training_maps = {}
    for camera in sorted(splits.training + splits.validation, key=lambda camera: camera.name):
        # A camera whose last frames are held out is in both splits.
        if camera.fixed and camera.name not in training_maps:
            frames = sample_evenly(camera.labelled_frames, config.calibration.known_frames)
            grid_maps = predict_grid_maps(predictor, build_camera_context(predictor, camera), frames)
            training_maps[camera.name] = (grid_maps, get_true_counts(frames))
    save_model(model, training_maps, run_directory.model_directory)


def _encode_recipe(config: Config) -> dict[str, Any]:
    """Encode `config` without local paths, because models are distributed."""
    training = replace(config.training, start=Path(config.training.start).name)
    distillation = replace(config.distillation, teacher=Path(config.distillation.teacher).name)
    recipe = encode_config(replace(config, training=training, distillation=distillation))
    return {key: value for key, value in recipe.items() if key not in ("output", "data", "rows", "inherited")}
