"""Readers of PyTorch, safetensors and HDF5 checkpoints. They need no PyTorch, and execute no code from a file."""

import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from jax.numpy import bfloat16
from safetensors.numpy import load_file

from jaxcount import limits
from jaxcount.errors import InputError, wrap_read_errors

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


class _TensorView(NamedTuple):
    """A strided view of a storage. `offset` and `strides` are in elements."""

    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Placeholder(dict[Any, Any]):
    """Replaces every class and function that a pickle names, other than those that describe tensors."""

    def __init__(self, *_: Any, **__: Any) -> None: ...
    def __setstate__(self, _: Any) -> None: ...
    def extend(self, _: Any) -> None: ...


class _StateDict(dict[Any, Any]):
    """Replaces `OrderedDict`. Unlike `dict`, it accepts the attributes that PyTorch sets."""


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads tensors as `_TensorView`s, and records their storages' dtypes in `storage_dtypes`."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storage_dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str, /) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return _StateDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _TensorView(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return np.dtype(_STORAGE_DTYPES[name])
        return _Placeholder

    def persistent_load(self, persistent_id: Any, /) -> str:
        _, dtype, storage_key, *_ = persistent_id
        self.storage_dtypes[storage_key] = dtype
        return storage_key


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Read a checkpoint, detecting its format from its first bytes.

    Args:
        path: A PyTorch, safetensors or HDF5 file.

    Returns:
        The tensors by name.

    Raises:
        InputError: If the file is corrupt, too large or of another format.
    """
    with wrap_read_errors(path, "published weights"), path.open("rb") as file:
        limits.check_file_size(path, limits.MAX_WEIGHTS_BYTES)
        signature = file.read(9)
        file.seek(0)
        if signature.startswith(b"\x89HDF"):
            return _read_hdf5(file)
        if signature.startswith(b"PK"):
            return _read_torch_archive(file)
        # A safetensors file starts with an 8-byte length and a JSON object.
        if signature.endswith(b"{"):
            return load_file(path)
        if signature.startswith(pickle.PROTO) and _RestrictedUnpickler(file).load() == _LEGACY_MAGIC_NUMBER:
            return _read_legacy_torch_file(file)
    raise InputError(f"{path}: not a PyTorch, safetensors or HDF5 file of weights")


def _check_uncompressed_size(byte_count: int) -> None:
    if byte_count > limits.MAX_WEIGHTS_BYTES:
        raise ValueError(f"its uncompressed size, {byte_count} bytes, exceeds the limit of {limits.MAX_WEIGHTS_BYTES}")


def _read_hdf5(file: IO[bytes]) -> dict[str, np.ndarray]:
    import h5py

    with h5py.File(file) as root:
        datasets = {name: member for name, member in root.items() if isinstance(member, h5py.Dataset)}
        _check_uncompressed_size(sum(dataset.nbytes for dataset in datasets.values()))
        return {name: dataset[()] for name, dataset in datasets.items()}


def _read_torch_archive(file: IO[bytes]) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        _check_uncompressed_size(sum(member.file_size for member in archive.infolist()))
        root = archive.namelist()[0].split("/")[0]
        unpickler = _RestrictedUnpickler(archive.open(f"{root}/data.pkl"))
        checkpoint = unpickler.load()
        return _extract_arrays(checkpoint, unpickler.storage_dtypes, lambda key: archive.read(f"{root}/data/{key}"))


def _read_legacy_torch_file(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Read the format of PyTorch before 1.6, from just after its magic number."""
    _protocol_version = _RestrictedUnpickler(file).load()
    _system_info = _RestrictedUnpickler(file).load()
    unpickler = _RestrictedUnpickler(file)
    checkpoint = unpickler.load()
    storage_keys = _RestrictedUnpickler(file).load()
    storages = {}
    for key in storage_keys:
        element_count = int.from_bytes(file.read(8), "little")
        byte_count = element_count * unpickler.storage_dtypes[key].itemsize
        storages[key] = file.read(min(byte_count, limits.MAX_WEIGHTS_BYTES))
    return _extract_arrays(checkpoint, unpickler.storage_dtypes, storages.__getitem__)


def _extract_arrays(
    checkpoint: Any, storage_dtypes: dict[str, np.dtype], read_storage: Callable[[str], bytes]
) -> dict[str, np.ndarray]:
    state_dict = checkpoint
    for wrapper_key in ("state_dict", "model"):
        state_dict = state_dict.get(wrapper_key, state_dict)
    views = {name: value for name, value in state_dict.items() if isinstance(value, _TensorView)}
    if not views:
        raise ValueError("it contains no state_dict; save `model.state_dict()`, not the model itself")
    storages = {key: read_storage(key) for key in {view.storage_key for view in views.values()}}
    arrays = {}
    for name, view in views.items():
        dtype = storage_dtypes[view.storage_key]
        byte_offset = view.offset * dtype.itemsize
        byte_strides = [stride * dtype.itemsize for stride in view.strides]
        # This constructor checks the view against the buffer's length.
        arrays[name] = np.ndarray(view.shape, dtype, storages[view.storage_key], byte_offset, byte_strides)
    return arrays
