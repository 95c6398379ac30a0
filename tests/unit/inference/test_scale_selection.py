"""The selection rule, with an ideal network in place of a trained one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount.geometry import scale_size
from jaxcount.inference.scale_selection import get_initial_scale, select_scale

SIZES = st.tuples(st.integers(1, 10_000), st.integers(1, 10_000))


class IdealNetwork:
    """Detects heads of 2.5 pixels or more, and reports their exact sizes."""

    def __init__(self, head_sizes):
        self.head_sizes = np.array(head_sizes, float)
        self.scales = []

    def __call__(self, scale):
        self.scales.append(scale)
        sizes = scale * self.head_sizes
        return np.stack([sizes >= 2.5, np.log(sizes)], axis=-1)[None]


def select_size(size, head_sizes):
    return scale_size(size, select_scale(size, IdealNetwork(head_sizes)).scale)


def test_an_ordinary_frame_takes_one_pass_at_its_own_size():
    network = IdealNetwork([14] * 20)
    assert select_scale((480, 640), network).scale == 1
    assert network.scales == [1]


@pytest.mark.parametrize("factor", [2, 3, 4.5, 6])
def test_an_enlarged_frame_takes_one_pass_at_the_originals_size(factor):
    size = scale_size((480, 640), factor)
    network = IdealNetwork([14 * factor] * 20)
    assert scale_size(size, select_scale(size, network).scale) == (480, 640)
    assert len(network.scales) == 1


def test_a_distant_crowd_that_the_first_pass_misses_is_counted_at_full_resolution():
    assert select_size((4000, 6000), [10] * 500) == (4000, 6000)


def test_distant_heads_stay_resolved_beside_near_ones():
    scale = select_scale((2160, 3840), IdealNetwork([20] * 40 + [400] * 60)).scale
    assert 20 * scale >= 8


def test_a_close_up_is_downsampled():
    assert 24 < 500 * select_scale((2048, 2048), IdealNetwork([500])).scale <= 64


def test_an_empty_frame_gives_a_provisional_scale():
    selection = select_scale((2160, 3840), IdealNetwork([0.01]))
    assert selection.scale == get_initial_scale((2160, 3840))
    assert not selection.is_final


@given(SIZES, st.integers(0, 1000))
def test_the_search_is_bounded_whatever_the_network_predicts(size, seed):
    rng = np.random.default_rng(seed)
    scales = []

    def predict(scale):
        scales.append(scale)
        return np.array([[[rng.choice([0, 1, 100, np.nan]), rng.uniform(-3, 9)]]])

    assert select_scale(size, predict).scale in scales
    assert scales[0] == get_initial_scale(size)
    assert len(set(scales)) == len(scales) <= 8
    assert max(scales) <= 1
