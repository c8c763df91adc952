"""TOML as JSON values, and cuts in its text. `tomllib` parses. It gives no positions, so valid text is then scanned."""

from __future__ import annotations

import datetime
import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from .._errors import BadDocument
from .._signals import reraise
from ..limits import MAX_DEPTH
from . import codec, pointers
from ._syntax import Member, Verbatim, after, blanks_start, next_line, refill, refusal, reshape
from .draft import Added, Delta
from .pointers import Path
from .text import Cut

_BARE = re.compile(r"[A-Za-z0-9_-]++")
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_PART = re.compile(rf"{_BARE.pattern}|{_STRING}")
_DOTTED = rf"(?:[ \t]*+\.[ \t]*+(?:{_PART.pattern}))"
_KEY = re.compile(rf"((?:{_PART.pattern}){_DOTTED}*)([ \t]*+=?[ \t]*+)")
_DEEP_KEY = re.compile(rf"(?m)(?:^\[*+|[{{,])[ \t\[]{{0,80}}+(?:{_PART.pattern}){_DOTTED}{{{MAX_DEPTH}}}")
_WORD = r"[^\s,\]}#]++"
_SCALAR = re.compile(
    rf'''(?s:"""(?:[^"\\]|\\.|"(?!""))*+"{{3,5}}|\'\'\'.*?'{{3,5}}|{_STRING}|{_WORD}(?: \d\d:{_WORD})?)'''
)
_IN_BRACKETS = rf"[^\[\]{{}}\"'#]++|#.*+|(?=[\"']){_SCALAR.pattern}"
_FLAT = rf"[\[{{](?:{_IN_BRACKETS})*+[\]}}]"
_SHALLOW = re.compile(rf"[\[{{](?:{_IN_BRACKETS}|{_FLAT})*+[\]}}]")
_GAP = re.compile(r"(?:[\s,]|#.*)*+")
_PLAIN_KEY = rf"(?:{_PART.pattern})[ \t]*+=[ \t]*+(?:{_SHALLOW.pattern}|(?![\[{{]){_SCALAR.pattern}).*+\n"
_PLAIN_KEYS = re.compile(rf"(?:{_GAP.pattern}{_PLAIN_KEY})*+")
_HEADER = re.compile(r"\[\[?[ \t]*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([Tt ]\d\d:[\d:.Zz+-]+)?|\d\d:\d\d:[\d.]+")
_CONTROL = re.compile("[\x00-\x1f\x7f]")


@dataclass(slots=True)
class _Value:
    start: int
    end: int
    lines: tuple[int, int] = (0, 0)
    """Those of the whole `key = value`."""
    inside: _Inside | None = None
    """None for a scalar, and until `_inside` is asked for it."""


class _Inside(NamedTuple):
    members: list[Member]
    children: dict[str, _Value]
    """Of an inline table with dotted keys, one for each first part, with no position."""


@dataclass(slots=True)
class _Table:
    """A table made by headers or dotted keys, or an array of tables."""

    start: int
    children: dict[str, _Table | _Value] = field(default_factory=dict)
    is_array: bool = False
    has_header: bool = False
    prefix: Path = ()
    """The dotted key that names it in its section."""
    keys_end: int | None = None
    """Where a new key goes. None if only longer headers mention it."""
    indent: str = ""
    end: int = 0
    """Of the last section under it."""
    skipped: tuple[int, int] = (0, 0)
    """Its first keys, which `_children` scans if they are needed."""


