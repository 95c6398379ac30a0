"""Crowd counting that adapts to a new camera from five labelled frames."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Imported for its side effect: it records the state of the source files, which keys the executable cache.
from jaxcount.runtime import source_state  # noqa: F401

if TYPE_CHECKING:
    from jaxcount import losses
    from jaxcount.data.density import density_map
    from jaxcount.data.zones import Zone
    from jaxcount.errors import InputError
    from jaxcount.inference.anonymization import blur_heads
    from jaxcount.inference.counter import Counter
    from jaxcount.inference.estimate import Estimate
    from jaxcount.models.counting_network import load_network, save_network
    from jaxcount.models.registry import register_backbone
    from jaxcount.runtime.process_settings import configure_process
    from jaxcount.solver.cross_validation import CrossValidation, cross_validate_rmtl
    from jaxcount.solver.solve import Solution, solve_rmtl
    from jaxcount.training.loss_terms import register_loss

__all__ = [
    "Counter",
    "CrossValidation",
    "Estimate",
    "InputError",
    "Solution",
    "Zone",
    "blur_heads",
    "configure_process",
    "cross_validate_rmtl",
    "density_map",
    "load_network",
    "losses",
    "register_backbone",
    "register_loss",
    "save_network",
    "solve_rmtl",
]

# Names are imported on first use, so that importing the package does not import JAX.
_MODULES_BY_NAME = {
    "Counter": "inference.counter",
    "Estimate": "inference.estimate",
    "InputError": "errors",
    "Solution": "solver.solve",
    "Zone": "data.zones",
    "blur_heads": "inference.anonymization",
    "configure_process": "runtime.process_settings",
    "CrossValidation": "solver.cross_validation",
    "cross_validate_rmtl": "solver.cross_validation",
    "density_map": "data.density",
    "load_network": "models.counting_network",
    "register_backbone": "models.registry",
    "register_loss": "training.loss_terms",
    "save_network": "models.counting_network",
    "solve_rmtl": "solver.solve",
}


def __getattr__(name: str) -> Any:
    if name == "losses":
        return import_module("jaxcount.losses")
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'jaxcount' has no attribute {name!r}")
    return getattr(import_module(f"jaxcount.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
