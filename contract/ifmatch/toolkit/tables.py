"""For a driver that serves the rows of a table as JSON documents, named by their keys."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from .._errors import BadDocument
from .._model.changes import Change, JSONPatch, MergePatch
from ..documents import codec, pointers

_NEEDS_ESCAPE = re.compile(r"[%/\\\x00-\x1f\x7f]|\A\.(?=\.?\Z)")


def name_part(text: str) -> str:
    """The text of one key column as a part of a valid name. Versions are bound to names, so it is a stored format."""
    return _NEEDS_ESCAPE.sub(lambda found: f"%{ord(found[0]):02X}", text) or "%"


def key_text(part: str) -> str:
    """The reverse of `name_part`. Escapes that are not UTF-8 become surrogates."""
    return "" if part == "%" else unquote(part, errors="surrogateescape")


def named_columns(change: Change) -> set[str]:
    """The columns to which a patch gives a value, even if it is the one that they have."""
    if isinstance(change, JSONPatch):
        return {column for step in change.patch if step["op"] != "test" for column in pointers.split(step["path"])[:1]}
    return set(change.patch) if isinstance(change, MergePatch) else set()


def parse_row(body: bytes, table: str, columns: Collection[str]) -> dict[str, Any]:
    """The columns that a body sets, or `BadDocument`."""
    document = codec.loads(body, unique_keys=True)
    if not isinstance(document, dict):
        raise BadDocument("invalid", "a row is a JSON object, with a member for each column")
    if unknown := document.keys() - columns:
        raise BadDocument("invalid", f"the table {table!r} has no column {min(unknown)[:100]!r}")
    return document