class Source:
    """A parsed text."""

    def __init__(self, text: str) -> None:
        self._text = text if text.endswith("\n") else text + "\n"
        # tomllib takes time that grows with the square of a key's parts.
        if _DEEP_KEY.search(text):
            raise codec.too_deep()
        try:
            self.values: list[Any] = [tomllib.loads(text, parse_float=_float)]
        except RecursionError:
            raise codec.too_deep() from None
        except ValueError as error:
            reraise(error)
            kind = codec.RepeatedKey if re.match("Cannot (overwrite|declare)|Duplicate", str(error)) else BadDocument
            raise kind("invalid", f"the body is not TOML: {error}") from None
        self._spell_dates(self.values[0], ())

    def attempts(self, text: str, change: Any) -> Iterator[Iterable[Cut]]:
        if not isinstance(change, Delta):
            raise BadDocument("invalid", "a TOML document is always an object")
        yield _Editor(text).table(self._root, (), change)

    def is_surely_exact(self, change: Delta, cuts: Sequence[Cut]) -> bool:
        """Whether each cut only puts a new value in place of the old one, which in TOML leaves the rest as it was."""
        swaps = list(_swaps(self.values[0], change))
        return len(swaps) == len(cuts) and all(
            swap is not None and _spells(self._text[start:end], swap[0]) and _spells(new, swap[1])
            for swap, (start, end, new) in zip(swaps, cuts, strict=True)
        )

    @cached_property
    def _root(self) -> _Table:
        return _scan(self._text)

    def _spell_dates(self, container: Any, path: Path) -> None:
        if len(path) >= MAX_DEPTH:
            raise codec.too_deep()
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(value, dict | list):
                self._spell_dates(value, (*path, str(key)))
            elif isinstance(value, datetime.date | datetime.time):
                node: Any = self._root
                for part in (*path, str(key)):
                    node = node and _children(self._text, node).get(part)
                container[key] = Verbatim(self._text[node.start : node.end] if node else value.isoformat())


def _float(text: str) -> Any:
    return Verbatim(text) if text[-1] in "fn" else codec.loads(text.replace("_", "").removeprefix("+"))


def _swaps(before: Any, change: Any) -> Iterator[tuple[Any, Any] | None]:
    """Each value that is replaced, with its replacement. None for a container whose members come or go."""
    if not isinstance(change, Delta):
        yield before, change
    elif change.added or change.removed:
        yield None
    else:
        for key, inner in change.changed.items():
            yield from _swaps(pointers.get(before, [key]), inner)


def _spells(text: str, value: Any) -> bool:
    try:
        return codec.same(Source(f"k = [{text}]").values, [{"k": [value]}])
    except BadDocument:
        return False


def _scan(text: str) -> _Table:
    root = _Table(0, has_header=True)
    above, at = [root], after(_GAP, text, 0)
    while at < len(text):
        start = blanks_start(text, at)
        if text[at] == "[":
            if root.keys_end is None:
                root.keys_end = _before_comments(text, start)
            path, end = _key(text, after(_HEADER, text, at))
            above = _open(root, path, start, is_item=text[at + 1] == "[")
            holders, below = [above[-1]], next_line(text, end)
            above[-1].skipped = below, after(_PLAIN_KEYS, text, below)
            end = above[-1].skipped[1] - 1
        else:
            path, end = _key(text, at)
            holders, value = [above[-1]], _value(text, end)
            for length, part in enumerate(path[:-1], 1):
                holders.append(_subtable(holders[-1], part, start))
                holders[-1].prefix = path[:length]
            holders[-1].children[path[-1]], end = value, value.end
            value.lines = start, next_line(text, end)
        end = next_line(text, end)
        for table in holders:
            table.keys_end, table.indent = end, text[start:at]
        for table in above:
            table.end = end
        at = after(_GAP, text, end)
    root.end = len(text) if text.strip() else 0
    root.keys_end = root.end if root.keys_end is None else root.keys_end
    return root


def _children(text: str, node: _Table | _Value) -> Mapping[str, _Table | _Value]:
    if isinstance(node, _Value):
        return _inside(text, node).children
    (at, end), node.skipped = node.skipped, (0, 0)
    while at < end:
        start = blanks_start(text, at := after(_GAP, text, at))
        (key,), value_start = _key(text, at)
        node.children[key] = value = _value(text, value_start)
        value.lines = start, next_line(text, value.end)
        if value.lines[1] == node.keys_end:
            node.indent = text[start:at]
        at = value.lines[1]
    return node.children


