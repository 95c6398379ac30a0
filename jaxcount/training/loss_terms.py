"""The losses that `loss.terms` names, whether built in or plug-ins."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcount.config.schema import LossConfig
from jaxcount.errors import InputError, format_suggestion
from jaxcount.geometry import Size
from jaxcount.plugins import Plugin, PluginRegistry, format_exception
from jaxcount.training.loss_targets import LossTargets, make_loss_targets
from jaxcount.training.losses import Losses, Maps
from jaxcount.training.point_losses import compute_bayesian_loss, compute_optimal_transport_loss

_BUILT_IN_LOSSES = {
    "bayesian": Plugin("bayesian", compute_bayesian_loss),
    "optimal_transport": Plugin("optimal_transport", compute_optimal_transport_loss),
}
_REGISTRY = PluginRegistry("loss", "jaxcount.losses", _BUILT_IN_LOSSES)


class LossTerm(NamedTuple):
    """One entry of `loss.terms`, with the items of its `loss.options`."""

    plugin: Plugin
    weight: float
    options: tuple[tuple[str, Any], ...]

    def compute_losses(self, predicted: Maps, targets: LossTargets) -> Losses:
        """Return each image's weighted loss. Raise `InputError` if the function fails or returns another shape."""
        subject = f"the loss {self.plugin.name!r}"
        try:
            losses = jnp.asarray(self.plugin.function(predicted, targets, **dict(self.options)))
        # This is third-party code, which can raise anything.
        except Exception as error:
            raise InputError(f"{subject} raised {format_exception(error)}") from error
        if losses.shape != predicted.shape[:1]:
            raise InputError(f"{subject} must return one value per image, but returned the shape {losses.shape}")
        return self.weight * losses


def register_loss(name: str, function: Callable[..., Any]) -> None:
    """Make a loss available to `loss.terms` in this process, as the entry point group `jaxcount.losses` does.

    Args:
        name: The name that a config uses. A later call with the same name replaces the loss.
        function: `function(predicted, targets, **options)`, which returns one value per image. `predicted` has the
            shape (images, rows, columns), `targets` is a `LossTargets`, and `options` is `loss.options.NAME`.

    Raises:
        InputError: `name` is that of a built-in loss, or `function` is not callable.

    Example:
        >>> register_loss("count_error", lambda predicted, targets: abs(predicted.sum((1, 2)) - targets.counts))
    """
    _REGISTRY.register_plugin(name, function)


def load_loss_terms(config: LossConfig) -> tuple[LossTerm, ...]:
    """Return the terms whose weight is above 0. Raise `InputError` for an unknown name or option."""
    for name in config.options:
        if name not in config.terms:
            suggestion = format_suggestion(name, config.terms) if config.terms else f"set loss.terms.{name} = 1"
            raise InputError(f"loss.options names {name!r}, which is not in loss.terms; {suggestion}")
    terms = []
    for name, weight in sorted(config.terms.items()):
        if not weight:
            continue
        plugin = _BUILT_IN_LOSSES.get(name) or _REGISTRY.load_plugin(name, "loss.terms")
        options = config.options.get(name, {})
        plugin.check_options(f"loss.options.{name}", options, positional_count=2)
        terms.append(LossTerm(plugin, weight, tuple(sorted(options.items()))))
    return tuple(terms)


def check_loss_terms(config: LossConfig, grid_size: Size, stride: int) -> None:
    """Trace each term on maps of `grid_size`, so that its `InputError` is raised before a run writes anything."""
    rows, columns = grid_size
    for term in load_loss_terms(config):
        targets = make_loss_targets([[], []], (rows * stride, columns * stride), stride)
        jax.eval_shape(term.compute_losses, targets.densities, targets)
