import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount import InputError
from jaxcount.urls import SecretUrl, parse_source, redact_source, redact_urls

PASSWORDS = st.text(st.characters(exclude_categories=["C"]), min_size=1)


@given(PASSWORDS, st.sampled_from(["rtsp://", "HTTPS://", "rtsp:/", "rstp://", "rstp:/"]))
def test_a_url_in_a_message_is_reduced_to_its_scheme_and_host(password, scheme):
    message = redact_urls(f"cannot open '{scheme}me:{password}@cam.example:554/live?pwd=abc': refused")
    assert message == f"cannot open '{scheme.rstrip('/')}//cam.example:554': refused"


@given(PASSWORDS, st.sampled_from(["me", "", "12", "me@site.example", "rtsp//me", "//me", "rtsp:me", " rtsp://me"]))
def test_a_literal_password_without_a_valid_scheme_is_not_shown(password, username):
    with pytest.raises(InputError, match=r"cam\.example") as error:
        parse_source(f"{username}:{password}s3cret@cam.example/live")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "cam.example/live?user=me&password=s3cret",
        "cam.example:554/user=me_password=s3cret_channel=1",
        "rstp://cam.example/s3cret",
        "rtsp://me:${PASSWORD}@cam.example/live?auth=s3cret",
        "rtsp://me:${PASSWORD}@cam.example/auth=s3cret/live",
        "rtsp://me:s3cret/cam.example/live",
        "rtsp://cam.example/live?pwd=a@s3cret",
        "rtsp://me:other@cam.example:554/live?pwd=a@s3cret",
        "cam.example/live?pwd=a@s3cret",
        "rtsp://${USER}:s3cret@cam.example/live",
        "rtsp://me:${PREFIX}s3cret@cam.example/live",
    ],
)
def test_a_literal_password_is_redacted_wherever_it_is(text):
    assert "s3cret" not in redact_urls(f"{text}: cannot be read")
    assert "s3cret" not in redact_source(text)


@pytest.mark.parametrize(
    "text",
    [
        "frames/lobby@2x.jpg: is truncated",
        "/data/12:00:00@gate.jpg: is truncated",
        "2027-01-01T12:00@gate.jpg: is truncated",
        "points.csv:3: names lobby@2x.jpg, which does not exist",
        "must start with rtsp://, https:// (got 'rstp://me:${PASSWORD}@host/a')",
        "runs/key=3/model.json: is missing",
    ],
)
def test_text_without_a_secret_is_unchanged(text):
    assert redact_urls(text) == text


@pytest.mark.parametrize(
    "source", ["rstp://admin:${PASSWORD}@host/a", "admin:${PASSWORD}@host/a", "host/a?pwd=${PASSWORD}", "${PASSWORD}"]
)
def test_an_invalid_source_is_shown_as_typed(monkeypatch, source):
    monkeypatch.setenv("PASSWORD", "s3cret")
    with pytest.raises(InputError) as error:
        parse_source(source)
    assert redact_urls(str(error.value)).startswith(f"{source}: is not an existing file")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("template", ["rtsp://me:${PASSWORD}@host/a", "https://host/a?pwd=${PASSWORD}", "${URL}"])
def test_a_secret_url_prints_as_typed(monkeypatch, template):
    monkeypatch.setenv("PASSWORD", "s3cret")
    monkeypatch.setenv("URL", "rtsp://me:s3cret@host/a")
    url = parse_source(template)
    assert f"{url} {url!r}" == f"{template} {template}"
    assert "s3cret" in url.get_secret_value()


def test_a_variable_is_escaped_only_in_the_credentials(monkeypatch):
    monkeypatch.setenv("VALUE", "a/b@c#")
    assert SecretUrl("rtsp://me:${VALUE}@host/${VALUE}").get_secret_value() == "rtsp://me:a%2Fb%40c%23@host/a/b@c#"


def test_the_origin_has_no_credentials_or_path(monkeypatch):
    monkeypatch.setenv("PASSWORD", "s3cret")
    assert SecretUrl("https://me:${PASSWORD}@host:8443/token").get_origin() == "https://host:8443"


def test_a_path_may_have_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("DIRECTORY", str(tmp_path))
    assert parse_source("${DIRECTORY}") == tmp_path


def test_an_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    with pytest.raises(InputError, match="UNSET is not set"):
        parse_source("rtsp://me:${UNSET}@host/a")
