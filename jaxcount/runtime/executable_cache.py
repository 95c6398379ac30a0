"""Compiled functions that are cached on disk, so that a later process neither traces nor compiles them.

JAX's own persistent cache is a process-wide setting, and it does not save tracing, which takes a second.
"""

import hashlib
import math
import os
import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax
import jax
import jaxlib.version
import numpy as np
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental import serialize_executable
from jax.stages import Compiled, Lowered
from jaxlib.xla_client import get_topology_for_devices

from jaxcount.runtime.disk_cache import DiskCache
from jaxcount.runtime.source_state import compute_source_digest

_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


class CachedExecutable:
    """A replacement for `jax.jit(function)`, for arguments that are pytrees of arrays.

    Args:
        function: A pure function that is defined in this package.
        identity: Together with the package's source and the arguments' types, this must determine the computation.
        compiler_options: Passed to `jax.jit`.
    """

    def __init__(
        self, function: Callable[..., Any], identity: str, compiler_options: Mapping[str, Any] | None = None
    ) -> None:
        self._function = function
        self._identity = identity
        self._compiler_options = dict(compiler_options or {})
        self._executables: dict[object, Compiled] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        leaf_types = tuple((np.shape(leaf), leaf.dtype, getattr(leaf, "sharding", None)) for leaf in leaves)
        signature = (structure, leaf_types, _describe_jax_settings())
        with self._lock:
            if signature not in self._executables:
                self._executables[signature] = self._load_or_compile(signature, structure, leaves)
        return self._executables[signature](*leaves)

    def _load_or_compile(self, signature: object, structure: Any, leaves: Sequence[Any]) -> Compiled:
        """Look up the source's digest, which needs no tracing, and then the StableHLO's, which survives most edits."""
        disk_cache = DiskCache.from_settings()
        if disk_cache is None:
            return self._lower_function(structure, leaves).compile()
        devices = _get_execution_devices(leaves)
        description = (self._identity, self._compiler_options, signature, _describe_environment(devices))

        source_digest = compute_source_digest()
        source_key = repr((description, source_digest))
        stored_executable_key = disk_cache.get(source_key)
        if stored_executable_key is not None:
            executable = _load_executable(disk_cache, stored_executable_key.decode(), devices)
            if executable is not None:
                return executable

        lowered = self._lower_function(structure, leaves)
        executable_key = hashlib.sha256(repr((description, lowered.out_tree, lowered.as_text())).encode()).hexdigest()
        executable = _load_executable(disk_cache, executable_key, devices)
        if executable is None:
            # This thread-local setting keeps the executable out of JAX's own cache. A CPU executable that is read
            # from there loses its machine code when it is serialised again.
            with persistent_cache_min_compile_time_secs(math.inf):
                executable = lowered.compile()
            disk_cache.put(executable_key, pickle.dumps(serialize_executable.serialize(executable)))
        if source_digest is not None:
            disk_cache.put(source_key, executable_key.encode())
        return executable

    def _lower_function(self, structure: Any, leaves: Sequence[Any]) -> Lowered:
        def apply_flattened(*leaves: Any) -> Any:
            return self._function(*structure.unflatten(leaves))

        return jax.jit(apply_flattened, compiler_options=self._compiler_options).lower(*leaves)


def _load_executable(disk_cache: DiskCache, key: str, devices: list[jax.Device]) -> Compiled | None:
    entry = disk_cache.get(key)
    if entry is None:
        return None
    try:
        return serialize_executable.deserialize_and_load(*pickle.loads(entry), execution_devices=devices)
    except Exception:
        # The entry is intact, but this runtime rejects it, or it names a class that has since been renamed.
        return None


def _describe_jax_settings() -> str:
    """Any setting can affect tracing, including one that a context manager overrides, except those of the caches."""
    return repr([value for name, value in sorted(jax.config.values.items()) if "_cache" not in name])


def _get_execution_devices(leaves: Sequence[Any]) -> list[jax.Device]:
    """Return the devices of the first argument that is on a mesh, or else the default device."""
    for leaf in leaves:
        sharding = getattr(leaf, "sharding", None)
        if isinstance(sharding, jax.NamedSharding):
            return list(sharding.mesh.devices.flat)
    return jax.local_devices()[:1]


def _describe_environment(devices: list[jax.Device]) -> tuple[object, ...]:
    """Return everything outside the package that tracing or compilation reads."""
    usable_cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return (
        jax.__version__,
        jaxlib.version.__version__,
        flax.__version__,
        np.__version__,
        [os.environ.get(name) for name in _COMPILER_VARIABLES],
        devices,
        devices[0].client.platform_version,
        # The topology includes a CPU's instruction set, which matters where machines share a home directory.
        get_topology_for_devices(devices).fingerprint(),
        os.cpu_count(),
        usable_cpu_count,
    )
