"""Resource names, which cannot leave a store's prefix."""

from __future__ import annotations

import re

from .limits import MAX_NAME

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
    if prefix:
        check_name(prefix + "x" if prefix.endswith(("/", ".")) else prefix)
