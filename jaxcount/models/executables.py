"""A network's compiled inference functions, which every predictor in the process shares."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import jax

from jaxcount.config.schema import NetworkConfig
from jaxcount.models.backbone import BackboneSpec
from jaxcount.models.density_network import transform_kernels
from jaxcount.ops.dispatch import ComputeConfig
from jaxcount.runtime.executable_cache import CachedExecutable


@cache
def get_network_method(
    backbone: BackboneSpec, config: NetworkConfig, compute: ComputeConfig, method: str
) -> Callable[..., Any]:
    """Return the compiled `network.apply` for the `DensityNetwork` method that is named `method`."""
    apply = partial(backbone.build_network(config, compute).apply, method=method)
    return _compile_function(backbone, apply, repr((config, compute, method)), compute.get_compiler_options())


@cache
def get_kernel_transform(backbone: BackboneSpec, config: NetworkConfig, compute: ComputeConfig) -> Callable[..., Any]:
    """Return the compiled `transform_kernels`, as a function of the variables and the difference scale."""
    transform = partial(transform_kernels, backbone.build_network(config, compute))
    return _compile_function(backbone, transform, repr((config, compute, "transform_kernels")), {})


def _compile_function(
    backbone: BackboneSpec, function: Callable[..., Any], identity: str, compiler_options: Mapping[str, Any]
) -> Callable[..., Any]:
    # `CachedExecutable` skips tracing while this package's source is unchanged, which says nothing about a plug-in's
    # source or its imports. Each process therefore traces a plug-in, and JAX's cache is keyed on the traced program.
    if backbone.is_plugin:
        return jax.jit(function, compiler_options=dict(compiler_options))
    return CachedExecutable(function, identity, compiler_options)
