import argparse
import re

import pytest

from jaxcount import InputError
from jaxcount.calibration.methods import CALIBRATION_METHODS, DEFAULT_METHOD
from jaxcount.cli import calibrate, evaluate
from jaxcount.config.schema import EvaluationConfig
from jaxcount.evaluation.methods import ALL_METHODS, STANDARD_METHODS, check_methods, list_scored_methods


def test_standard_methods_come_first_without_duplicates():
    config = EvaluationConfig(methods=("gain", "raw", "gain"))

    assert list_scored_methods(config) == ["raw", "calibrated", "constant", "gain"]


def test_zero_shots_score_only_the_raw_count():
    assert list_scored_methods(EvaluationConfig(shots=0, methods=("gain",))) == ["raw"]


def test_unknown_method_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'finetune'"):
        check_methods(["gain", "fine_tune"])


@pytest.mark.parametrize(
    ("command", "methods"),
    [(calibrate, set(CALIBRATION_METHODS)), (evaluate, set(ALL_METHODS) - {*STANDARD_METHODS, DEFAULT_METHOD})],
)
def test_command_help_names_every_method(command, methods):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)

    assert methods <= set(re.findall(r"\w+", parser.format_help()))
