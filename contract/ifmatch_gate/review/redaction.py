"""Masking secrets in what the gate keeps and shows. Decisions and approvals are bound to the real values."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from ifmatch.documents import pointers
from ifmatch.toolkit.masking import MASK, is_secret_name

from . import plurals, secrets
from .secrets import Span

Redactor = Callable[[Any], Any]
"""From a JSON value, or the text of a body that is not JSON, to a masked copy of the same shape."""

_UNMASKABLE = "[redacted: this is not valid JSON, so its fields cannot be masked]"
_INTO_FILE = re.compile(r"""(?:>|\btee(?: -a)? )[ "']*+([^\s;&|<>"']++)""")

# A name, with what joins it to its value: NAME=, name:, "name": and --name followed by a space.
_NAMED = re.compile(
    r"""(?<![\w.-])(?=(--)?)([\w.-]++(?: (?i:key))?+)(\\?["']?[ \t]*+[:=]>?[ \t]*+|(?(1)[ \t]++(?!-)|(?!)))"""
)
# As in `aws configure set NAME value`, and <NAME>value</NAME>.
_SET = re.compile(r"""\bset ++([\w./:@-]++) ++(?!-)("[^"\n;&|]*+"|'[^'\n;&|]*+'|[^\s;&|<>"'=]++)""")
_ELEMENT = re.compile(r"<([\w:.-]++)>([^<>\n;&|]++)</\1>")
_TABLE = re.compile(r"(?m)^\[\[?([\w.-]++)\]\]?[ \t]*+(?=\r?\n)")
_ENDS_LINE = re.compile(r"(?:#[^\r\n]*+)?(?=\r?\n)")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|digest|apikey|negotiate)\\? +")
_QUOTED = re.compile(r"""\\"(?:[^\\\n]|\\[^"\n])*+\\"|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'""")
_JOINED = re.compile(r"""(?:[\w@%+=./!^~*-]++|"[^"\s;&|\\]*+"|'[^'\s;&|]*+')*+""")
_WORD = re.compile(r"""["']?(?:\\.|[^\s;&|"'<>\\]|["'](?=\w))++""")
_REST_OF_LINE = re.compile(r"(?:[^\r\n;&|]|[;&|]++(?!\s))++")
_BLOCK = re.compile(r"[|>][-+\d]*+[ \t]*+\r?\n([ \t]++)[^\r\n]*+(?:(?:\r?\n)++\1[^\r\n]*+)*+")
_SUBSTITUTION = re.compile(r"\$\(|`")
_NEXT_COMMAND = re.compile(r"[;&|]|\$\(|`")
_LOOKS_BACK = 1000
_QUOTED_OR_WORD = r"""("[^"\n;&|]*+"|'[^'\n;&|]*+'|[^\s;&|<>"']++)"""
_ASSIGNED = rf"(?<![\w.-])[A-Za-z_]\w*+={_QUOTED_OR_WORD}"
_TOKENS = (
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "sk-",
    "AIza",
    "npm_",
)
# Each pattern is tried only on a text that holds one of its words, as a plain search is many times quicker.
_KNOWN = {
    ("://",): r"://[^\s/:@]*+:([^\s/@;&|]++)(?=@)",
    ("http",): r"\bhttps?://([\w.~%+-]++)(?=(?::|:x-oauth-basic)?@)",
    (";pwd=", "; pwd="): r"; ?(?i:pwd)=([^\s;&|\"']++)",
    (" pass:",): r"\s-(?:pass|passin|passout|password) ++pass:" + _QUOTED_OR_WORD,
    ("secret set",): r"\bsecret set\s[^\n;&|]{0,300}?(?<=\s)(?:-b|--body|--value)[ =]" + _QUOTED_OR_WORD,
    ("private key",): r"BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*+"
    r"((?:[\w+/=:,\\\r\n]|-(?!-)|(?<=[:\n ]) )++)",
    ("bearer ",): r"(?i:\bbearer) +([\w.~+/=-]{8,}+)",
    (" -u", "-user"): r"""\s(?:-u\s*+|--(?:proxy-)?user[ =])["']?[^\s:"'/]++:([^\s;&|"']++)""",
    ("--from-literal",): r"""--from-literal[ =]["']?[\w.-]++=""" + _QUOTED_OR_WORD,
    ("mysql", "mariadb"): r"\b(?:mysql|mariadb)\w{0,8}+\s[^\n;&|]{0,300}?(?<=\s)-p" + _QUOTED_OR_WORD,
    ("sshpass", "login "): r"\b(?:sshpass|login)\s[^\n;&|]{0,300}?(?<=\s)-p\s*+" + _QUOTED_OR_WORD,
    ("redis-cli",): r"\bredis-cli\s[^\n;&|]{0,300}?(?<=\s)-a\s++" + _QUOTED_OR_WORD,
    ("password '", "identified by"): r"(?i:\b(?:password|identified by)) +'([^'\s]++)'",
    ("sig=", "signature=", "key="): r"[?&](?i:sig|(?:x-amz-|x-goog-)?signature|key)=([\w%.~+/-]++)",
    ("hooks.slack.com",): r"hooks\.slack\.com/services/([\w/]++)",
    tuple(map(str.lower, _TOKENS)): rf"(?<![\w-])((?:{'|'.join(_TOKENS)})[\w-]{{16,}}+)",
    ("akia", "asia", "eyj"): r"(?<![\w-])(A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}+\.[\w-]++\.[\w-]++)",
}


