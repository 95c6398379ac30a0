import pytest
from hypothesis import given, settings

from jaxcount import InputError
from jaxcount.monitoring.config import load_site_config
from tests.support.fuzzing import TOKEN_EDITS, apply_token_edits

SITE = 'every = 2\n[[cameras]]\nname = "a"\nsource = "rtsp://h/a"\nzones = [{name = "z", polygon = [[0, 0], [1, 1]]}]'


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "site.toml"


@settings(max_examples=150)
@given(TOKEN_EDITS)
def test_mutated_config_loads_or_is_named_in_the_error(config_path, edits):
    config_path.write_text(apply_token_edits(SITE, edits), encoding="utf-8")
    try:
        site = load_site_config(config_path)
    except InputError as error:
        assert str(config_path) in str(error)
    else:
        assert len(site.cameras) == 1
