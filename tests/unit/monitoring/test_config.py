import pytest

from jaxcount import InputError
from jaxcount.models.bundled import BUNDLED_MODELS
from jaxcount.monitoring.config import load_site_config

CAMERA = 'cameras = [{name = "a", source = "a.mp4"}]'


def load_text(directory, text):
    (directory / "site.toml").write_text(text)
    return load_site_config(directory / "site.toml")


def test_paths_are_relative_to_the_file(tmp_path):
    site = load_text(tmp_path, 'cameras = [{name = "a", source = "a.mp4", calibration = "c", ca_file = "ca.pem"}]')
    assert site.cameras[0].source == str(tmp_path / "a.mp4")
    assert site.cameras[0].calibration == str(tmp_path / "c")
    assert site.cameras[0].ca_file == str(tmp_path / "ca.pem")
    assert site.history == str(tmp_path / "history.sqlite")


@pytest.mark.parametrize("source", ["rtsp://me:${PASSWORD}@127.0.0.1/a", "${CAMERA_URL}"])
def test_a_url_keeps_its_variables(tmp_path, source):
    assert load_text(tmp_path, CAMERA.replace("a.mp4", source)).cameras[0].source == source


def test_a_bundled_model_is_found_by_name(tmp_path):
    assert load_text(tmp_path, f'model = "large"\n{CAMERA}').model == str(BUNDLED_MODELS["large"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cameras is missing"),
        ('cameras = [{name = "a"}]', "cameras.0.source is missing"),
        ('cameras = [{name = "a", sorce = "x"}]', "did you mean 'cameras.0.source'"),
        ('cameras = [{name = "a", source = "a"}, {name = "a", source = "b"}]', "cameras.0.name must be unique"),
        ('cameras = [{name = "a", source = "a", size = [640]}]', r"size must be \[width, height\]"),
        (CAMERA + "\nalerts = [{camera = 'b', count = 3}]", "unknown camera 'b'"),
        (CAMERA + "\nalerts = [{}]", "either a count or a density"),
    ],
)
def test_an_invalid_config_is_rejected_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load_text(tmp_path, text)
