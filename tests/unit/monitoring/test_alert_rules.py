import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount.inference.zone_statistics import ZoneCount
from jaxcount.monitoring.alert_rules import CameraAlertEvaluator, CrowdAlertEvaluator
from jaxcount.monitoring.config import AlertRule
from tests.support.alerts import make_status

HIGH = 11
LOW = 2
DARK = None
FLAGGED = (LOW, "too_noisy")
REPORT_AFTER_SECONDS = 15


def evaluate_counts(evaluator, counts):
    """Return the (second, type) of each event, for one status a second. A tuple is a count and its flags."""
    events = []
    for second, value in enumerate(counts):
        count, *flags = value if isinstance(value, tuple) else (value,)
        if event := evaluator.evaluate_status(make_status(count, second, flags), second):
            events.append((second, event["event"]))
    return events


def make_crowd_evaluator(**settings):
    return CrowdAlertEvaluator("door", AlertRule(count=10, **settings), REPORT_AFTER_SECONDS)


@given(st.lists(st.floats(8.1, 12), max_size=200))
def test_count_near_threshold_gives_one_alert_and_one_clear(counts):
    events = evaluate_counts(make_crowd_evaluator(), [HIGH] * 11 + counts + [LOW] * 11)
    assert [event_type for _, event_type in events] == ["alert", "clear"]


def test_low_count_restarts_hold_time():
    assert evaluate_counts(make_crowd_evaluator(hold=2), [HIGH, HIGH, LOW] * 3) == []


def test_alert_stays_active_while_camera_is_down():
    events = evaluate_counts(make_crowd_evaluator(hold=2), [HIGH] * 3 + [DARK] * 9 + [LOW] * 3)
    assert events == [(2, "alert"), (14, "clear")]


def test_cooldown_delays_next_alert():
    events = evaluate_counts(make_crowd_evaluator(hold=0, cooldown=5), [HIGH, LOW, HIGH, LOW] + [HIGH] * 9)
    assert events == [(0, "alert"), (1, "clear"), (6, "alert")]


@pytest.mark.parametrize("flag", ["blank", "too_dark", "too_noisy", "heads_too_small", "scene_mismatch"])
def test_flagged_count_never_clears_alert(flag):
    events = evaluate_counts(make_crowd_evaluator(hold=0), [HIGH] + [(0, flag)] * 100 + [LOW])
    assert events == [(0, "alert"), (101, "clear")]


def test_flagged_count_can_raise_alert():
    assert evaluate_counts(make_crowd_evaluator(hold=2), [(HIGH, "too_dark")] * 3) == [(2, "alert")]


def test_density_event_has_documented_fields():
    evaluator = CrowdAlertEvaluator("platform", AlertRule(zone="stairs", density=2.5, hold=0), REPORT_AFTER_SECONDS)
    status = make_status(90, 86400, zones={"stairs": ZoneCount(48.6, 2.7, 3.0, (0, 0))})

    event = evaluator.evaluate_status(status, 0)

    assert len(event.pop("id")) == 32
    assert event == {
        "time": "1970-01-02T00:00:00.000+00:00",
        "event": "alert",
        "kind": "density",
        "camera": "platform",
        "zone": "stairs",
        "threshold": 2.5,
        "value": 2.7,
        "state": "live",
        "text": "platform, stairs: 2.7 people per m², at or over the limit of 2.5",
    }


def test_zone_rule_ignores_count_outside_zone():
    status = make_status(90, zones={"stairs": ZoneCount(LOW, None, None, None)})
    assert make_crowd_evaluator(zone="stairs", hold=0).evaluate_status(status, 0) is None


def test_camera_alert_follows_outage_after_hold_time():
    events = evaluate_counts(CameraAlertEvaluator("door", 3), [LOW] + [DARK] * 6 + [LOW] * 6)
    assert events == [(4, "alert"), (10, "clear")]


@pytest.mark.parametrize("fault", [DARK, FLAGGED])
def test_short_faults_pause_hold_time(fault):
    assert evaluate_counts(make_crowd_evaluator(), ([HIGH] * 8 + [fault] * 4) * 5) == [(14, "alert")]


def test_short_faults_do_not_prevent_clear():
    events = evaluate_counts(make_crowd_evaluator(), [HIGH] * 11 + ([LOW] * 8 + [DARK] * 4) * 2)
    assert events == [(10, "alert"), (25, "clear")]


def test_long_outage_restarts_hold_time():
    assert evaluate_counts(make_crowd_evaluator(), [HIGH] * 8 + [DARK] * 60 + [HIGH] * 8) == []


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 20), st.sampled_from([DARK, FLAGGED])), min_size=1))
def test_any_flapping_with_crowd_raises_an_alert(cycles):
    counts = []
    for crowd_seconds, fault_seconds, fault in cycles * 16:
        counts += [HIGH] * crowd_seconds + [fault] * fault_seconds
    crowd_events = evaluate_counts(make_crowd_evaluator(), counts)
    camera_events = evaluate_counts(CameraAlertEvaluator("door", REPORT_AFTER_SECONDS), counts)
    assert {event_type for _, event_type in crowd_events} <= {"alert"}
    assert crowd_events + camera_events


@pytest.mark.parametrize("fault", [DARK, FLAGGED])
def test_flapping_camera_raises_one_camera_alert(fault):
    events = evaluate_counts(CameraAlertEvaluator("door", 15), ([LOW] * 8 + [fault] * 4) * 20)
    assert events == [(47, "alert")]


def test_rare_faults_raise_no_camera_alert():
    assert evaluate_counts(CameraAlertEvaluator("door", 15), ([LOW] * 60 + [DARK] * 10) * 5) == []


def test_start_up_time_does_not_count_towards_later_fault():
    assert evaluate_counts(CameraAlertEvaluator("door", 15), [DARK] * 10 + [LOW] * 2 + [DARK] * 10) == []


def test_lasting_flag_raises_camera_alert_until_it_ends():
    events = evaluate_counts(CameraAlertEvaluator("door", 3), [LOW] + [FLAGGED] * 6 + [LOW] * 6)
    assert events == [(4, "alert"), (10, "clear")]


def evaluate_slow_counts(evaluator, counts):
    """Evaluate every second, with one count every 30 seconds."""
    statuses = [make_status(count, 30 * index) for index, count in enumerate(counts)]
    events = {now: evaluator.evaluate_status(statuses[now // 30], now) for now in range(30 * len(counts))}
    return [(now, event["event"]) for now, event in events.items() if event]


def test_hold_shorter_than_count_interval_requires_two_counts():
    events = evaluate_slow_counts(make_crowd_evaluator(hold=10), [HIGH, LOW, HIGH, HIGH, LOW, HIGH, LOW, LOW])
    assert events == [(90, "alert"), (210, "clear")]


def test_zero_hold_requires_one_count():
    assert evaluate_slow_counts(make_crowd_evaluator(hold=0), [HIGH, LOW]) == [(0, "alert"), (30, "clear")]
