"""YAML as JSON values, and cuts in its text. PyYAML parses, and says where each node begins and ends.

A key is always its text, so a workflow's `on` is "on". Values are read as YAML 1.1, as Helm, kubectl and PyYAML do.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from .._errors import BadDocument
from .._signals import reraise
from ..limits import MAX_DEPTH
from . import codec, pointers
from ._syntax import Member, Verbatim, additions, after, begins_line, blanks_start, next_line, refill, refusal, reshape
from .draft import Added, Delta
from .text import Cut

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_resolve: Any = yaml.resolver.Resolver().resolve
_CONSTRUCTOR: Any = yaml.constructor.SafeConstructor()
_TAG = "tag:yaml.org,2002:"

_ALIASED_NODES = 1_000_000
"""How many values aliases may stand for. A few lines of them can otherwise stand for billions."""

_PROPERTIES = re.compile(r"(?:[&!]\S*+(?:\s|#.*)++)*+")
_DASH = re.compile(r"(?:\s|#.*|[&!]\S*+)*+-")
_COLON = re.compile(r"\s*+:")
_COMMENT = re.compile(r"[ \t]+#.*")
_SPACES = re.compile(" *")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
# What PyYAML takes for a string and YAML 1.2 or Go's parser does not.
_TYPED_ELSEWHERE = re.compile(r"[yYnN]|[-+]?(0[oO][0-7_]+|\.?[0-9][0-9_]*+\.?[0-9_]*+([eE][-+]?[0-9]+)?)")
_NOT_PLAIN = re.compile(r"""^[\s,\[\]{}#&*!|>'"%@`]|^[-?:](\s|$)|^(---|\.\.\.)|:(\s|$)|\s#|\s$""")
_NOT_PLAIN_IN_FLOW = re.compile(r"[,\[\]{}?:]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class _TaggedMapping(dict[str, Any]):
    """A collection with a tag of the application's own, which writing it somewhere else would lose."""

    def copy(self) -> _TaggedMapping:
        return _TaggedMapping(self)


class _TaggedSequence(list[Any]):
    def copy(self) -> _TaggedSequence:
        return _TaggedSequence(self)


@dataclass(slots=True, eq=False)
class _Node:
    value: Any
    start: int
    """With its anchor and tag."""
    end: int
    style: str
    """`block`, `flow`, `alias`, or a scalar's indicator, which is empty for a plain one."""
    anchor: str | None = None
    tag: str | None = None
    keys: Sequence[_Node] = ()
    children: Sequence[_Node] = ()
    """An alias has one: the node that it stands for."""
    size: int = 1
    height: int = 0
    is_aliased: bool = False

    def members(self) -> Iterator[tuple[str, _Node | None, _Node]]:
        for index, child in enumerate(self.children):
            yield (self.keys[index].value, self.keys[index], child) if self.keys else (str(index), None, child)


class Source:
    """A parsed text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._anchors: dict[str | None, _Node] = {}
        self.aliased = 0
        """How many values its aliases stand for."""
        self._plain: dict[str, Any] = {}
        try:
            self._events: Iterator[Any] = iter(yaml.parse(text, _LOADER))
            roots = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise BadDocument("invalid", f"the body is not YAML: {error.problem} (line {line})") from None
        except yaml.YAMLError:
            raise BadDocument("invalid", "the body is not YAML: it holds a control character") from None
        self._roots = [root for root in roots if root.start < root.end]
        self.values: list[Any] = [root.value for root in self._roots] or [{}]
        """One for each document that is not empty. A file of nothing but comments is an empty mapping."""

    def attempts(self, text: str, change: Any) -> Iterator[Iterable[Cut]]:
        """Ways to make a change, the best first. A literal block takes in any indented comment that follows it."""
        root = self._roots[0] if self._roots else None
        return (_Editor(text, root, literal=literal).cuts(change) for literal in (True, False))

    def is_surely_exact(self, change: Any, cuts: Sequence[Cut]) -> bool:
        """In YAML any cut can change the meaning of the text around it."""
        return False

    def masks(self, paths: Sequence[Iterable[pointers.Path]], mask: str) -> Iterator[Cut]:
        """Cover each document's paths, and every anchor whose value they repeat."""
        waiting = [node for root, own in zip(self._roots, paths, strict=False) for node in _nodes_at(root, set(own))]
        covered, seen = list(waiting), set(waiting)
        while waiting:
            node = waiting.pop()
            if node.style == "alias":
                covered += node.children
            fresh = [child for child in node.children if child not in seen]
            seen.update(fresh)
            waiting += fresh
        done = 0
        for node in sorted(covered, key=lambda node: (node.start, -node.end)):
            start = min(after(_PROPERTIES, self._text, node.start), node.end) if node.anchor or node.tag else node.start
            if done <= start < node.end and node.style != "alias":
                # A sequence may stand in its key's own column, where a scalar may not.
                indent = "  " if node.style == "block" and isinstance(node.value, list) else ""
                yield Cut(start, done := node.end, indent + json.dumps(mask))

    def _node(self, event: Any, depth: int) -> _Node:
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(None, start, end, event.style or "", event.anchor, event.tag)
            if node.style in ("|", ">"):
                node.end = self._block_scalar_end(start, end, event.value)
            if node.style or node.tag:
                node.value = self._scalar(node, event.value)
            elif event.value in self._plain:
                node.value = self._plain[event.value]
            else:
                node.value = self._plain[event.value] = self._scalar(node, event.value)
        elif isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor, start, end, depth)
        elif depth >= MAX_DEPTH:
            raise codec.too_deep()
        else:
            node = self._collection(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str | None, start: int, end: int, depth: int) -> _Node:
        if (target := self._anchors.get(name)) is None:
            line = self._text.count("\n", 0, start) + 1
            raise BadDocument("invalid", f"the body is not YAML: an alias has no anchor before it (line {line})")
        target.is_aliased = True
        self.aliased += target.size
        if self.aliased > _ALIASED_NODES:
            raise BadDocument("too_large", f"its aliases stand for more than {_ALIASED_NODES} values")
        if depth + target.height > MAX_DEPTH:
            raise codec.too_deep()
        return _Node(target.value, start, end, "alias", children=[target], size=target.size, height=target.height)

    def _collection(self, event: Any, depth: int) -> _Node:
        is_mapping, keys, children = isinstance(event, yaml.MappingStartEvent), list[_Node](), list[_Node]()
        size = height = 0
        for inner in self._events:
            if isinstance(inner, yaml.CollectionEndEvent):
                break
            if is_mapping:
                keys.append(self._key(inner, depth + 1))
                inner = next(self._events)
            children.append(child := self._node(inner, depth + 1))
            size += child.size
            height = max(height, child.height)
        value: Any = _mapping(keys, children) if is_mapping else [child.value for child in children]
        if event.tag and not event.tag.startswith(_TAG):
            value = _TaggedMapping(value) if is_mapping else _TaggedSequence(value)
        style, end = ("flow", inner.end_mark.index) if event.flow_style else ("block", children[-1].end)
        start = event.start_mark.index
        return _Node(value, start, end, style, event.anchor, event.tag, keys, children, size + 1, height + 1)

    def _key(self, event: Any, depth: int) -> _Node:
        is_scalar = isinstance(event, yaml.ScalarEvent)
        if is_scalar and not (event.style or event.anchor):
            return _Node(event.value, event.start_mark.index, event.end_mark.index, "")
        node = self._node(event, depth)
        name = event.value if is_scalar else node.value
        name = name if isinstance(name, str) else self._text[node.start : node.end]
        return _Node(name, node.start, node.end, node.style)

    def _scalar(self, node: _Node, text: str) -> Any:
        tag = node.tag or (_TAG + "str" if node.style else _plain_tag(text))
        try:
            match tag.removeprefix(_TAG):
                case "str" | "!":
                    return Verbatim(text) if not (node.style or node.tag) and _TYPED_ELSEWHERE.fullmatch(text) else text
                case "null":
                    return None
                case "float" if _NUMBER.fullmatch(text):
                    return codec.loads(text)
                case "bool" | "int" as kind if ":" not in text:  # 22:22 is a number in base 60, which nobody means
                    return getattr(_CONSTRUCTOR, f"construct_yaml_{kind}")(yaml.ScalarNode(tag, text))
                case "float" if text[-1:] not in "fFnN" and ":" not in text:
                    return codec.loads(repr(float(text.replace("_", ""))))
        except (ValueError, LookupError) as error:
            reraise(error)
        return Verbatim(self._text[node.start : node.end] if node.tag else text)

    def _block_scalar_end(self, start: int, end: int, value: str) -> int:
        """The parser counts the blank lines after a block, which belong to it only if its value keeps them."""
        if value.endswith("\n\n"):
            return self._text.rfind("\n", start, end)
        last = start + len(self._text[start:end].rstrip(" \n"))
        return found if (found := self._text.find("\n", last, end)) >= 0 else end


def _plain_tag(text: str) -> str:
    return str(_resolve(yaml.ScalarNode, text, (True, False)))


def _is_merge(key: _Node | None) -> bool:
    return key is not None and key.value == "<<" and not key.style


def _mapping(keys: list[_Node], children: list[_Node]) -> dict[str, Any]:
    own: dict[str, Any] = {}
    inherited: dict[str, Any] = {}
    for key, child in zip(keys, children, strict=True):
        if _is_merge(key) and all(isinstance(each, dict) for each in _listed(child.value)):
            for source in _listed(child.value):
                inherited = source | inherited
        elif key.value in own:
            raise codec.RepeatedKey.named(key.value)
        else:
            own[key.value] = child.value
    return {key: value for key, value in inherited.items() if key not in own} | own if inherited else own


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _nodes_at(node: _Node, paths: set[pointers.Path]) -> Iterator[_Node]:
    if () in paths:
        yield node
    elif node.style == "alias":
        yield from _nodes_at(node.children[0], paths)
    elif paths:
        below: dict[str, set[pointers.Path]] = {}
        for path in paths:
            below.setdefault(path[0], set()).add(path[1:])
        for name, key, child in node.members():
            if _is_merge(key):
                for source in child.children if isinstance(child.value, list) else [child]:
                    yield from _nodes_at(source, paths)
            if name in below:
                yield from _nodes_at(child, below[name])


class _Editor:
    def __init__(self, text: str, root: _Node | None, *, literal: bool) -> None:
        self._text = text
        self._root = root
        self._literal = literal

    def cuts(self, change: Any) -> Iterator[Cut]:
        root = self._root
        if root is not None and _stays(root, change):
            yield from self._edit(root, change)
            return
        value = change.after if isinstance(change, Delta) else change
        written = "\n".join(self._lines(value)) if _is_filled(value) else self._inline(value, None)
        if root is None:
            start = len(self._text) if self._text.strip() else 0
            yield Cut(start, len(self._text), written + "\n")
            return
        _check_replaceable(root)
        if _is_emptied(root, change):
            yield from self._empty(root, None, written)
        else:
            yield Cut(root.start, root.end, written.replace("\n", "\n" + " " * self._column(root.start)))

    def _edit(self, node: _Node, delta: Delta) -> Iterator[Cut]:
        if node.is_aliased or node.style == "alias":
            raise refusal("an anchor shares that value with another place")
        members = list(self._members(node))
        if (delta.removed | delta.changed.keys()) - {member.key for member, _, _ in members}:
            raise refusal("that field comes from an anchor, through `<<`")
        for member, head, child in members:
            if member.key in delta.removed and _holds_anchor(child):
                raise refusal("an anchor shares that value with another place")
            if member.key not in delta.changed:
                continue
            change = delta.changed[member.key]
            if _stays(child, change):
                yield from self._edit(child, change)
                continue
            _check_replaceable(child)
            value = change.after if isinstance(change, Delta) else change
            if _is_emptied(child, change):
                yield from self._empty(child, head, self._inline(value, None))
            elif node.style == "block":
                yield from self._replace_in_block(member, head, child, value, is_item=not node.keys)
            else:
                gap = "" if child.start < child.end else " " if self._text[head - 1] == ":" else ": "
                start, end = (head, head) if gap else (child.start, child.end)
                yield Cut(start, end, gap + self._inline(value, child, in_flow=True))
        if delta.removed or delta.added:
            places = [member for member, _, _ in members]
            yield from (self._reshape_block if node.style == "block" else self._reshape_flow)(node, places, delta)

    def _members(self, node: _Node) -> Iterator[tuple[Member, int, _Node]]:
        """Each member, where its dash or colon ends, and its value."""
        at = node.start
        for name, key, child in node.members():
            if key is not None:
                start, head = self._key_start(key), after(_COLON, self._text, key.end)
            elif node.style == "block":
                head = after(_DASH, self._text, at)
                start = head - 1
            else:
                start = head = child.start
            at = child.end if child.start < child.end else head
            yield Member(name, start, at), head, child

    def _key_start(self, key: _Node) -> int:
        """With the `?` before it, which PyYAML writes for a long key."""
        start = blanks_start(self._text, key.start)
        return start - 1 if self._text.endswith("?", 0, start) else key.start

    def _empty(self, block: _Node, head: int | None, written: str) -> Iterator[Cut]:
        """Remove every member of a block, and keep the comments between them."""
        text, members = self._text, [member for member, _, _ in self._members(block)]
        if head is not None and begins_line(text, members[0].start):
            yield Cut(head, head, " " + written)
        else:
            first = members.pop(0)
            yield Cut(first.start, first.end, written)
        for member in members:
            yield Cut(blanks_start(text, member.start), next_line(text, member.end), "")

    def _replace_in_block(self, member: Member, head: int, old: _Node, value: Any, *, is_item: bool) -> Iterator[Cut]:
        text = self._text
        stays_flow = old.style == "flow" and bool(old.children)
        first, *rest = [" " + self._inline(value, old)] if stays_flow else self._after_head(value, old, is_item=is_item)
        is_inline = old.start < old.end and old.style not in ("block", "|", ">")
        if is_inline and not rest:
            yield Cut(old.start, old.end, first[1:])
            return
        end, below = member.end, next_line(text, member.end)
        lines = _indented(rest, self._column(member.start))
        if old.style in ("|", ">"):
            comment = _COMMENT.search(text, old.start, next_line(text, old.start))
            yield Cut(head, below, f"{first}{comment[0] if comment else ''}\n{lines}")
        elif old.start < old.end and (second := next_line(text, head)) <= old.start:
            yield from (Cut(head, head, first), Cut(second, below, lines))
        else:
            yield from (Cut(head, end, first), Cut(below, below, lines))

    def _reshape_flow(self, node: _Node, members: list[Member], delta: Delta) -> Iterator[Cut]:
        def write(added: Added, indent: str | None) -> str:
            if added.key is None:
                return self._inline(added.value, node.children[-1], in_flow=True)
            return f"{_string(added.key, '', in_flow=True)}: {self._inline(added.value, None, in_flow=True)}"

        if len(delta.removed) < len(members):
            return reshape(self._text, members, delta, write)
        start = after(_PROPERTIES, self._text, node.start)
        return refill(self._text, start, node.end, members, self._inline(delta.after, None))

    def _reshape_block(self, node: _Node, members: list[Member], delta: Delta) -> Iterator[Cut]:
        text, new = self._text, additions(delta)
        column = self._column(members[0].start)
        kept = [member for member in members if member.key not in delta.removed]
        if node.keys and kept:
            new = {kept[-1].key: delta.added}

        def written(follows: str | None) -> str:
            like = None if node.keys else node.children[-1]
            return _indented(
                (line for each in new.get(follows, ()) for line in self._entry(each.key, each.value, like)), column
            )

        if not begins_line(text, members[0].start):
            # The first member shares its line with the dash of the item that it is in.
            start, lead = members[0].start, written(None)
            if not kept:
                yield Cut(start, next_line(text, members[-1].end), lead[column:])
                return
            if lead or kept[0] is not members[0]:
                gone = members[: members.index(kept[0])]
                end = next_line(text, gone[-1].end) if gone else start
                yield Cut(start, after(_SPACES, text, end) if gone else end, (lead + " " * column)[column:])
                members = members[1:]
        elif None in new:
            yield Cut(members[0].start - column, members[0].start - column, written(None))
        for member in members:
            below = next_line(text, member.end)
            if member.key in delta.removed:
                yield Cut(blanks_start(text, member.start), below, "")
        for member in kept:
            if member.key in new:
                yield Cut(below := next_line(text, member.end), below, written(member.key))

    def _lines(self, value: Any) -> Iterator[str]:
        """A mapping or a sequence that is not empty, as a block in the first column."""
        _check_untagged(value)
        for key, member in value.items() if isinstance(value, dict) else ((None, item) for item in value):
            yield from self._entry(key, member, None)

    def _entry(self, key: str | None, value: Any, like: _Node | None) -> list[str]:
        first, *rest = self._after_head(value, like, is_item=key is None)
        return [("-" if key is None else _string(str(key), "") + ":") + first, *rest]

    def _after_head(self, value: Any, like: _Node | None, *, is_item: bool) -> list[str]:
        """What follows a member's dash or colon on that line, and then its other lines."""
        if _is_filled(value):
            lines = list(self._lines(value))
            if is_item:
                return [f" {lines[0]}", *(line and f"  {line}" for line in lines[1:])]
            step = self._steps[isinstance(value, list)]
            return ["", *(line and " " * step + line for line in lines)]
        if self._literal and _fits_literal(value):
            lines = value.removesuffix("\n").split("\n")
            return [" |" if value.endswith("\n") else " |-", *(line and " " * self._steps[0] + line for line in lines)]
        return [" " + self._inline(value, like)]

    def _inline(self, value: Any, like: _Node | None, *, in_flow: bool = False) -> str:
        """A value on one line. A string is quoted as `like` is, and a date may replace a date."""
        _check_untagged(value)
        if isinstance(value, dict):
            pairs = (
                f"{_string(str(k), '', in_flow=True)}: {self._inline(v, None, in_flow=True)}" for k, v in value.items()
            )
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(self._inline(item, None, in_flow=True) for item in value) + "]"
        if isinstance(value, str):
            was_date = like is not None and not like.style and isinstance(like.value, Verbatim)
            if like is not None and was_date and _plain_tag(value) == _plain_tag(like.value) == _TAG + "timestamp":
                return value
            return _string(value, like.style if like else "", in_flow=in_flow)
        written = codec.dumps(value).decode()
        # YAML 1.1 reads an exponent only after a point, and with its sign.
        if isinstance(value, float) and (found := re.fullmatch(r"(-?\d+)(\.\d+)?[eE]([-+]?)(\d+)", written)):
            return f"{found[1]}{found[2] or '.0'}e{found[3] or '+'}{found[4]}"
        return written

    @cached_property
    def _steps(self) -> tuple[int, int]:
        """How far the document indents a mapping, and a sequence, under its key."""
        steps: dict[bool, int] = {}
        for key, child in _nested_blocks(self._root) if self._root else ():
            if (not child.keys) not in steps:
                start = next(self._members(child))[0].start
                steps[not child.keys] = max(self._column(start) - self._column(self._key_start(key)), 0)
        step = steps.get(False) or 2
        return step, steps.get(True, step)

    def _column(self, at: int) -> int:
        return at - self._text.rfind("\n", 0, at) - 1


def _nested_blocks(node: _Node) -> Iterator[tuple[_Node, _Node]]:
    """Each key that has a block under it, with that block, in the document's order."""
    for _, key, child in node.members():
        if node.style == child.style == "block":
            if key is not None:
                yield key, child
            yield from _nested_blocks(child)


def _stays(node: _Node, change: Any) -> bool:
    """Whether the change is made inside the node. A block cannot be empty, and `{}` makes way for a block."""
    if not isinstance(change, Delta):
        return False
    if node.style == "block":
        return bool(change.after)
    return bool(node.children or node.tag or node.anchor)


def _is_emptied(node: _Node, change: Any) -> bool:
    return node.style == "block" and isinstance(change, Delta) and not change.after


def _check_replaceable(node: _Node) -> None:
    if node.anchor or node.style == "alias" or _holds_anchor(node):
        raise refusal("an anchor shares that value with another place")
    if node.tag:
        raise refusal("that value has a tag")


def _holds_anchor(node: _Node) -> bool:
    return node.style != "alias" and (node.is_aliased or any(map(_holds_anchor, node.children)))


def _check_untagged(value: Any) -> None:
    if isinstance(value, _TaggedMapping | _TaggedSequence):
        raise refusal("that value has a tag")


def _is_filled(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _fits_literal(value: Any) -> bool:
    if not isinstance(value, str) or isinstance(value, Verbatim) or "\n" not in value:
        return False
    return not (value[0].isspace() or value.removesuffix("\n")[-1].isspace() or _UNPRINTABLE.search(value))


def _string(text: str, style: str, *, in_flow: bool = False) -> str:
    if isinstance(text, Verbatim):
        return text
    if style != '"' and not ("\n" in text or "\t" in text or _UNPRINTABLE.search(text)):
        if style == "'":
            return "'" + text.replace("'", "''") + "'"
        is_typed = _plain_tag(text) != _TAG + "str" or _TYPED_ELSEWHERE.fullmatch(text)
        if not (is_typed or _NOT_PLAIN.search(text) or (in_flow and _NOT_PLAIN_IN_FLOW.search(text))):
            return text
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False))


def _indented(lines: Iterable[str], column: int) -> str:
    return "".join(f"{line and ' ' * column}{line}\n" for line in lines)
