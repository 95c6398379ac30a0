import itertools

import pytest

from jaxcount.runtime.prefetch import map_with_prefetch


def test_results_keep_the_input_order():
    assert list(map_with_prefetch(str, range(20), 3)) == [str(number) for number in range(20)]


def test_input_is_read_a_bounded_distance_ahead():
    items = itertools.count()

    next(map_with_prefetch(str, items, 2))

    assert next(items) == 4


def test_exception_is_raised_at_its_item():
    results = map_with_prefetch(int, ["1", "x"], 2)

    assert next(results) == 1
    with pytest.raises(ValueError, match="'x'"):
        next(results)
