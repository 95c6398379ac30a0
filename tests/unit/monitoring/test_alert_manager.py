import shutil
from contextlib import closing, contextmanager

import pytest

from jaxcount import InputError, Zone
from jaxcount.inference.camera_context import CameraContext
from jaxcount.monitoring.alert_manager import AlertManager
from jaxcount.monitoring.config import AlertRule, ReceiverConfig, load_site_config
from jaxcount.monitoring.events import AlertLabels, decode_labels
from jaxcount.monitoring.history import History
from jaxcount.monitoring.history_queries import iterate_events
from tests.support.alerts import make_event, make_site, make_status
from tests.support.helpers import ROOT

STORED_DIRECTORY = ROOT / "tests/stored/1"
RULE = AlertRule(count=10.0, hold=0)
VERTICES = [(0, 0), (0.5, 0), (0.5, 1)]
CONTEXT = CameraContext(zones=(Zone.drawn("left", VERTICES, None, 10), Zone.drawn("right", VERTICES, None)))


@contextmanager
def start_manager(history_path, site):
    manager = AlertManager(site, {camera.name: CONTEXT for camera in site.cameras})
    with closing(History(history_path)) as history, manager.start(history):
        yield manager


def update_count(manager, count, now=0):
    """Give the camera "door" a count, and return the type of each resulting event."""
    return [event["event"] for event in manager.update({"door": make_status(count, now)}, now)]


@pytest.fixture
def history_path(tmp_path):
    """A history in which the alert of RULE is active on the camera "door"."""
    path = tmp_path / "history.sqlite"
    with start_manager(path, make_site(alerts=(RULE,))) as manager:
        assert update_count(manager, 11) == ["alert"]
    return path


def test_restored_alert_is_not_raised_again(history_path):
    with start_manager(history_path, make_site(alerts=(RULE,))) as manager:
        assert update_count(manager, 11) == []
        assert manager.get_active_alerts() == [AlertLabels("count", "door", None, 10)]


def test_restored_alert_is_cleared(history_path):
    with start_manager(history_path, make_site(alerts=(RULE,))) as manager:
        assert update_count(manager, 1) == ["clear"]


def test_rule_without_camera_applies_to_each_camera_with_its_zone(tmp_path):
    site = make_site(("door", "hall"), alerts=(AlertRule(zone="left", count=1.0),))
    manager = AlertManager(site, {"door": CameraContext(), "hall": CONTEXT})
    with closing(History(tmp_path / "history.sqlite")) as history, manager.start(history):
        assert manager.update({"door": make_status(50), "hall": make_status(None)}, 0) == []


def test_released_history_restores_active_alerts(tmp_path):
    path = shutil.copy(STORED_DIRECTORY / "alerts.sqlite", tmp_path / "alerts.sqlite")
    site = make_site(alerts=load_site_config(STORED_DIRECTORY / "site.toml").alerts)
    with start_manager(path, site) as manager:
        assert manager.get_active_alerts() == [
            AlertLabels("camera", "door"),
            AlertLabels("count", "door", None, 0.01),
            AlertLabels("density", "door", "left", 0.0001),
        ]


@pytest.mark.parametrize("receiver_index", [0, 1])
def test_released_history_keeps_receiver_queues(tmp_path, receiver_index):
    path = shutil.copy(STORED_DIRECTORY / "alerts.sqlite", tmp_path / "alerts.sqlite")
    # The manager is not started, so nothing is sent to the stored receivers.
    manager = AlertManager(load_site_config(STORED_DIRECTORY / "site.toml"), {"door": CONTEXT})
    with closing(History(path)) as history:
        events = history.get_undelivered_events(manager.outboxes[receiver_index].key)
    assert [event["kind"] for event in events] == ["count", "density", "camera"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (AlertRule(zone="lfet", count=3), "alerts.0 names the unknown zone 'lfet'; did you mean 'left'"),
        (AlertRule(density=3), "alerts.0.density requires a zone of camera 'door' that has an area"),
        (AlertRule(zone="right", density=3), "has an area"),
    ],
)
def test_invalid_rule_is_rejected(rule, message):
    with pytest.raises(InputError, match=message):
        AlertManager(make_site(alerts=(rule,)), {"door": CONTEXT})


@pytest.mark.parametrize(
    "url", ["ftp://me:secret@127.0.0.1", "me:secret@127.0.0.1", "http://me:secret/x@127.0.0.1", "http://me:secret@[::1"]
)
def test_invalid_receiver_url_is_rejected_without_its_password(url):
    with pytest.raises(InputError, match=r"receivers\.url") as raised:
        AlertManager(make_site(receivers=(ReceiverConfig(url),)), {"door": CONTEXT})
    assert "secret" not in str(raised.value)


def read_events(history_path):
    with closing(History(history_path)) as history:
        return list(iterate_events(history.path))


CHANGED_SITES = {
    "rule removed": make_site(),
    "threshold changed": make_site(alerts=(AlertRule(count=20.0),)),
    "zone changed": make_site(alerts=(AlertRule(zone="left", count=10.0),)),
    "kind changed": make_site(alerts=(AlertRule(zone="left", density=10.0),)),
    "camera renamed": make_site(("gate",), alerts=(RULE,)),
}


@pytest.mark.parametrize("change", CHANGED_SITES)
def test_changed_config_clears_alert_once_and_allows_later_alert(history_path, change):
    for _ in range(2):
        with start_manager(history_path, CHANGED_SITES[change]) as manager:
            assert manager.get_active_alerts() == []
    with start_manager(history_path, make_site(alerts=(RULE,))) as manager:
        update_count(manager, 11)

    events = read_events(history_path)
    assert [event["event"] for event in events] == ["alert", "clear", "alert"]
    assert {decode_labels(event) for event in events} == {AlertLabels("count", "door", None, 10)}


def test_changed_timing_keeps_alert_active(history_path):
    with start_manager(history_path, make_site(alerts=(AlertRule(count=10.0, hold=5),))) as manager:
        assert len(manager.get_active_alerts()) == 1


def test_removed_camera_clears_its_camera_alert(tmp_path):
    path = tmp_path / "history.sqlite"
    with start_manager(path, make_site(report_after=0)) as manager:
        update_count(manager, None)
    with start_manager(path, make_site(("gate",))):
        pass
    assert read_events(path)[-1]["text"] == "door: the alert ends because the camera was removed"


def test_alert_is_stored_while_any_rule_with_its_labels_is_active(tmp_path):
    path = tmp_path / "history.sqlite"
    site = make_site(alerts=(RULE, AlertRule(count=10.0, hold=0, clear_at=0.1)))
    with start_manager(path, site) as manager:
        update_count(manager, 11)
        update_count(manager, 5, now=1)
    with start_manager(path, site) as manager:
        assert manager.get_active_alerts()


def test_second_process_cannot_clear_alerts_of_first(history_path):
    with (
        start_manager(history_path, make_site(alerts=(RULE,))),
        pytest.raises(InputError, match="another process"),
        start_manager(history_path, make_site(("gate",))),
    ):
        pass
    assert [event["event"] for event in read_events(history_path)] == ["alert"]


def test_queue_of_removed_receiver_is_reported(history_path, caplog):
    with closing(History(history_path)) as history:
        history.add_event(make_event(), True, ["removed receiver"])
    with start_manager(history_path, make_site(alerts=(RULE,))):
        assert "1 undelivered events" in caplog.text
