"""A cache of the frozen ViT's tokens, which lets the rest of the large network train on a CPU."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxcount.config.schema import Config
from jaxcount.errors import InputError
from jaxcount.models import large
from jaxcount.ops.dispatch import ComputeConfig, select_compute_config
from jaxcount.training.batch_loader import Batch
from jaxcount.training.objective import apply_colour_transforms


class TokenCache:
    """Tokens in float16, by batch index. They stay valid because a batch depends only on the seed and its index.

    Args:
        config: The run's config.
        pretrained_variables: The ViT's frozen weights.
    """

    def __init__(self, config: Config, pretrained_variables: dict[str, Any]) -> None:
        if config.network.backbone != "large" or config.network.adapter_rank:
            raise InputError('training.cached_batches requires network.backbone = "large" and network.adapter_rank = 0')
        self._compute = select_compute_config(config.training.precision, training=True)
        self._pretrained_variables = pretrained_variables
        self._tokens: dict[int, Array] = {}

    def attach_tokens(self, batch: Batch, batch_index: int) -> Batch:
        """Return the sharded `batch` with its `tokens`, which are computed on the first call for `batch_index`."""
        if batch_index not in self._tokens:
            tokens = _compute_tokens(self._pretrained_variables, batch, self._compute)
            self._tokens[batch_index] = jax.device_put(tokens, batch.images.sharding)  # ty: ignore[missing-attribute]
        return batch._replace(tokens=self._tokens[batch_index])


@partial(jax.jit, static_argnames="compute")
def _compute_tokens(pretrained_variables: dict[str, Any], batch: Batch, compute: ComputeConfig) -> Array:
    def encode_microbatch(microbatch: Batch) -> Array:
        groups = apply_colour_transforms(microbatch)
        images = groups.reshape(-1, *groups.shape[2:])
        tokens = large.compute_tokens(pretrained_variables, images, compute)
        return tokens.reshape(*groups.shape[:2], *tokens.shape[1:]).astype(jnp.float16)

    return jax.lax.map(encode_microbatch, batch)
