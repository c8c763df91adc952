"""JSON in and out without loss: numbers keep their digits, objects their order, and text its letters."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from typing import Any

from .._errors import BadDocument
from .._signals import reraise
from ..limits import MAX_DEPTH
from .text import encoding_of

_INDENT = re.compile(rb"\s*[\[{]\r?\n([ \t]{1,8})")
_COMPACT = re.compile(rb'\[*\{"[^"]*":[^ ]')
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))

_PLAIN = frozenset((str, int, bool, type(None)))
"""Not `float`, whose entry `ExactNumber` would find."""
_TEXT = frozenset((str,))

_FENCE = os.urandom(16).hex()
"""`json` cannot write a number verbatim, so exact ones go through it as strings between two of these."""


class _FoundAsFloat(type):
    """Serializers such as PyYAML look a value's exact class up in a dict. This makes them find `float`'s entry."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is float

    def __hash__(cls) -> int:
        return hash(float)


class ExactNumber(float, metaclass=_FoundAsFloat):
    """A float that remembers its spelling, where Python's own would differ: 1.10, 1e400, 0.12345678901234567890."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> ExactNumber:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[ExactNumber], tuple[str]]:
        return ExactNumber, (self.text,)


def loads(body: bytes | str, *, unique_keys: bool = False) -> Any:
    """Parse JSON, or raise `BadDocument`. `unique_keys` refuses a repeated key, which a rewrite would drop."""
    try:
        text = body if isinstance(body, str) else body.decode(encoding_of(body))
        _check_depth(text)
        return (_UNIQUE_DECODER if unique_keys else _DECODER).decode(text.removeprefix("\ufeff"))
    except BadDocument:
        raise
    except ValueError as error:
        reraise(error)
        raise BadDocument("invalid", f"the body is not JSON: {error}") from None


def dumps(value: Any, *, like: bytes = b"", sort_keys: bool = False) -> bytes:
    """Write JSON in UTF-8, or raise `BadDocument`. It is indented or compact if the UTF-8 document `like` is."""
    indent, compact = _layout_of(like) if like else (None, False)
    exact: list[str] = []
    try:
        text = _encoder(indent, compact, sort_keys).encode(_fenced(value, 1, exact))
    except BadDocument:
        raise
    except (TypeError, ValueError) as error:
        reraise(error)
        raise BadDocument("invalid", f"the value cannot be written as JSON: {error}") from None
    if exact:
        text = text.replace(f'"{_FENCE}', "").replace(f'{_FENCE}"', "")
    # A lone surrogate has no UTF-8 form, and its Python escape is also its JSON escape.
    return text.encode("utf-8", "backslashreplace")


def same(left: Any, right: Any) -> bool:
    """Equality as JSON has it: true is not 1, and long decimals are compared digit by digit."""
    if isinstance(left, dict):
        return isinstance(right, dict) and left.keys() == right.keys() and all(same(left[k], right[k]) for k in left)
    if isinstance(left, list):
        return isinstance(right, list) and len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, bool) or isinstance(right, bool):
        return left is right
    if isinstance(left, ExactNumber) or isinstance(right, ExactNumber):
        return isinstance(left, int | float) and isinstance(right, int | float) and _exact(left) == _exact(right)
    return bool(left == right)


def too_deep() -> BadDocument:
    return BadDocument("too_large", f"the document is nested more than {MAX_DEPTH} levels deep")


def _layout_of(document: bytes) -> tuple[str | None, bool]:
    """Its indent, and whether it is compact."""
    indent = found[1].decode() if (found := _INDENT.match(document)) else None
    return indent, indent is None and _COMPACT.match(document) is not None


@lru_cache
def _encoder(indent: str | None, compact: bool, sort_keys: bool) -> json.JSONEncoder:
    separators = (",", ":") if compact else None
    return json.JSONEncoder(
        ensure_ascii=False,
        check_circular=False,
        allow_nan=False,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
    )


def _fenced(value: Any, depth: int, exact: list[str]) -> Any:
    """A value that `json` can write, with the numbers listed in `exact`. One that holds itself is nested too deeply."""
    if isinstance(value, (float, Decimal)):
        if isinstance(value, ExactNumber) or (isinstance(value, Decimal) and value.is_finite()):
            exact.append(value.text if isinstance(value, ExactNumber) else str(value))
            return f"{_FENCE}{exact[-1]}{_FENCE}"
    elif isinstance(value, (dict, list, tuple, Mapping)):
        if depth > MAX_DEPTH:
            raise too_deep()
        if isinstance(value, (list, tuple)):
            return [item if type(item) in _PLAIN else _fenced(item, depth + 1, exact) for item in value]
        if type(value) is dict and _PLAIN.issuperset(map(type, value.values())) and _TEXT.issuperset(map(type, value)):
            return value
        for key in value:
            # `json` writes a number, a bool or None as a string where it is a key.
            if not isinstance(key, str) and (written := json.dumps(key)) in value:
                raise BadDocument("invalid", f"the keys {key!r} and {written!r} are one key in JSON; remove one")
        return {key: each if type(each) in _PLAIN else _fenced(each, depth + 1, exact) for key, each in value.items()}
    return value


def _exact(number: float) -> object:
    text = number.text if isinstance(number, ExactNumber) else repr(number)
    try:
        return Decimal(text)
    except ArithmeticError:  # an exponent past Decimal's range
        return text


def _check_depth(text: str) -> None:
    """Count the brackets outside strings, as the parser would recurse into all of them before any check."""
    if text.count("{") + text.count("[") <= MAX_DEPTH:
        return
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = memoryview(b"".join(marks.split(b'"')[::2])).cast("b")
    if MAX_DEPTH + 1 in accumulate(steps):
        raise too_deep()


def _number(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else ExactNumber(text)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise RepeatedKey.named(next(key for key, _ in pairs if members.pop(key, pairs) is pairs))
    return members


class RepeatedKey(BadDocument):
    """An object names a key twice. Most parsers would keep the last value and drop the other."""

    @classmethod
    def named(cls, key: str) -> RepeatedKey:
        return cls("invalid", f"the key {key[:100]!r} appears twice in one object; remove one of them")


_DECODER = json.JSONDecoder(parse_float=_number, parse_constant=_refuse_constant)
_UNIQUE_DECODER = json.JSONDecoder(parse_float=_number, parse_constant=_refuse_constant, object_pairs_hook=_unique)
