"""Ordered, at-least-once delivery of events to one receiver."""

import logging
import queue
import threading

from jaxcount.monitoring.backoff import Backoff
from jaxcount.monitoring.events import Event
from jaxcount.monitoring.history import History, encode_receiver_key
from jaxcount.monitoring.receivers import create_receiver, parse_receiver_url
from jaxcount.monitoring.receivers.errors import DeliveryError
from jaxcount.urls import SecretUrl

log = logging.getLogger(__name__)

_MAX_BACKOFF_SECONDS = 30


class Outbox:
    """A receiver's queue, and the thread that delivers it with exponential backoff.

    Args:
        url_template: The receiver's URL, with its `${VARIABLES}` unexpanded.

    Attributes:
        name: The receiver's scheme and host, for display.
        key: The receiver's key in the history.
        last_error: The cause if the latest attempt failed and will be retried, and otherwise "".
        dropped_count: The number of events that the receiver has rejected permanently, since the start.
        last_drop: The cause and the text of the latest such event.

    Raises:
        InputError: The URL is invalid.
    """

    def __init__(self, url_template: str) -> None:
        secret_url = SecretUrl(url_template)
        url = parse_receiver_url(secret_url)
        self.name = secret_url.get_origin()
        self.key = encode_receiver_key(url)
        self.last_error = ""
        self.dropped_count = 0
        self.last_drop = ""
        self._receiver = create_receiver(url)
        self._events: queue.Queue[Event | None] = queue.Queue()
        self._stop_event = threading.Event()

    @property
    def pending_count(self) -> int:
        """The number of queued events, including the one that is being sent."""
        return self._events.unfinished_tasks

    def start(self, history: History) -> None:
        """Restore the queue from `history`, and start the delivery thread."""
        for event in history.get_undelivered_events(self.key):
            self.enqueue_event(event)
        threading.Thread(target=self._deliver_events, args=(history,), daemon=True).start()

    def stop(self) -> None:
        """End the delivery thread after its current attempt. Undelivered events stay in the history."""
        self._stop_event.set()
        self._events.put(None)

    def enqueue_event(self, event: Event) -> None:
        """Queue an event that the history already has."""
        self._events.put(event)

    def _deliver_events(self, history: History) -> None:
        while (event := self._events.get()) and not self._stop_event.is_set():
            backoff = Backoff(_MAX_BACKOFF_SECONDS)
            while not self._attempt_delivery(event):
                if self._stop_event.wait(backoff.get_next_delay()):
                    return
            history.dequeue_event(self.key, event["id"])
            self._events.task_done()

    def _attempt_delivery(self, event: Event) -> bool:
        """Send `event` once, and return whether it leaves the queue."""
        try:
            self._receiver.send_event(event)
        except DeliveryError as error:
            if not error.is_permanent:
                self._record_failure(str(error))
                return False
            self._record_drop(event, str(error))
        except Exception as error:
            # A library's message may contain the URL, with its credentials.
            self._record_failure(type(error).__name__)
            return False
        self.last_error = ""
        return True

    def _record_drop(self, event: Event, cause: str) -> None:
        self.last_drop = f'{cause} for the {event["event"]} "{event["text"]}"'
        self.dropped_count += 1
        log.error("%s: dropped event %s: %s", self.name, event["id"], self.last_drop)

    def _record_failure(self, cause: str) -> None:
        if cause != self.last_error:
            log.warning("%s: %s; its events stay queued", self.name, cause)
        self.last_error = cause
