"""The length and the validation of training stages."""

from collections.abc import Collection

from jaxcount.config.schema import Config, StageConfig
from jaxcount.errors import InputError
from jaxcount.models.registry import is_batch_statistic


def compute_stage_steps(config: Config, stage: StageConfig) -> int:
    """Return the maximum number of steps in `stage`: its fraction of `training.steps`, and at least 1."""
    total_share = sum(other_stage.share for other_stage in config.stages)
    return max(1, round(config.training.steps * stage.share / total_share))


def get_stage(config: Config, stage_index: int) -> StageConfig:
    """Return the stage at `stage_index`. A finished run, whose index is past the end, keeps its last stage."""
    return config.stages[min(stage_index, len(config.stages) - 1)]


def is_trained(stage: StageConfig, param_name: str) -> bool:
    """Return whether the optimiser of `stage` updates the parameter `param_name`."""
    return not param_name.startswith(stage.frozen) and not is_batch_statistic(param_name)


def check_stage(config: Config, stage: StageConfig, param_names: Collection[str]) -> None:
    """Raise `InputError` if `stage` cannot train a network that has the parameters `param_names`."""
    subject = f"stage {stage.name!r}"
    for prefix in stage.frozen:
        if not any(name.startswith(prefix) for name in param_names):
            raise InputError(
                f"{subject} freezes {prefix!r}, which is not a prefix of any parameter name, "
                f"such as {min(param_names)!r}"
            )
    if not any(is_trained(stage, name) for name in param_names):
        raise InputError(f"{subject} freezes every parameter")
    if stage.loss != "density" and not config.network.count_head:
        raise InputError(f"{subject} has loss = {stage.loss!r}, which requires network.count_head = true")
    if stage.column != "all" and not any(name.startswith(f"encoder/{stage.column}/") for name in param_names):
        raise InputError(f"{subject} has column = {stage.column!r}, which this network lacks")
