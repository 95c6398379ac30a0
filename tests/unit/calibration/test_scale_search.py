from dataclasses import replace

import pytest

from jaxcount.calibration.scale_search import select_candidate
from tests.support.calibration import make_sample


def make_candidates(has_points, crowd_range):
    """Three scales, of which only the last predicts the heads accurately."""
    accurate = make_sample(has_points=has_points, crowd_range=crowd_range)
    unrelated = make_sample(seed=11, crowd_range=crowd_range)
    inaccurate = replace(accurate, density_maps=0.6 * accurate.density_maps + 0.4 * unrelated.density_maps)
    return [inaccurate, inaccurate, accurate]


@pytest.mark.parametrize("has_points", [True, False])
def test_selects_the_most_accurate_scale(has_points):
    assert select_candidate(make_candidates(has_points, crowd_range=(20, 60))) == 2


@pytest.mark.parametrize("has_points", [True, False])
def test_keeps_the_default_scale_when_few_people_are_labelled(has_points):
    assert select_candidate(make_candidates(has_points, crowd_range=(1, 3))) == 0
