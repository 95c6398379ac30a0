from jaxcount.models.bundled import BUNDLED_MODELS, resolve_model_path


def test_bundled_name_is_case_insensitive(tmp_path):
    assert resolve_model_path("Large", tmp_path) == BUNDLED_MODELS["large"]


def test_model_on_disk_takes_precedence_over_a_bundled_name(tmp_path):
    (tmp_path / "light").mkdir()
    (tmp_path / "light" / "model.json").touch()

    assert resolve_model_path("light", tmp_path) == tmp_path / "light"


def test_unrelated_directory_does_not_hide_a_bundled_model(tmp_path):
    (tmp_path / "light").mkdir()

    assert resolve_model_path("light", tmp_path) == BUNDLED_MODELS["light"]


def test_explicit_path_never_selects_a_bundled_model(tmp_path):
    assert resolve_model_path("./light", tmp_path) == tmp_path / "light"


def test_tilde_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    assert resolve_model_path("~/run", tmp_path / "site") == tmp_path / "run"
