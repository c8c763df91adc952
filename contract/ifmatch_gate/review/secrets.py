"""Where the secrets are: the one definition, for the gate and the MCP tools. Nothing here changes its input."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from ifmatch.limits import MAX_DEPTH
from ifmatch.toolkit.masking import MASK

Path = tuple[str, ...]
Span = tuple[int, int]

LAST_APPLIED: Path = ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
"""`kubectl apply` keeps a copy of the whole manifest here."""

_DATA = ("data", "stringData")
_LIKE_JSON = re.compile(r'[\ufeff\s\[]*+\{\s*+"')
_SECRET_KIND = re.compile(
    r"""kind\\*+["']?\s*+[:=]\s*+(?:[&!]\S++\s++)?(?:\\*+["'])*+Secret(?:List)?(?![\w.-])|resource "kubernetes_secret"""
)
_ESCAPE = re.compile(r"\\++(?:(?:x|u00|U000000)([46][1-9A-Fa-f]|[57][0-9Aa])|\r?\n[ \t]*+)")
_ESCAPED_WORD = re.compile(rf'"[A-Za-z]*+(?:{_ESCAPE.pattern}[A-Za-z]*+)+\\*+"')
_DATA_LINE = re.compile(r"""([ \t-]*+)["']?(?:data|stringData|\S*last-applied-configuration)["']? *+:[ \t]*+(.*)""")
_DATA_IN_BRACES = re.compile(r"""\b(?:data|stringData)\\*+["']?\s*+[:=]\s*+\{((?:"(?:[^"\\]|\\.)*+"|[^}])*+)""")
_DATA_TABLE = re.compile(r"(?m)^\[(?:[\w.-]*\.)?(?:data|stringData)\][^\n]*+\n((?:(?!\[)[^\n]*+\n?)*+)")
_MEMBER_LINE = re.compile(r"""([ \t]*+)(["']?[\w.-]++["']?:[ \t]++)?(.*)""")

_SETTINGS_FILE = re.compile(
    r"(?i)(?:\.env(?!.*[._-](?:example|sample|template|dist\Z)|.*\.(?:[cm]?[jt]sx?|py|md)\Z)(?:[._-][\w.-]++)?"
    r"|(?:^| )(?:\.envrc|\.npmrc|\.pypirc|credentials))\Z"
)
_KEY_FILE = re.compile(
    r"(?i)(?:.\.(?:pem|key)|(?:^| )(?:[._]netrc|\.pgpass|\.htpasswd|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519)))\Z"
)
_SETTING = re.compile(
    r"""(?sx) (?<![^\r\n]) \ufeff?+ (?:
        # Base64 may end in `=` too, so a name with no value has to look like nothing but a name.
        (?:export\ )?+ [A-Z][A-Z0-9]*+_[A-Z0-9_]*+ = [ \t]*+ (?![^\r\n])
        # An indented line may go on with the value above it.
      | (?: (?:[ \t]*+export\ )?+ [A-Za-z_][\w.]{0,63}+ [ \t]*+ = [ \t]*+ (?=[^=\s]) | [ \t]*+ )
        (?P<hidden> (?=[^\r\n])
            (?: (?:[^\r\n"'`\#=:]*+ [=:] [ \t]*+)?
                (?P<quote>"{3}|'{3}|["'`]) (?:\\.|(?!(?P=quote)).)*+ )?+
            (?: -----BEGIN\ (?:(?!-----END\ ).)*+ | \\\r?\n | [^\r\n] )*+
        )
    )"""
)


def is_secret_file(path: str) -> bool:
    """Whether a file's name says that it holds secrets, as `.env` and `id_rsa` do."""
    name = _file_name(path)
    return bool(_SETTINGS_FILE.search(name) or _KEY_FILE.search(name))


def file_spans(path: str, text: str) -> list[Span]:
    """Where a file of secrets holds them. A key has no settings, even if there is a `=` in it."""
    if not _KEY_FILE.search(_file_name(path)):
        return setting_spans(text)
    return [(0, end)] if (end := len(text.rstrip())) else []


def setting_spans(text: str) -> list[Span]:
    """All but the names of a text's settings. A comment may hold an old value, and a value may take several lines."""
    return [found.span("hidden") for found in _SETTING.finditer(text) if found["hidden"]]


