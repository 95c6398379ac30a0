"""A run's metrics, in a JSON Lines file and in TensorBoard's format."""

import json
import shutil
from pathlib import Path
from typing import Any

from jaxcount.errors import wrap_read_errors
from jaxcount.storage import write_atomically

type MetricsEntry = dict[str, Any]


def read_metrics(path: Path) -> list[MetricsEntry]:
    """Return the entries of the JSON Lines file `path`, or none if it does not exist."""
    if not path.exists():
        return []
    with wrap_read_errors(path, "a metrics log"):
        # The text after the last newline is empty, or a line that a crash truncated.
        complete_lines = path.read_text(encoding="utf-8").split("\n")[:-1]
        return [json.loads(line) for line in complete_lines]


class MetricsWriter:
    """Appends metrics to both outputs. The caller must `close` it.

    Args:
        path: The JSON Lines file.
        tensorboard_directory: Is rebuilt from `path`.
        start_step: The step from which training continues. Entries of later steps are discarded, and at 0 all are.
    """

    def __init__(self, path: Path, tensorboard_directory: Path, start_step: int) -> None:
        from tensorboard.summary import Writer

        entries = [entry for entry in read_metrics(path) if entry["step"] <= start_step] if start_step else []
        write_atomically(path, "".join(map(_encode_entry, entries)).encode())
        shutil.rmtree(tensorboard_directory, ignore_errors=True)
        self._path = path
        self._tensorboard = Writer(str(tensorboard_directory))
        for entry in entries:
            self._add_scalars(entry)

    def write_metrics(self, **entry: Any) -> None:
        """Append one entry: `step`, numeric metrics, and with `loss` also the name of the `stage`."""
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_encode_entry(entry))
        self._add_scalars(entry)
        self._tensorboard.flush()

    def close(self) -> None:
        self._tensorboard.close()

    def _add_scalars(self, entry: MetricsEntry) -> None:
        for name, value in entry.items():
            if name not in ("step", "stage"):
                tag = f"loss/{entry['stage']}" if name == "loss" else name
                self._tensorboard.add_scalar(tag, value, entry["step"])


def _encode_entry(entry: MetricsEntry) -> str:
    return json.dumps(entry) + "\n"