def _open(root: _Table, path: Path, start: int, *, is_item: bool) -> list[_Table]:
    """The tables from the root to the one that a header names."""
    above = [root]
    for length, part in enumerate(path, 1):
        above.append(table := _subtable(above[-1], part, start))
        if is_item and length == len(path):
            table.is_array = True
            above.append(_subtable(table, str(len(table.children)), start))
        elif table.is_array:
            above.append(_subtable(table, str(len(table.children) - 1), start))
    above[-1].has_header, above[-1].start = True, start
    return above


def _subtable(table: _Table, key: str, start: int) -> _Table:
    found = table.children.setdefault(key, _Table(start))
    assert isinstance(found, _Table)
    return found


def _key(text: str, at: int) -> tuple[Path, int]:
    """A key's parts, and where its value begins."""
    found = _KEY.match(text, at)
    assert found is not None
    if _BARE.fullmatch(found[1]):
        return (found[1],), found.end()
    parts = _PART.findall(found[1])
    return tuple(tomllib.loads(f"k={part}")["k"] if part[0] in "\"'" else part for part in parts), found.end()


def _value(text: str, start: int) -> _Value:
    """Most arrays and inline tables are not edited, so one is walked only if that is needed to find its end."""
    if found := (_SHALLOW if text[start] in "[{" else _SCALAR).match(text, start):
        return _Value(start, found.end())
    members = _inside(text, value := _Value(start, start)).members
    value.end = after(_GAP, text, members[-1].end) + 1
    return value


def _inside(text: str, value: _Value) -> _Inside:
    if value.inside is not None:
        return value.inside
    found = value.inside = _Inside([], {})
    at = after(_GAP, text, value.start + 1)
    while text[at] not in "]}":
        path, start = _key(text, at) if text[value.start] == "{" else ((str(len(found.members)),), at)
        child = _value(text, start)
        found.members.append(Member(path[0], at, child.end))
        holder = found
        for part in path[:-1]:
            holder = _inside(text, holder.children.setdefault(part, _Value(-1, -1, inside=_Inside([], {}))))
        holder.children[path[-1]] = child
        at = after(_GAP, text, child.end)
    return found


