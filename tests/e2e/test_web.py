"""Access control, on a real server."""

import pytest
import requests

from jaxcount import limits, web

TOKEN = "0123456789abcdef"


def serve_status_page(token):
    return web.serve_app(web.create_guarded_app("jaxcount.monitoring", token), "127.0.0.1", 0)


@pytest.fixture(scope="module")
def open_url():
    with serve_status_page("") as url:
        yield url


@pytest.fixture(scope="module")
def protected_url():
    with serve_status_page(TOKEN) as url:
        yield url


@pytest.mark.parametrize(
    ("headers", "expected_status_code"),
    [
        ({}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Content-Length": str(limits.MAX_UPLOAD_BYTES + 1)}, 413),
    ],
)
def test_request_headers_are_checked(open_url, headers, expected_status_code):
    assert requests.get(open_url, headers=headers).status_code == expected_status_code


def test_same_origin_request_is_served(open_url):
    headers = {"Origin": open_url.rstrip("/"), "Sec-Fetch-Site": "same-origin"}
    assert requests.get(open_url, headers=headers).status_code == 200


@pytest.mark.parametrize("route", ["", "static/status.js", "?token=wrông"])
def test_request_without_valid_token_is_rejected(protected_url, route):
    assert requests.get(protected_url + route).status_code == 401


def test_bearer_token_is_accepted_for_any_host_name(protected_url):
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "site.example"}
    assert requests.get(protected_url, headers=headers).status_code == 200


def test_token_in_url_is_moved_to_cookie(protected_url):
    with requests.Session() as session:
        assert session.get(f"{protected_url}?token={TOKEN}").url == protected_url
        assert session.get(f"{protected_url}static/status.js").status_code == 200
