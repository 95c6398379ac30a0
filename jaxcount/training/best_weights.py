"""Checkpoint selection: a file with the weights of a run's lowest validation MAE so far."""

from dataclasses import dataclass
from pathlib import Path

from jaxcount.models.backbone import Params
from jaxcount.storage import StorageFormat

_FORMAT = StorageFormat("best weights", 1)


@dataclass(frozen=True)
class BestWeightsFile:
    """The safetensors file `path`, which exists after the first candidate. It survives interruptions of the run."""

    path: Path

    def save_if_better(self, params: Params, step: int, validation_mae: float) -> None:
        """Replace the stored weights with `params`, unless their validation MAE is at most `validation_mae`."""
        if not self.path.exists() or validation_mae < _FORMAT.read_header(self.path)["validation_mae"]:
            _FORMAT.write_arrays(self.path, {"step": step, "validation_mae": validation_mae}, params)

    def read_params(self) -> Params | None:
        """Return the stored weights, or None if there was no candidate."""
        return _FORMAT.read_arrays(self.path)[1] if self.path.exists() else None

    def read_step(self) -> int | None:
        """Return the step of the stored weights, or None if there was no candidate."""
        return _FORMAT.read_header(self.path)["step"] if self.path.exists() else None

    def delete_file(self) -> None:
        """Discard the stored weights, if any."""
        self.path.unlink(missing_ok=True)
