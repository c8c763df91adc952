"""The parts of a shell command, each of which needs a capability of its own."""

from __future__ import annotations

import glob
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from ..policy.capabilities import matches
from . import links
from .bash_builtins import evaluates

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

UNPARSED = "\0"
"""Marks a command whose parts cannot be told."""

_LONGEST_PATHS = 2**16
_MOST_FILES = 50_000

_ONE_COMMAND = re.compile(r"[\w ./=:,+*?%-]*+")
# The parser and bash split these differently: control characters, other spaces, and a line continued within a word.
_DISPUTED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ufeff]|[^\S \t\n]|(?<![ \t])\\\n|(?:\A|[\s;&|(<>])\\[ \t]")
_HIDDEN_COMMAND = re.compile(r"`|\$[(\[]|[<>]\(")
_PLAIN_EXPANSION = re.compile(r"\$\{#?\w+(?:(?::?[-+]|[#%]{1,2})[\w./*-]*)?\}")
_HARMLESS_REDIRECT = re.compile(r"\d*(?:[<>]& *(?:\d+|-)|(?:&?>>?) */dev/(?:null|stdout|stderr)|< *(?!/dev/)[\w./-]+)")

_HERE_DOCUMENT = re.compile(rb"""\d*<<(-?) *(["']?)(\w+)\2(?=\s)[^\n]*""")

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_ONE_VALUE = re.compile(r"""(?:[^\s'"\\$`(]|\$(?=\w)|'[^']*+'|"(?:[^"\\`$]|\$(?=\w))*+")*+""")
_EXPANDS = re.compile(r"[$`\\{(]")
# Before version 5.2, bash lets `.*` match `..`.
_MAY_CLIMB = re.compile(r"/\.\.?[*?\[]")

_PARTS = {
    "variable_assignment",
    "declaration_command",
    "unset_command",
    "test_command",
    "arithmetic_expansion",
    "c_style_for_statement",
}
_TEXT = {"raw_string", "ansi_c_string", "comment"}


class _Unsure(Exception):
    pass


def parts(command: str, *, bash: bool = True) -> list[str] | None:
    """Each command that would run, also within another, and each redirection to a file. None if that is not certain.

    Of another shell's language than bash's, only one command of plain words is understood.
    """
    if _ONE_COMMAND.fullmatch(command):
        return [command.strip()]
    if not bash or _DISPUTED.search(command):
        return None
    try:
        root = _parser().parse(source := command.encode()).root_node
        return None if root.has_error else list(dict.fromkeys(_walk(root, source))) or None
    except (_Unsure, UnicodeError):
        return None


def covers(pattern: str, name: str, folders: tuple[str, ...] = ()) -> bool:
    """As `matches`, but a `*` within a program's name, a variable's value or a path does not reach beyond it.

    With the `folders` where the command starts, a path does not do so through a link either.
    """
    if not matches(pattern, name):
        return False
    given, part = unicodedata.normalize("NFC", pattern[:-1]), unicodedata.normalize("NFC", name)
    if pattern.endswith("*") and given and evaluates(part, given):
        return False
    if not pattern.endswith("*") or not given[-1:].strip():
        return True
    *before, begun = given.split()
    rest = part[len(given) :]
    if _ASSIGNMENT.match(begun):
        return bool(_ONE_VALUE.fullmatch(rest))
    if all(map(_ASSIGNMENT.match, before)):
        # `ps*` is not `psql`, nor `ps=1 rm x`.
        return bool(re.match(r"(?:\s|\Z)" if begun[-1].isalnum() else r"[\w./+-]*+(?<!/\.\.)(?:\s|\Z)", rest))
    if "/" in begun or before in ([">"], ["<"]):
        return _are_within(begun, rest, folders, follow=before[0] != "rm")  # which removes a link, and not its file
    return True


def _are_within(begun: str, rest: str, folders: tuple[str, ...], *, follow: bool) -> bool:
    """Whether each word, as the program will get it, is a path that begins so."""
    try:
        words = shlex.split(begun + rest) if len(rest) <= _LONGEST_PATHS and not _EXPANDS.search(rest) else []
    except ValueError:
        return False
    pattern = re.sub("[\"']", "", begun) + "*"
    if not (words and all(matches(pattern, each) and not _MAY_CLIMB.search(each) for each in words)):
        return False
    paths = list(islice((path for word in words for path in _expanded(word, folders)), _MOST_FILES + 1))
    pattern = os.path.expanduser(pattern)
    return len(paths) <= _MOST_FILES and all(
        links.stays_within(pattern, each, folders, follow=follow) for each in paths
    )


def _expanded(word: str, folders: tuple[str, ...]) -> Iterator[str]:
    """The word, and at least the files that it would match. Python reads brackets otherwise than bash does."""
    yield (path := os.path.expanduser(word))
    for folder in folders:
        yield from glob.iglob(re.sub(r"\[[^/]*", "*", path), root_dir=folder)


@cache
def _parser() -> Parser:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _walk(root: Node, source: bytes) -> Iterator[str]:
    waiting, room = [(root, "")], 8 * len(source) + 1000
    while waiting:
        node, above = waiting.pop()
        if node.type in _TEXT or (node.type == "heredoc_body" and _is_quoted(node)):
            _check_text(node)
            continue
        if (part := _part(node, above)) is not None:
            # A part holds those inside it, so deep nesting would take quadratic time.
            if (room := room - len(part)) < 0:
                raise _Unsure
            yield part
        _check_unparsed(node)
        if node.type.endswith("_redirect") and source.endswith(b"}", 0, node.start_byte):
            raise _Unsure  # {name}>file sets a variable, and the parser takes it for an argument
        if node.type == "heredoc_redirect":
            _check_here_document(node, source)
        waiting += [(child, node.type) for child in reversed(node.named_children)]


def _part(node: Node, above: str) -> str | None:
    match node.type:
        case "command":
            return " ".join(_text(child) for child in node.children if not child.type.endswith("_redirect"))
        case "file_redirect":
            # The parser takes any further words for the file's name, and bash for the command's arguments.
            if len(node.children_by_field_name("destination")) > 1:
                raise _Unsure
            if _HARMLESS_REDIRECT.fullmatch(text := _text(node)):
                return None
            return re.sub(r"\A(?:\d*|&)(>>?|<)[|&]?\s*", lambda found: f"{found[1][0]} ", text)
        case "heredoc_redirect" if node.child_by_field_name("argument"):
            raise _Unsure
        case "for_statement" | "function_definition":
            name = node.child_by_field_name("variable") or node.child_by_field_name("name")
            return f"{node.type.partition('_')[0]} {_text(name) if name else ''}"
        case "compound_statement" if node.children[0].type == "((":
            return _text(node)
        case "expansion":
            return None if _PLAIN_EXPANSION.fullmatch(_text(node)) else _text(node)
    return _text(node) if node.type in _PARTS and above not in ("command", "declaration_command") else _inner(node)


def _inner(node: Node) -> str | None:
    """Arithmetic can set variables and run commands, also as a command's argument."""
    return _text(node) if node.type == "arithmetic_expansion" else None


def _check_unparsed(node: Node) -> None:
    """The parser leaves some substitutions as text, such as backticks in a here-document."""
    source, edges = node.text or b"", [node.start_byte]
    for child in node.children:
        edges += [child.start_byte, child.end_byte]
    edges.append(node.end_byte)
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        text = re.sub(r"(?s)\\.", "", source[start - node.start_byte : end - node.start_byte].decode())
        in_quotes = node.type in ("string", "string_content", "heredoc_body", "heredoc_content")
        if _HIDDEN_COMMAND.search(re.sub(r"[<>]", "", text) if in_quotes else text):
            raise _Unsure
        if node.type in ("word", "command", "concatenation") and re.search(r"[\n;&|<>]", text):
            raise _Unsure
    # Within backticks, bash removes a level of backslashes and parses again.
    if (
        node.type == "command_substitution"
        and source.startswith((b"`", b"$`"))
        and re.search(rb"[\\#'\"`]", source[1:-1])
    ):
        raise _Unsure


def _check_here_document(node: Node, source: bytes) -> None:
    """To bash it ends at the first line that is exactly its word. The parser is not so strict."""
    opening = _HERE_DOCUMENT.match(source, node.start_byte)
    if opening is None:
        raise _Unsure
    indent = rb"\t*" if opening[1] else b""
    end = re.compile(rb"\n" + indent + opening[3] + rb"(?=\n|\Z)").search(source, opening.end())
    body = next((each for each in node.children if each.type in ("heredoc_body", "heredoc_end")), node)
    if end is None or end.end() != node.end_byte or source[opening.end() : body.start_byte].lstrip(b"\n\t "):
        raise _Unsure
    if b"\\\n" in source[node.start_byte : node.end_byte] and not opening[2]:
        raise _Unsure


def _check_text(node: Node) -> None:
    """A `#` begins a comment only at the start of a word."""
    before = node.prev_sibling
    if node.type == "comment" and before is not None and before.end_byte == node.start_byte and before.is_named:
        raise _Unsure


def _is_quoted(body: Node) -> bool:
    siblings = body.parent.children if body.parent else []
    return any(each.type == "heredoc_start" and _text(each)[:1] in "'\"\\" for each in siblings)


def _text(node: Node) -> str:
    return (node.text or b"").decode()