def value_paths(document: Any) -> Iterator[Path]:
    """All but the names of a JSON value's fields."""
    waiting: list[tuple[Path, Any]] = [((), document)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [((*path, name), item) for name, item in value.items()]
        else:
            yield path


def secret_paths(document: Any) -> Iterator[Path]:
    """The values of each Kubernetes Secret in a JSON value: at any depth, and also as a manifest within a string."""
    waiting: list[tuple[Path, Any, bool]] = [((), document, False)]
    while waiting:
        path, value, listed = waiting.pop()
        if isinstance(value, str) and secret_spans(value):
            yield path
        elif isinstance(value, list):
            waiting += [((*path, str(index)), item, listed) for index, item in enumerate(value)]
        elif isinstance(value, dict):
            yield from ((*path, *below) for below in own_secret_paths(value, listed=listed))
            # The API leaves `kind` out of the items of a list.
            is_list = value.get("kind") == "SecretList"
            waiting += [((*path, name), item, is_list and name == "items") for name, item in value.items()]


def own_secret_paths(value: dict[str, Any], *, listed: bool = False) -> Iterator[Path]:
    """The values of this one object, if it is a Secret."""
    if not (listed or value.get("kind") == "Secret"):
        return
    for name in _DATA:
        if isinstance(data := value.get(name), dict):
            yield from ((name, key) for key in data)
        elif data is not None:
            yield (name,)
    metadata = value.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if isinstance(annotations, dict) and LAST_APPLIED[-1] in annotations:
        yield LAST_APPLIED


def secret_spans(text: str) -> list[Span]:
    """Where a text holds the values of Kubernetes Secrets, in order and with no overlap.

    It may be YAML of any number of documents. A template, Terraform, TOML or a script is judged by its layout.
    """
    if not has_secret_kind(text):
        return []
    try:
        skipped = text.startswith("\ufeff")
        found = [(start + skipped, end + skipped) for start, end in _in_yaml(text[skipped:])]
    except (yaml.YAMLError, ValueError):
        found = []
    trimmed = ((start, start + len(text[start:end].rstrip())) for start, end in found or _by_layout(text))
    return merged([(start, end) for start, end in trimmed if start < end])


def looks_like_secret(text: str) -> bool:
    """Whether text that does not parse was meant as the JSON of a Kubernetes Secret."""
    return looks_like_json(text) and has_secret_kind(text)


def has_secret_kind(text: str) -> bool:
    """Whether a text in any format, which need not parse, says that something is a Kubernetes Secret."""
    return bool(_SECRET_KIND.search(_unescaped(text)))


def looks_like_json(text: str) -> bool:
    return bool(_LIKE_JSON.match(text))


def merged(spans: list[Span]) -> list[Span]:
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def masked(text: str, spans: list[Span], mask: str = MASK) -> str:
    """The text with a mask in place of each span."""
    edges = [0, *(edge for span in merged(spans) for edge in span), len(text)]
    return mask.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


@dataclass(slots=True, eq=False)
class _Node:
    start: int
    end: int = 0
    text: str | None = None
    is_mapping: bool = False
    children: list[_Node] = field(default_factory=list)

    def under(self, *names: str) -> list[_Node]:
        """The values of these keys, each time that one is given."""
        pairs = zip(self.children[::2], self.children[1::2], strict=False) if self.is_mapping else ()
        return [value for key, value in pairs if key.text in names]

    def is_kind(self, kind: str) -> bool:
        return any(each.text == kind for each in self.under("kind"))


def _in_yaml(text: str) -> Iterator[Span]:
    nodes = _nodes(text)
    secrets = [node for node in nodes if node.is_kind("Secret")]
    for node in nodes:
        if node.is_kind("SecretList"):
            secrets += [item for items in node.under("items") for item in items.children]
        elif node is not nodes[0] and node.text and has_secret_kind(node.text) and any(_by_layout(node.text)):
            yield node.start, node.end
    hidden: list[_Node] = []
    seen: set[_Node] = set()
    while secrets:
        if (secret := secrets.pop()) not in seen:
            seen.add(secret)
            secrets += secret.under("<<") if secret.is_mapping else secret.children
            hidden += secret.under(*_DATA)
            annotations = (each for metadata in secret.under("metadata") for each in metadata.under("annotations"))
            hidden += [copy for each in annotations for copy in each.under(LAST_APPLIED[-1])]
    seen.clear()
    while hidden:
        if (node := hidden.pop()) not in seen:
            seen.add(node)
            hidden += node.children[1::2] if node.is_mapping else node.children
            if node.text:
                yield node.start, node.end


def _nodes(text: str) -> list[_Node]:
    """An alias is the node that it names, so a value is masked where it is spelled out."""
    nodes: list[_Node] = []
    parents, anchors = [_Node(0)], dict[str, _Node]()
    for event in yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        if isinstance(event, yaml.CollectionEndEvent):
            parents.pop()
        elif isinstance(event, yaml.AliasEvent):
            parents[-1].children.append(anchors.get(event.anchor or "", _Node(0)))
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            marks: Any = event.start_mark, event.end_mark
            node = _Node(marks[0].index, marks[1].index, getattr(event, "value", None))
            node.is_mapping = isinstance(event, yaml.MappingStartEvent)
            nodes.append(node)
            parents[-1].children.append(node)
            anchors[event.anchor or ""] = node
            if isinstance(event, yaml.CollectionStartEvent):
                parents.append(node)
            if len(parents) > MAX_DEPTH:
                raise ValueError("nested too deeply")
    return nodes


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path[-255:])[-1]


def _unescaped(text: str) -> str:
    """With the escaped letters of each quoted word spelled out, and spaces after it so that nothing else moves."""

    def plain(word: re.Match[str]) -> str:
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", word[0]).ljust(len(word[0]))

    return _ESCAPED_WORD.sub(plain, text) if "\\" in text else text


def _by_layout(text: str) -> Iterator[Span]:
    """All that stands beside or under a `data` or `stringData` key, but for the names of its members."""
    text = _unescaped(text)
    yield from (found.span(1) for pattern in (_DATA_IN_BRACES, _DATA_TABLE) for found in pattern.finditer(text))
    block = member = None
    for line in re.finditer(r"[^\r\n]+", text):
        parts = _MEMBER_LINE.match(line[0])
        assert parts is not None
        if not parts[3] and not parts[2]:
            continue
        indent = len(parts[1])
        if block is not None and indent > block:
            member = indent if member is None else min(member, indent)
            yield line.start() + (parts.start(3) if indent == member else indent), line.end()
        elif opening := _DATA_LINE.match(line[0]):
            block, member = len(opening[1]), None
            yield line.start() + opening.start(2), line.end()
        elif not parts[3].startswith(("{{", "{%", "#")):
            block = None
