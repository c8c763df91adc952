"""Between JSON and the text of PostgreSQL's values, as ifmatch_text writes it."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from datetime import datetime, time
from typing import Any, NamedTuple

from psycopg import postgres
from psycopg.adapt import Transformer
from psycopg.pq import Format

from ifmatch import BadDocument, NotWritten
from ifmatch.documents import codec
from ifmatch.toolkit import signals

_INTEGERS = ("int2", "int4", "int8")
_FLOATS = ("float4", "float8")
_JSON = ("json", "jsonb")
_NOT_NUMBERS = ("NaN", "Infinity", "-Infinity")
_MOST_DIGITS = 4000
"""Python refuses to read much longer integers."""

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")


class Column(NamedTuple):
    name: str
    type: str
    """The built-in type below any domains, of the elements if it is an array. Empty for a type of the user's own."""
    is_array: bool
    generated: bool
    may_update: bool


def to_json(column: Column, text: str | None) -> Any:
    if text is None or not column.is_array:
        return _scalar_json(column.type, text)
    # A JSON array shows neither bounds that do not start at 1, nor where the dimensions end and JSON values begin.
    if text.startswith("[") or (column.type in _JSON and text.startswith("{{")):
        return text
    loader = Transformer().get_loader(postgres.types["text"].array_oid, Format.TEXT)
    return _elements_json(column.type, loader.load(text.encode()))


def to_text(column: Column, value: Any) -> str | None:
    """The text to send. Whether the column keeps that value is seen only by reading it back."""
    if not column.is_array or value is None:
        text = _scalar_text(column, value)
    elif isinstance(value, list | str):
        text = value if isinstance(value, str) else _array_text(column, value)
    else:
        raise _cannot_hold(column, "it takes an array")
    if text and not is_text(text):
        raise _cannot_hold(column, "PostgreSQL's text has no NUL and no lone surrogate")
    return text


def unpadded(kind: str, text: str) -> str:
    """To PostgreSQL, values of char(n) that differ in their last spaces are equal."""
    return text.rstrip(" ") if kind == "bpchar" else text


def is_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or not _SURROGATE.search(text))


def holds(column: Column, stored: Any, asked: Any) -> bool:
    """Whether a stored value is the one that was asked for, in whichever spelling."""
    if codec.same(stored, asked):
        return True
    if column.is_array and isinstance(stored, list) and isinstance(asked, list):
        return len(stored) == len(asked) and all(holds(column, *pair) for pair in zip(stored, asked, strict=True))
    if not (isinstance(stored, str) and isinstance(asked, str)):
        return False
    if column.type == "uuid":
        return stored == asked.lower()
    if column.type not in ("timestamp", "timestamptz", "time", "timetz") or _BELOW_MICROSECONDS.search(asked):
        return False
    parse = datetime.fromisoformat if column.type.startswith("timestamp") else time.fromisoformat
    try:
        return parse(stored) == parse(asked)
    except ValueError as error:
        signals.reraise(error)
        return False


def _elements_json(kind: str, elements: list[Any]) -> list[Any]:
    return [_elements_json(kind, each) if isinstance(each, list) else _scalar_json(kind, each) for each in elements]


def _scalar_json(kind: str, text: str | None) -> Any:
    if text is None:
        return None
    if kind == "bool":
        return text == "t"
    if kind in _INTEGERS:
        return int(text)
    if kind in _FLOATS and text not in _NOT_NUMBERS:
        return float(text)
    if kind == "numeric" and text not in _NOT_NUMBERS and len(text) <= _MOST_DIGITS:
        return codec.loads(text)
    if kind in _JSON:
        return _embedded(text)
    if kind == "bytea":
        return {"$base64": b64encode(bytes.fromhex(text[2:])).decode()}
    if kind in ("timestamp", "timestamptz"):
        return text.replace(" ", "T", 1).replace("+00", "+00:00")
    return unpadded(kind, text)


def _embedded(text: str) -> Any:
    """A JSON column's value, or its text where the value would be lost or mistaken inside the row."""
    try:
        [[value]] = codec.loads(f"[[{text}]]", unique_keys=True)  # as deep as it may lie in the row
    except BadDocument as error:
        signals.reraise(error)
        return {"$json": text}
    if value is None:
        return {"$json": "null"}
    return {"$json": codec.dumps(value).decode()} if isinstance(value, dict) and value.keys() == {"$json"} else value


def _array_text(column: Column, elements: list[Any]) -> str:
    def element(value: Any) -> str:
        if isinstance(value, list) and column.type not in _JSON:
            return _array_text(column, value)
        text = _scalar_text(column, value)
        return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, elements)) + "}"


def _scalar_text(column: Column, value: Any) -> str | None:
    match value:
        case None:
            return None
        case {"$json": str(text), **rest} if column.type in _JSON and not rest:
            return text
        case _ if column.type in _JSON:
            return codec.dumps(value).decode()
        case {"$base64": str(text), **rest} if column.type == "bytea" and not rest:
            return "\\x" + _decoded(column, text).hex()
        case _ if column.type == "bytea":
            raise _cannot_hold(column, 'it takes {"$base64": "..."}')
        case str():
            return value
        case dict() | list():
            raise _cannot_hold(column, "it takes no object or array")
        case float() if column.type in _INTEGERS and value.is_integer():
            return str(int(value))  # PostgreSQL reads no "2.0" as an integer
    return codec.dumps(value).decode()


def _decoded(column: Column, text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError as error:
        signals.reraise(error)
        raise _cannot_hold(column, "that is not base64") from None


def _cannot_hold(column: Column, why: str) -> NotWritten:
    return NotWritten("invalid", f"the column {column.name!r} cannot hold this value: {why}")