def redactor(patterns: Iterable[str], *hooks: Redactor | None, targets: Collection[str] = ()) -> Redactor:
    """Masks the usual secrets, then what the patterns name, and then asks each hook.

    A pattern is how a field's name ends, at any depth, or a JSON Pointer in which `*` stands for any one part. If one
    of the `targets` is a file of secrets, such as `.env`, all other text is masked but for the names of its settings.
    """
    patterns = list(patterns)
    endings = tuple(each.lower() for each in patterns if not each.startswith("/"))
    masks = _Masks(endings, targets if any(names_a_secret_file(each) for each in targets) else None)
    paths = [pointers.split(each) for each in patterns if each.startswith("/")]

    def redact(value: Any) -> Any:
        unmaskable = isinstance(value, str) and (secrets.looks_like_json if paths else secrets.looks_like_secret)(value)
        value = _UNMASKABLE if unmaskable else masks.apply(value, paths)
        for hook in filter(None, hooks):
            value = hook(value)
        return value

    return redact


def masked_text(text: str, patterns: Iterable[str] = (), *, fills_a_file: bool = False) -> str:
    """A target or a command, with the secrets in it masked. `fills_a_file` is for a part of a command that does."""
    endings = tuple(each.lower() for each in patterns if not each.startswith("/"))
    return _Masks(endings, None).text(text, fills_a_file=fills_a_file)


def fills_a_secret_file(command: str) -> bool:
    return any(names_a_secret_file(found[1]) for found in _INTO_FILE.finditer(command))


def names_a_secret_file(text: str) -> bool:
    is_name = len(text) <= 4096 and not re.search(r"[\n=;&|<>]", text) and (text.startswith("/") or " " not in text)
    return is_name and secrets.is_secret_file(text)


class _Masks:
    def __init__(self, endings: tuple[str, ...], only_shown: Collection[str] | None) -> None:
        self._endings = (*endings, "last-applied-configuration")
        self._only_shown = only_shown

    def apply(self, value: Any, paths: Sequence[Sequence[str]], *, listed: bool = False) -> Any:
        if isinstance(value, str):
            if self._only_shown is None or value in self._only_shown:
                return self.text(value)
            return secrets.masked(value, secrets.setting_spans(value))
        if isinstance(value, list):
            # The words of a command: a secret follows its option.
            options = (index for index, item in enumerate(value) if isinstance(item, str) and item.startswith("--"))
            after = {index + 1 for index in options if "=" not in value[index] and self._is_secret(value[index])}
            if len(value) == 2 and isinstance(value[0], str) and _is_header(value[0]) and self._is_secret(value[0]):
                after.add(1)  # a header, as [name, value]
            return [
                MASK if index in after else self._member(str(index), item, paths, listed)
                for index, item in enumerate(value)
            ]
        if not isinstance(value, dict):
            return value
        own = set(secrets.own_secret_paths(value, listed=listed))
        paths = [*paths, *{(path[0], "*") if len(path) == 2 else path for path in own}]
        if any(isinstance(label := value.get(key), str) and self._is_secret(label) for key in ("name", "key")):
            paths = [*paths, ["value"]]  # an environment variable or a header, as {name, value}
        is_list = value.get("kind") == "SecretList"
        return {name: self._member(name, item, paths, is_list and name == "items") for name, item in value.items()}

    def text(self, text: str, *, fills_a_file: bool = False) -> str:
        """A mask ends with its value, so it hides no command from an approver."""
        lower = text.lower()
        patterns = [pattern for words, pattern in _KNOWN.items() if any(word in lower for word in words)]
        patterns += [_ASSIGNED] if fills_a_file or fills_a_secret_file(text) else []
        known = (found.span(1) for pattern in patterns for found in re.finditer(pattern, text))
        pairs = (*_SET.finditer(text), *_ELEMENT.finditer(text)) if "set " in text or "</" in text else ()
        labelled = (found.span(2) for found in pairs if self._is_secret(found[1]))
        spans = [*(_until(_SUBSTITUTION, text, span) for span in (*known, *labelled)), *self._named(text)]
        spans += self._under_plurals(text)
        trimmed = ((start, start + len(text[start:end].rstrip())) for start, end in spans)
        return secrets.masked(text, [*(span for span in trimmed if span[0] < span[1]), *secrets.secret_spans(text)])

    def _member(self, name: str, item: Any, paths: Sequence[Sequence[str]], listed: bool) -> Any:
        below = [path[1:] for path in paths if path[0] in (name, "*")]
        if not all(below) or (not isinstance(item, bool | None) and self._is_secret(name)):
            return MASK
        item = self.apply(item, below, listed=listed)
        return plurals.masked(name, item) if self._is_plural(name) else item

    def _is_plural(self, name: str) -> bool:
        return name.endswith(("s", "S")) and self._is_secret(name[:-1])

    def _is_secret(self, name: str) -> bool:
        return is_secret_name(name) or name[-255:].lower().endswith(self._endings)

    def _named(self, text: str) -> Iterator[Span]:
        done = 0
        for found in _NAMED.finditer(text):
            if found.start() >= done and self._is_secret(found[2]) and (span := _value(text, found)):
                done = span[1]
                yield span

    def _under_plurals(self, text: str) -> Iterator[Span]:
        for table in _TABLE.finditer(text):
            if self._is_plural(table[1]):
                yield from _in_lines(table[1], text, table.end(), None)[0]
        done = 0
        for found in _NAMED.finditer(text):
            if found.start() < done or not self._is_plural(name := found[2]):
                continue
            before, at = _line_before(text, found.start()), found.end()
            if text.startswith(("[", "{"), at):
                spans, done = plurals.in_brackets(name, text, at)
                yield from (_in_quotes(text, span, text[span[0]], before + found[3]) for span in spans)
            elif (comment := _ENDS_LINE.match(text, at)) and not before.strip(" \t-\"'"):
                spans, done = _in_lines(name, text, found.end() + len(comment[0]), len(before.rstrip("\"'")))
                yield from spans
            elif span := _value(text, found):
                done = span[1]
                if not plurals.is_harmless(name, None, text[span[0] : done].partition(" #")[0].rstrip(",}")):
                    yield span


