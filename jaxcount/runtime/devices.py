"""JAX's devices, and the meshes and shardings over them."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_BATCH_AXIS = "batch"


def make_data_mesh(device_count: int | None = None) -> Mesh:
    """Return a data-parallel mesh of the first `device_count` devices, or of all, ordered by process."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    return Mesh(np.array(devices[:device_count]), (_BATCH_AXIS,))


def make_local_mesh() -> Mesh:
    """Return a data-parallel mesh of this process's devices."""
    return Mesh(np.array(jax.local_devices()), (_BATCH_AXIS,))


def make_replicated_sharding(mesh: Mesh) -> NamedSharding:
    """Return the sharding that copies an array to every device of `mesh`."""
    return NamedSharding(mesh, PartitionSpec())


def make_batch_sharding(mesh: Mesh, axis: int) -> NamedSharding:
    """Return the sharding that splits `axis` of an array over `mesh`."""
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, _BATCH_AXIS))


def is_cpu_backend() -> bool:
    """Return whether JAX computes on the CPU by default."""
    return jax.default_backend() == "cpu"


def get_float32_matmul_precision() -> str:
    """Return the `precision` with which a float32 matrix product keeps all of its bits.

    Accelerators round the operands by default. A CPU never does, and is slower with "highest".
    """
    return "default" if is_cpu_backend() else "highest"
