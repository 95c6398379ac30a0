import os
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from jaxcount.runtime.disk_cache import DiskCache

VALUE = bytes(range(100))


def get_total_bytes(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


@given(index=st.integers(0, 131), bit=st.integers(0, 7))
def test_flipped_bit_is_a_miss(tmp_path_factory, index, bit):
    cache = DiskCache(tmp_path_factory.getbasetemp() / "flipped")
    cache.put("key", VALUE)
    [path] = cache.directory.iterdir()
    entry = bytearray(path.read_bytes())
    entry[index] ^= 1 << bit
    path.write_bytes(entry)

    assert cache.get("key") is None


def test_truncated_entry_is_replaced(tmp_path):
    cache = DiskCache(tmp_path)
    cache.put("key", VALUE)
    [path] = tmp_path.iterdir()
    os.truncate(path, 50)
    assert cache.get("key") is None

    cache.put("key", VALUE)

    assert cache.get("key") == VALUE


def test_entry_under_another_keys_name_is_a_miss(tmp_path):
    cache = DiskCache(tmp_path)
    cache.put("first", b"1")
    [first_path] = tmp_path.iterdir()
    cache.put("second", b"2")
    [second_path] = set(tmp_path.iterdir()) - {first_path}
    second_path.replace(first_path)

    assert cache.get("first") is None


def test_least_recently_used_entry_is_evicted(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=300)
    cache.put("used", VALUE)
    cache.put("unused", VALUE)
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    cache.get("used")

    cache.put("new", VALUE)

    assert cache.get("unused") is None
    assert cache.get("used") == VALUE
    assert cache.get("new") == VALUE


def test_size_limit_holds_after_each_of_many_small_writes(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=10_000)
    cache.put("large", bytes(9_500))

    for index in range(20):
        cache.put(str(index), b"1")
        assert get_total_bytes(tmp_path) <= 10_000


def test_oversized_value_evicts_nothing(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=300)
    cache.put("small", VALUE)

    cache.put("large", 3 * VALUE)

    assert cache.get("large") is None
    assert cache.get("small") == VALUE


def test_other_files_are_never_evicted(tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(1000))

    DiskCache(tmp_path, max_bytes=300).put("key", VALUE)

    assert (tmp_path / "notes.txt").exists()


def test_unwritable_directory_is_a_miss(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file" / "cache")

    cache.put("key", VALUE)

    assert cache.get("key") is None


def test_concurrent_writers_read_whole_values_and_keep_the_size_limit(tmp_path):
    def write_and_read(index):
        cache = DiskCache(tmp_path, max_bytes=600)
        cache.put(str(index % 8), VALUE)
        return cache.get(str(index % 8))

    with ThreadPoolExecutor(4) as pool:
        values = set(pool.map(write_and_read, range(40)))

    assert values - {None} == {VALUE}
    assert get_total_bytes(tmp_path) <= 600
