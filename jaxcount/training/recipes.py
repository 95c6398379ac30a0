"""The settings that a run inherits from its starting model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcount.config.conversion import encode_config
from jaxcount.config.loading import load_config
from jaxcount.config.schema import Config
from jaxcount.errors import expand_user
from jaxcount.models.serialization import Model, load_model
from jaxcount.training.run_directory import RunDirectory

_INHERITED_SECTIONS = ("network", "kernel", "loss", "augmentation", "finetune")
# The other keys of these sections describe the model's own training data, budget or hardware.
_INHERITED_KEYS = {
    "sampling": ("frames", "crop", "scale", "stretch", "flip", "colour", "alone", "blank"),
    "training": ("optimizer", "weight_decay", "clip", "average_decay", "switch_every"),
}
# Fine-tuning can overfit within a few hundred steps, and its checkpoints differ little, so it validates more.
_VALIDATION_SETTINGS = {"validate_every": 100, "validation_frames": 32}


def load_training_config(path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Load a config, and fill the keys that it leaves unset from the recipe of the model in `training.start`.

    A run that has already started keeps what it inherited then, so resuming does not read the model. In a distributed
    job, every process must call this.

    Args:
        path: A TOML file, or the name of a shipped config.
        overrides: `KEY=VALUE` strings, applied in order.

    Returns:
        The config for `run_training`.

    Raises:
        InputError: The config or the starting model is invalid.

    Example:
        `load_training_config("cameras", ["data.known=cameras", "training.start=light"]).kernel.sigma` is 2.
    """
    config = load_config(Path(path), overrides)
    if not has_starting_model(config):
        return config
    with RunDirectory(expand_user(config.output)).replicate_across_processes() as run_directory:
        if run_directory.is_started:
            inherited = run_directory.read_config().inherited
        else:
            inherited = derive_finetuning_settings(load_model(config.training.start))
    return load_config(Path(path), overrides, inherited)


def has_starting_model(config: Config) -> bool:
    """Return whether `training.start` names a model, and not a kind of initialisation."""
    return config.training.start.lower() not in ("imagenet", "random")


def derive_finetuning_settings(model: Model) -> dict[str, Any]:
    """Return the settings that continue the last stage of a model's training, at its fine-tuning learning rate.

    Args:
        model: The starting model. Published weights have no recipe, so they give their network and the defaults.

    Returns:
        A table in the layout of a config file.
    """
    _, recipe = model.build_config([])
    sections = encode_config(recipe)
    settings = {name: sections[name] for name in _INHERITED_SECTIONS}
    for name, keys in _INHERITED_KEYS.items():
        settings[name] = {key: sections[name][key] for key in keys}
    settings["training"]["learning_rate"] = min(recipe.finetune.learning_rate, recipe.training.learning_rate)
    settings["training"] |= _VALIDATION_SETTINGS
    last_stage = replace(recipe.stages[-1], patience=0, learning_rate_factor=1.0)
    settings["stages"] = [encode_config(last_stage)]
    return settings
