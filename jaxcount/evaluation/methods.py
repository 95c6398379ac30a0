"""The names of the methods that evaluation scores."""

from collections.abc import Iterable

from jaxcount.calibration.methods import CALIBRATION_METHODS, check_method
from jaxcount.config.schema import EvaluationConfig

RAW = "raw"
CALIBRATED = "calibrated"
CONSTANT = "constant"
SMOOTHED = "smoothed"
FINETUNE = "finetune"
LAST_LAYER = "last_layer"

STANDARD_METHODS = (RAW, CALIBRATED, CONSTANT)
RETRAINING_METHODS = (FINETUNE, LAST_LAYER)
ALL_METHODS = (*STANDARD_METHODS, *CALIBRATION_METHODS, SMOOTHED, *RETRAINING_METHODS)


def check_methods(methods: Iterable[str]) -> None:
    """Raise `InputError` for the first name that is not in `ALL_METHODS`."""
    for method in methods:
        check_method(method, ALL_METHODS)


def list_scored_methods(config: EvaluationConfig) -> list[str]:
    """Return the methods that an evaluation with `config` scores, in output order and without duplicates."""
    if config.shots == 0:
        return [RAW]
    return list(dict.fromkeys([*STANDARD_METHODS, *config.methods]))
