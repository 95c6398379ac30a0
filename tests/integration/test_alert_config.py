import pytest


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("alerts = [{zone = 'door', count = 3}]", "unknown zone 'door'"),
        ("alerts = [{density = 3}]", "has an area"),
        ("receivers = [{url = 'ftp://me:secret@127.0.0.1'}]", "cannot start with ftp"),
        ("host = '0.0.0.0'", "requires a token"),
        ("history = 'site.toml'", "not a database"),
    ],
)
def test_watch_rejects_invalid_setting_before_writing(tiny_model_directory, tmp_path, run_cli, setting, message):
    config_path = tmp_path / "site.toml"
    config_path.write_text(
        f'model = "{tiny_model_directory}"\ncameras = [{{name = "a", source = "site.toml"}}]\n{setting}'
    )

    result = run_cli("watch", "--config", config_path)

    assert result.exit_code == 2
    assert message in result.stderr
    assert "secret" not in result.stderr
    assert list(tmp_path.iterdir()) == [config_path]
