import pytest

from jaxcount.errors import InputError, expand_user


def test_home_directory_is_expanded(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert expand_user("~/data") == tmp_path / "data"


def test_unknown_home_directory_is_an_input_error():
    with pytest.raises(InputError, match="~no-such-user/data: cannot determine the home directory"):
        expand_user("~no-such-user/data")