def _in_lines(plural: str, text: str, at: int, indent: int | None) -> tuple[list[Span], int]:
    """The secrets in the lines below a plural name, and where the last of those ends."""
    spans, done = list[Span](), at
    for label, start in plurals.members(text, at, indent):
        if start < done:
            continue
        if text.startswith(("[", "{"), start):
            inside, done = plurals.in_brackets(plural, text, start, label)
            spans += (_until(_SUBSTITUTION, text, span) for span in inside)
        elif found := _BLOCK.match(text, start) or _QUOTED.match(text, start) or _REST_OF_LINE.match(text, start):
            done = found.end()
            if not plurals.is_harmless(plural, label, found[0].partition(" #")[0]):
                spans.append(_until(_SUBSTITUTION, text, found.span()))
    return spans, done


def _line_before(text: str, at: int) -> str:
    return text[max(0, at - _LOOKS_BACK) : at].rpartition("\n")[2]


def _is_header(name: str) -> bool:
    """Not a plain word such as `secret`, which may be one of two targets."""
    return bool(re.fullmatch(r"(?i)(?:proxy-)?authorization|cookie|x-[\w-]+|api-key", name))


def _value(text: str, named: re.Match[str]) -> Span | None:
    start, joint = named.end(), named[3]
    before = _line_before(text, named.start())
    if (quote := before[-1:]) in ("'", '"') and quote not in joint:
        # As in -H "Authorization: Bearer abc": the name is inside the quotes, and the value ends where they do.
        inside = re.compile(rf"(?:\\.|[^{quote}\n\\])*+").match(text, start)
        return inside and _in_quotes(text, inside.span(), quote, before[:-1])
    if found := _BLOCK.match(text, start):
        return found.span()
    if found := _QUOTED.match(text, start):
        # To a shell, "a"b is one word.
        joined = _JOINED.match(text, found.end()) if joint == "=" else None
        return _in_quotes(text, (start, (joined or found).end()), found[0].lstrip("\\")[0], before + joint)
    is_setting = (":" in joint or joint != joint.strip() != "") and not before.strip(" \t-#>")
    scheme = _SCHEME.match(text, start)
    found = _REST_OF_LINE.match(text, start) if is_setting else _WORD.match(text, scheme.end() if scheme else start)
    return found and _until(_SUBSTITUTION, text, (start, found.end()))


def _in_quotes(text: str, span: Span, quote: str, before: str) -> Span:
    """If the quote may be one that closes, what follows it is no value, and may be the next command."""
    if before.count(quote) % 2 or len(before) >= _LOOKS_BACK - 1:
        return _until(_NEXT_COMMAND, text, span)
    return span if quote == "'" else _until(_SUBSTITUTION, text, span)


def _until(pattern: re.Pattern[str], text: str, span: Span) -> Span:
    found = pattern.search(text, *span)
    return span if found is None else (span[0], found.start())