def _before_comments(text: str, start: int) -> int:
    """Where the comment lines directly above a line begin."""
    while start and text[(above := text.rfind("\n", 0, start - 1) + 1) : start].lstrip(" \t").startswith("#"):
        start = above
    return start


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text

    def table(self, table: _Table, path: Path, delta: Delta) -> Iterator[Cut]:
        """`path` is the table's header, which has no indexes."""
        new = [(added.key, added.value) for added in delta.added if added.key is not None]
        children = _children(self._text, table)
        for key, change in delta.changed.items():
            child = children[key]
            if isinstance(child, _Value):
                yield from self._value(child, change)
            elif _stays(child, change):
                yield from self.table(child, path if table.is_array else (*path, key), change)
            else:
                yield from self._removal(child)
                new.append((key, change.after if isinstance(change, Delta) else change))
        for key in delta.removed:
            yield from self._removal(children[key])
        if table.is_array:
            yield from self._new_items(table, path, delta.added)
        elif new:
            yield from self._new_keys(table, path, new)

    def _new_items(self, array: _Table, path: Path, items: list[Added]) -> Iterator[Cut]:
        for added in items:
            section = _section(path, added.value, is_item=True)
            if added.follows is None:
                yield Cut(at := _before_comments(self._text, array.start), at, f"{section}\n")
            else:
                yield Cut(at := array.children[added.follows].end, at, f"\n{section}")

    def _new_keys(self, table: _Table, path: Path, new: list[tuple[str, Any]]) -> Iterator[Cut]:
        """An object gets a section of its own at the top level, and where its siblings have theirs."""
        subtables = (child for child in table.children.values() if isinstance(child, _Table))
        takes_sections = not table.prefix and (not path or any(not child.prefix for child in subtables))
        lines, sections = [], []
        for key, value in new:
            if takes_sections and isinstance(value, dict):
                sections.append(_section((*path, key), value, is_item=False))
            elif takes_sections and value and isinstance(value, list) and all(isinstance(v, dict) for v in value):
                sections += (_section((*path, key), item, is_item=True) for item in value)
            else:
                lines.append(f"{table.indent}{_dotted((*table.prefix, key))} = {_written(value)}\n")
        if table.keys_end is None:
            sections = [f"[{_dotted(path)}]\n{''.join(lines)}", *sections] if lines else sections
        elif lines:
            yield Cut(table.keys_end, table.keys_end, "".join(lines))
        if sections:
            yield Cut(table.end, table.end, ("\n" if table.end or lines else "") + "\n".join(sections))

    def _removal(self, node: _Table | _Value) -> Iterator[Cut]:
        if isinstance(node, _Value):
            yield Cut(*node.lines, "")
            return
        if node.has_header and node.keys_end is not None:
            follows_blank = self._text.endswith("\n\n", 0, node.start)
            yield Cut(node.start - follows_blank, node.keys_end, "")
        for child in node.children.values():
            yield from self._removal(child)

    def _value(self, node: _Value, change: Any) -> Iterator[Cut]:
        text = self._text
        reshapes = not isinstance(change, Delta) or change.removed or change.added
        if node.start < 0 and reshapes:
            raise refusal("dotted keys make that table inside an inline one")
        if not isinstance(change, Delta):
            yield Cut(node.start, node.end, _written(change, text[node.start : node.end]))
            return
        members, children = _inside(text, node)
        for key, inner in change.changed.items():
            yield from self._value(children[key], inner)
        if len(change.added) == len(change.after):
            yield from refill(text, node.start, node.end, members, _written(change.after))
        elif reshapes:
            last = members[-1]
            like = text[last.start : last.end] if text[node.start] == "[" else ""

            def write(added: Added, indent: str | None) -> str:
                return ("" if added.key is None else f"{_dotted([added.key])} = ") + _written(added.value, like[:1])

            yield from reshape(text, members, change, write)


def _stays(table: _Table, change: Any) -> bool:
    """Whether the change is made inside the table. Only a header can stand for an empty one."""
    if not isinstance(change, Delta):
        return False
    if table.is_array:
        return bool(change.after) and all(isinstance(item, dict) for item in change.after)
    return table.has_header or bool(change.after)


def _section(path: Path, value: dict[str, Any], *, is_item: bool) -> str:
    header = f"[[{_dotted(path)}]]" if is_item else f"[{_dotted(path)}]"
    return "".join([f"{header}\n", *(f"{_dotted([key])} = {_written(each)}\n" for key, each in value.items())])


def _dotted(path: Iterable[str]) -> str:
    return ".".join(part if _BARE.fullmatch(part) else _string(part, "") for part in path)


def _written(value: Any, like: str = "") -> str:
    """A value on one line, unless `like` is a string of several. A string keeps its quotes, and a date stays one."""
    if value is None:
        raise BadDocument("invalid", "TOML has no null; remove the field instead")
    if isinstance(value, dict):
        pairs = ", ".join(f"{_dotted([key])} = {_written(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, str):
        is_date = _DATE.fullmatch(like) and _DATE.fullmatch(value)
        return value if is_date or isinstance(value, Verbatim) else _string(value, like)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise BadDocument("invalid", "a TOML integer has 64 bits")
    return codec.dumps(value).decode()


def _string(text: str, like: str) -> str:
    if like.startswith("'") and "'" not in text and not _CONTROL.search(text):
        return f"'{text}'"
    lines = text.split("\n") if like.startswith(('"""', "'''")) else [text]
    escaped = "\n".join(json.dumps(line, ensure_ascii=False)[1:-1] for line in lines).replace("\x7f", "\\u007f")
    return f'"""\n{escaped}"""' if len(lines) > 1 else f'"{escaped}"'
