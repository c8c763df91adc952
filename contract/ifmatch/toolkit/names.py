"""Checks of what callers give a driver: names, which cannot leave a store's prefix, and a URL's settings."""

from __future__ import annotations

import re

from .._errors import OpenFailed
from ..limits import MAX_NAME, MAX_TIMEOUT
from .masking import redact_url

_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# Some servers also split a path at a backslash.
_DOTS = re.compile(r"(?:\A|[/\\])\.\.?(?:\Z|[/\\])")


def check_name(name: object) -> None:
    """Raise `ValueError` unless every server takes this as one name below the prefix."""
    if not isinstance(name, str) or not name:
        raise ValueError("a resource name is a non-empty string")
    if len(name.encode(errors="replace")) > MAX_NAME:
        raise ValueError(f"a resource name is at most {MAX_NAME} bytes")
    if _FORBIDDEN.search(name):
        raise ValueError(f"the name {name!r} holds a control character or is not valid Unicode")
    if name.startswith("/") or _DOTS.search(name):
        raise ValueError(f"the name {name!r} could leave the store's prefix; drop the leading '/', '.' or '..'")
    if name.endswith("/") or "//" in name:
        raise ValueError(f"the name {name!r} has an empty part, which some servers fold into another name")


def check_prefix(prefix: object) -> None:
    """Raise `ValueError` unless some valid name begins with this."""
    if not isinstance(prefix, str):
        raise ValueError("a prefix is a string")
    if prefix.startswith("/") or "//" in prefix or _DOTS.search(prefix + "x"):
        raise ValueError(f"no name begins with {prefix!r}, as none has a leading '/', an empty part, '.' or '..'")
    if prefix:
        check_name(prefix + "x" if prefix.endswith(("/", ".")) else prefix)


def bucket_and_prefix(url: str) -> tuple[str, str]:
    """Split `scheme://bucket/prefix`. The prefix is taken literally, and is empty or ends in a slash."""
    bucket, _, prefix = url.partition("://")[2].partition("/")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", bucket) or "?" in prefix:
        raise OpenFailed(
            f"{redact_url(url)} is not of the form scheme://bucket/prefix. "
            "Credentials and endpoints come from the SDK's usual settings, not from the URL."
        )
    return bucket, folder(prefix)


def checked_timeout(timeout: object) -> float:
    """A connector's `timeout` option."""
    if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_TIMEOUT):
        raise OpenFailed(f"`timeout` is a number of seconds above 0, and at most {MAX_TIMEOUT}.")
    return timeout


def folder(prefix: str) -> str:
    """A store's prefix, checked, and empty or ending in a slash."""
    if not prefix:
        return ""
    if not isinstance(prefix, str):
        raise OpenFailed(f"The prefix is a string, not {type(prefix).__name__}.")
    try:
        check_name(prefix.removesuffix("/"))
    except ValueError as error:
        raise OpenFailed(f"The prefix is not valid: {error}.") from None
    return prefix.removesuffix("/") + "/"
