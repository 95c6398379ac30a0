"""Real webhook servers and MQTT brokers on loopback."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.streams import find_free_port, run_server
from tests.support.helpers import require_executable, wait_until


@contextmanager
def run_http_server(handler_class, port=0, ssl_context=None):
    """Serve until the block ends, and yield the port."""
    with ThreadingHTTPServer(("127.0.0.1", port), handler_class) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@dataclass
class Webhook:
    """The body and the Authorization header of every request, whatever its response."""

    port: int = 0
    events: list = field(default_factory=list)
    authorizations: list = field(default_factory=list)


@contextmanager
def run_webhook(port=0, get_status_code=lambda event: 204, ssl_context=None):
    webhook = Webhook()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status_code = get_status_code(event)
            webhook.authorizations.append(self.headers["Authorization"])
            webhook.events.append(event)
            self.send_response(status_code)
            self.send_header("Location", "/redirected")
            self.end_headers()

        def log_message(self, *_):
            pass

    with run_http_server(Handler, port, ssl_context) as webhook.port:
        yield webhook


@contextmanager
def run_mosquitto(directory, allow_anonymous=True, port=None):
    """Run an MQTT 5 broker, and yield its port."""
    port = port or find_free_port()
    config_path = directory / "mosquitto.conf"
    config_path.write_text(f"listener {port} 127.0.0.1\nallow_anonymous {str(allow_anonymous).lower()}\n")
    with run_server([require_executable("mosquitto"), "-c", config_path], port):
        yield port


@contextmanager
def subscribe_to_broker(port, decode_payload=json.loads, topic="#"):
    """Yield a list that receives the (topic, decoded payload) of each message."""
    messages = []
    subscribed = threading.Event()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _userdata, message: messages.append(
        (message.topic, decode_payload(message.payload))
    )
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect("127.0.0.1", port)
    client.subscribe(topic, 1)
    client.loop_start()
    try:
        wait_until(subscribed.is_set)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def run_amqtt(directory):
    """Run a broker that supports only MQTT 3.1.1, and yield its port."""
    port = find_free_port()
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    config_path = directory / "amqtt.yaml"
    config_path.write_text(json.dumps(config))
    with run_server([require_executable("amqtt"), "-c", config_path], port):
        yield port
