import errno

import numpy as np
import pytest

from jaxcount import InputError
from jaxcount.storage import StorageFormat, acquire_lock, write_atomically
from tests.support.helpers import limit_file_size


def test_failed_write_names_the_file_and_keeps_its_contents(tmp_path):
    path = tmp_path / "file"
    write_atomically(path, b"previous")

    with limit_file_size(100), pytest.raises(OSError, match="file") as raised:
        write_atomically(path, bytes(10_000))

    assert raised.value.errno == errno.EFBIG
    assert raised.value.filename == str(path)
    assert path.read_bytes() == b"previous"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["file", "x" * 255, "."], ids=["file", "longest name", "directory"])
def test_lock_is_exclusive_until_released(tmp_path, name):
    path = tmp_path / name
    with acquire_lock(path), pytest.raises(InputError, match="another process is testing"):
        acquire_lock(path, "testing").__enter__()
    with acquire_lock(path):
        pass
    assert list(tmp_path.iterdir()) == []


def test_lock_covers_a_replaced_file_and_its_symbolic_links(tmp_path):
    (tmp_path / "link").symlink_to("file")
    with acquire_lock(tmp_path / "file"):
        write_atomically(tmp_path / "file", b"new")
        with pytest.raises(InputError, match="another process"):
            acquire_lock(tmp_path / "link").__enter__()


def test_arrays_round_trip_with_their_header(tmp_path):
    storage_format = StorageFormat("example", 1)
    transposed = np.arange(6).reshape(2, 3).T
    storage_format.write_arrays(tmp_path / "file", {"key": 1}, {"array": transposed})

    header, arrays = storage_format.read_arrays(tmp_path / "file")

    assert header == {"key": 1}
    np.testing.assert_array_equal(arrays["array"], transposed)


@pytest.mark.parametrize(
    ("written_format", "message"),
    [(StorageFormat("example", 2), "newer jaxcount"), (StorageFormat("other", 1), "not a jaxcount example file")],
)
def test_other_format_or_newer_version_is_rejected(tmp_path, written_format, message):
    written_format.write_json(tmp_path / "file", {})
    with pytest.raises(InputError, match=message):
        StorageFormat("example", 1).read_json(tmp_path / "file")
