"""URLs of cameras and receivers: expansion of environment variables, and redaction of passwords."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from jaxcount.errors import InputError

STREAM_SCHEMES = ("rtsp://", "rtsps://", "rtmp://", "http://", "https://")

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_VARIABLE_CREDENTIALS = re.compile(r"(?:[^:@\s]*:)?\$\{\w+\}")
_LITERAL_PARAMETER = re.compile(r"=(?!\$\{\w+\}(?:[&;/]|$))")

# `Path` folds the two slashes into one. A mistyped scheme is redacted too, unless it is part of a longer path.
_SCHEME = r"(?P<scheme>\b(?:rtsp|rtmp|http|mqtt)s?|(?<![^\s'\"=(])(?!file:)[a-z][\w+.-]+):/++(?![,\s])"
_USER_WITHOUT_SCHEME = r"(?<![^\s'\"=(])(?=/{0,2}[a-z$][^\s'\"=:/]*(?::|//[^\s:]+:)\S+@)"
# An unescaped password may contain any character, so the credentials extend to the last @.
_URL_IN_TEXT = re.compile(
    rf"(?:{_SCHEME}|{_USER_WITHOUT_SCHEME})(?:(?P<credentials>.*)@)?"
    r"(?P<host>[^/?#\s'\"]*?)(?P<resource>[/?#][^\s'\"]*?)?(?=[:,;]?(?:[\s'\"]|$))",
    re.IGNORECASE,
)
_WHOLE_URL = re.compile(
    r"(?:(?P<scheme>[a-z][\w+.-]+):/+)?(?:(?P<credentials>.*)@)?(?P<host>[^/?#]*)(?P<resource>.*)",
    re.IGNORECASE | re.DOTALL,
)
# What is parsed as the host is part of a password if the @ is missing, or if a parameter's value contains one.
_HOST = re.compile(r"(?:\[.*\]|[^:]*)(?::(?:\d*|\$\{\w+\}))?")
_HOST_WITH_PARAMETER = re.compile(r"(?:^|@)[\w.-]+(?::\d+)?[/?].*=")
# For a URL with neither a scheme nor credentials, which cannot be told from a path.
_SECRET_PARAMETER = re.compile(
    r"((?:[?&]\w+|[/_;](?:password|passwd|pwd))=)(?!\$\{\w+\})[^\s'\"]+?(?=[:,;]?(?:[\s'\"]|$))", re.IGNORECASE
)


class SecretUrl:
    """A URL that may contain a password. `str` and `repr` give it unexpanded and redacted, so it is safe to log.

    Args:
        template: The URL as the user typed it, with any `${NAME}` variables.

    Raises:
        InputError: A variable is not set.
    """

    def __init__(self, template: str) -> None:
        self._template = template
        self._expanded_url = _expand_variables(template)

    def get_secret_value(self) -> str:
        """Return the expanded URL. Pass it only to the library that connects, and never into a message."""
        return self._expanded_url

    def get_origin(self) -> str:
        """Return only the scheme and the host, unexpanded."""
        return _format_origin(_split_url(self._template))

    def __repr__(self) -> str:
        return redact_source(self._template)


def parse_source(source: str) -> SecretUrl | Path:
    """Resolve a camera's source, so that no later message can show the value of a variable in a URL.

    Args:
        source: A stream's URL or a path, as the user typed it, with any `${NAME}` variables.

    Returns:
        The URL of a stream, or the path of an existing file or directory.

    Raises:
        InputError: `source` is neither, or one of its variables is not set.
    """
    expanded_source = _expand_variables(source)
    if expanded_source.lower().startswith(STREAM_SCHEMES):
        return SecretUrl(source)
    if os.path.exists(expanded_source):  # noqa: PTH110 - before Python 3.14, Path.exists raises on a long name
        return Path(expanded_source)
    schemes = ", ".join(STREAM_SCHEMES)
    raise InputError(f"{redact_source(source)}: is not an existing file, nor a URL that starts with one of {schemes}")


def redact_source(source: str) -> str:
    """Redact a string that is one path or URL, however malformed, by the rules of `redact_urls`."""
    match = _split_url(source)
    if match["scheme"] or ":" in (match["credentials"] or ""):
        return _redact_url(match)
    return redact_urls(source)


def redact_urls(text: str) -> str:
    """Return `text` without anything in its URLs that may be a literal password.

    Cameras accept passwords in the path and the query too, so a URL is reduced to its scheme and host. A URL whose
    secrets are `${NAME}` variables stays as it is, except for its literal parameters.
    """
    return _SECRET_PARAMETER.sub(r"\1***", _URL_IN_TEXT.sub(_redact_url, text))


def _split_url(url: str) -> re.Match[str]:
    match = _WHOLE_URL.fullmatch(url)
    assert match, "every group is optional"
    return match


def _redact_url(match: re.Match[str]) -> str:
    credentials = match["credentials"]
    resource = match["resource"] or ""
    uses_variables = _VARIABLE_CREDENTIALS.fullmatch(credentials) if credentials else _VARIABLE.search(resource)
    if not uses_variables:
        return _format_origin(match)
    prefix = match[0].removesuffix(resource)
    for candidate in (resource, resource.partition("?")[0]):
        if not _LITERAL_PARAMETER.search(candidate):
            return prefix + candidate
    return prefix


def _format_origin(match: re.Match[str]) -> str:
    is_ambiguous = _HOST_WITH_PARAMETER.search(match["credentials"] or "") or not _HOST.fullmatch(match["host"])
    host = "***" if is_ambiguous else match["host"]
    if match["scheme"]:
        return f"{match['scheme']}://{host}"
    return f"***@{host}" if match["credentials"] else host


def _expand_variables(template: str) -> str:
    """Replace each `${NAME}` with its value, which is percent-encoded if it is part of a URL's credentials."""

    def get_value(match: re.Match[str]) -> str:
        name = match[1]
        if name not in os.environ:
            raise InputError(f"the environment variable {name} is not set")
        is_in_credentials = "://" in template[: match.start()] and "@" in template[match.end() :]
        return quote(os.fsencode(os.environ[name]), safe="") if is_in_credentials else os.environ[name]

    return _VARIABLE.sub(get_value, template)
