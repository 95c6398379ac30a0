import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount.reporting.statistics import find_outages, measure_exceedance
from jaxcount.reporting.timeline import RELIABLE, WHOLE_FRAME, TimelineBuilder, make_condition


def test_change_of_rate_is_not_a_gap():
    builder = TimelineBuilder()
    for time in [*range(0, 40, 2), *range(40, 1240, 60), *range(1240, 1280, 2)]:
        builder.add_sample(time, RELIABLE, {WHOLE_FRAME: (1, None)})

    assert not builder.build_timeline(1).is_before_gap.any()


def test_zone_is_unknown_outside_the_samples_that_have_it():
    builder = TimelineBuilder()
    for time, values in enumerate([{}, {"door": (2, None)}, {}]):
        builder.add_sample(time, RELIABLE, values)

    np.testing.assert_array_equal(builder.build_timeline(1).zones["door"].counts, [np.nan, 2, np.nan])


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 9), st.booleans()), min_size=1, max_size=30))
def test_counted_time_and_outages_partition_the_period(samples):
    builder = TimelineBuilder()
    for time, count, is_flagged in samples:
        builder.add_sample(time, make_condition(("blank",) * is_flagged), {WHOLE_FRAME: (count, None)})
    timeline = builder.build_timeline(1)

    counted_seconds = measure_exceedance(timeline, timeline.zones[WHOLE_FRAME].counts, 0).seconds
    outage_seconds = sum(outage.period.seconds for outage in find_outages(timeline, timeline.period))

    assert counted_seconds + outage_seconds == pytest.approx(timeline.period.seconds)
