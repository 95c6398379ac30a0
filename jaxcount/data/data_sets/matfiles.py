"""Reading MATLAB files, including version 7.3 (HDF5)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxcount import limits
from jaxcount.data.cameras import validate_points
from jaxcount.errors import wrap_read_errors
from jaxcount.geometry import Points

_MAX_CELL_DEPTH = 8
# What `matfile_version` reports for version 7.3.
_HDF5_MAJOR_VERSION = 2


def read_matrix(path: Path, variable: str, *fields: str) -> np.ndarray:
    """Return `read_variable(path, variable, fields)` as floats. Any failure is an `InputError` that names `path`."""
    with wrap_read_errors(path, f"a MAT file with {'.'.join([variable, *fields])}"):
        return np.asarray(read_variable(path, variable, fields), float)


def read_variable(path: Path, variable: str, fields: Sequence[str] = ()) -> np.ndarray:
    """Read one variable of a MAT file.

    Args:
        path: The MAT file.
        variable: The variable's name.
        fields: A path of struct fields to follow within the variable.

    Returns:
        The value of `variable.fields[0].fields[1]...`.
    """
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    limits.check_file_size(path, limits.MAX_LABEL_FILE_BYTES)
    with path.open("rb") as file:
        if matfile_version(file)[0] == _HDF5_MAJOR_VERSION:
            return _read_hdf5_variable(path, variable, fields)
        return get_nested_field(loadmat(file, variable_names=[variable])[variable], fields)


def get_nested_field(value: np.ndarray, fields: Sequence[str]) -> np.ndarray:
    """Follow the struct `fields` in a value from `loadmat`, taking the first element of each enclosing cell array."""
    for field in fields:
        while value.dtype == object:
            value = value.flat[0]
        value = value[field].flat[0]
    return value


def read_points(path: Path, variable: str, *fields: str) -> Points:
    """Read a matrix of 1-based (x, y) rows as 0-based points. The arguments are those of `read_matrix`."""
    return convert_matlab_points(read_matrix(path, variable, *fields), path)


def convert_matlab_points(points: np.ndarray, source: Path) -> Points:
    """Validate 1-based (x, y) rows from the file `source`, and return them 0-based."""
    return validate_points(points, source) - 1


def _read_hdf5_variable(path: Path, variable: str, fields: Sequence[str]) -> np.ndarray:
    import h5py

    with h5py.File(path) as file:
        node = file
        for name in (variable, *fields):
            node = node[name]
            for _ in range(_MAX_CELL_DEPTH):
                if isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype):
                    node = file[node[(0,) * node.ndim]]
        if node.size > limits.MAX_PIXELS:
            raise ValueError(f"it has over {limits.MAX_PIXELS:,} elements")
        # An empty matrix stores its dimensions in place of its values.
        if node.attrs.get("MATLAB_empty"):
            return np.empty((0, 0))
        # MATLAB arrays are column-major.
        return np.asarray(node[()], float).T
