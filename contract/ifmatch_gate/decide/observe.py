"""Reading a call's targets with the server's own tools, before the call and after it.

A read and a call are two requests, so this is not atomic: a change that falls between them is not seen.
"""

from __future__ import annotations

import codecs
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ifmatch.documents import codec, pointers
from ifmatch.documents.pointers import MISSING

from ..errors import ToolFailed
from ..policy.model import Method
from ..policy.observers import Observer, Watch
from ..state.storage import MAX_COPY, key
from .call import Unclear, argument, parsed, says, texts_in

_NAME = re.compile(r"\{([\w/~.-]+)\}")


@dataclass(frozen=True, slots=True)
class Tools:
    """The way to a server's tools, for the gate's own calls. Those are not gated."""

    call: Callable[[str, dict[str, Any]], Any]
    """From a tool's name and arguments to its result as JSON. It raises `ToolFailed` if the tool answers an error."""
    address: tuple[str, ...] = ()
    """The words with which `ifmatch-mcp` reaches the server, for the command that undoes a call."""


@dataclass(frozen=True, slots=True)
class Seen:
    """One target, as it was read."""

    target: str
    values: dict[str, Any]
    """Those of the call's arguments that the observer's tools take."""
    state: Any = None
    """None if there is no such target."""

    @property
    def body(self) -> bytes | None:
        if isinstance(self.state, str):
            return self.state.encode(errors="surrogatepass")
        return None if self.state is None else codec.dumps(self.state)


Observation = tuple[Seen, ...]


def version(observation: Observation) -> str:
    return key(codec.dumps([each.state for each in observation], sort_keys=True).decode())


def to_bytes(observation: Observation) -> bytes:
    return codec.dumps([[each.target, each.values, each.state] for each in observation])


def from_bytes(data: bytes) -> Observation:
    return tuple(Seen(*each) for each in codec.loads(data))


def result_of(reply: Any) -> Any:
    """An MCP tool's result as one JSON value: its structured content, or else its text."""
    if isinstance(reply, dict) and reply.get("structuredContent") is not None:
        return reply["structuredContent"]
    blocks = reply.get("content", reply) if isinstance(reply, dict) else reply
    if isinstance(blocks, list) and all(isinstance(each, dict) and each.get("type") == "text" for each in blocks):
        return "\n".join(str(each.get("text", "")) for each in blocks)
    return reply


class Reader:
    """One method's observer, on one server. A tool that fails raises `Unclear`, with none of its words."""

    def __init__(self, observer: Observer, tools: Tools | None) -> None:
        self.observer = observer
        self.address = () if observer.local_file or tools is None else tools.address
        self.can_remove = observer.local_file or observer.remove is not None
        self._tools = tools

    @classmethod
    def of(cls, observer: Observer | None, tools: Tools | None) -> Reader | None:
        return cls(observer, tools) if observer and (tools or observer.local_file) else None

    def read_all(self, targets: Iterable[str], arguments: Mapping[str, Any]) -> Observation:
        observer = self.observer
        uses = [observer.arguments, *(each.arguments for each in (observer.restore, observer.remove) if each)]
        names = {name for text in texts_in(uses) for name in _NAME.findall(text)}
        values = {name: _given(name, arguments) for name in sorted(names) if not _is_the_gates(name)}
        return self.read_again(tuple(Seen(target, values) for target in targets))

    def place(self, seen: Seen) -> str:
        """Tells one object from another of the same name, such as a user and an order."""
        return codec.dumps([self.observer.tool, seen.target, _filled(self.observer.arguments, seen)]).decode()

    def read_again(self, observation: Observation) -> Observation:
        return tuple(replace(each, state=self._read(each)) for each in observation)

    def put_back(self, seen: Seen) -> None:
        """Write the state, or remove the target if it had none."""
        use = self.observer.remove if seen.state is None else self.observer.restore
        if self.observer.local_file:
            _write_file(seen)
        elif use is None:
            raise Unclear(f"the observer names no `{'remove' if seen.state is None else 'restore'}` tool")
        else:
            assert self._tools is not None
            try:
                self._tools.call(use.tool, _filled(use.arguments, seen))
            except ToolFailed:
                raise Unclear(f"{use.tool} answered an error") from None

    def expected(self, before: Observation, arguments: Mapping[str, Any]) -> Observation | None:
        """What the policy expects the call to leave, if it says."""
        expect = self.observer.expect
        if expect is None:
            return None
        if expect == "moved":
            if len(before) != 2:
                raise Unclear("`expect: moved` needs two different targets, the source and then the destination")
            return replace(before[0], state=None), replace(before[1], state=before[0].state)
        return tuple(replace(each, state=_left(expect, each, arguments)) for each in before)

    def fulfils(self, after: Observation, expected: Observation) -> bool:
        """An `expect` that is a mapping names some of the fields. The server may set others, such as a time."""
        paths = [[name] for name in self.observer.expect] if isinstance(self.observer.expect, dict) else [[]]
        pairs = zip(after, expected, strict=True)
        return all(codec.same(pointers.get(a.state, p), pointers.get(b.state, p)) for a, b in pairs for p in paths)

    def _read(self, seen: Seen) -> Any:
        observer = self.observer
        if observer.local_file:
            return _read_file(seen.target)
        assert self._tools is not None and observer.tool is not None
        arguments = _filled(observer.arguments, seen)
        try:
            state = _state(self._tools.call(observer.tool, arguments), observer.tool, observer.state)
            return parsed(state) if observer.names_fields else state
        except ToolFailed as error:
            if says(str(error), observer.absent, arguments):
                return None
            raise Unclear(f"{observer.tool} answered an error that the observer's `absent` does not name") from None


class Changes(NamedTuple):
    gone: Counter[str]
    new: Counter[str]
    objects: int | None
    """How many came, went or changed. None if the listing changed, and is one line, in which they cannot be told."""


class Watched:
    """What a watch lists before a call: the items of an array, the members of an object, or the lines of a text."""

    def __init__(self, watch: Watch, tools: Tools, targets: tuple[str, ...], arguments: Mapping[str, Any]) -> None:
        self._watch, self._tools, self._targets = watch, tools, targets
        self._arguments = _filled(watch.arguments, Seen(targets[0], dict(_named(watch.arguments, arguments))))
        self._before = self._list()

    def changes(self) -> Changes:
        before, after = self._before, self._list()
        while self._watch.state is None and (name := self._wrapped(before, after)) is not None:
            before, after = before[name], after[name]
        old, now = _objects(before), _objects(after)
        gone, new = old - now, now - old
        count = max(gone.total(), new.total())
        if isinstance(before, dict) and isinstance(after, dict):
            names = {name for each in (*gone, *new) for name in codec.loads(each)}
            # A move changes two names and one object, and has two targets.
            count = len(names) if len(names) > len(self._targets) else count
        elif count and old.total() == now.total() == 1 and not isinstance(before, list):
            return Changes(gone, new, None)
        return Changes(gone, new, count)

    def _list(self) -> Any:
        try:
            result = self._tools.call(self._watch.tool, self._arguments)
        except ToolFailed:
            raise Unclear(f"{self._watch.tool} answered an error") from None
        # A copy, as a tool in this process may return the very object that the call will change.
        return codec.loads(codec.dumps(parsed(_state(result, self._watch.tool, self._watch.state))))

    def _wrapped(self, before: Any, after: Any) -> str | None:
        """The member that holds the objects, as in {"items": [...], "total": 3}."""
        if not (isinstance(before, dict) and isinstance(after, dict)) or before.keys() != after.keys():
            return None
        holders = [name for name, value in before.items() if isinstance(value, dict | list)]
        changed = [name for name in holders if not codec.same(before[name], after[name])]
        if len(changed) != 1 or changed[0] in self._targets:
            return None
        # An object among others is one of the objects.
        is_alone = sum(isinstance(before[name], dict) for name in holders) == 1
        return changed[0] if is_alone or isinstance(before[changed[0]], list) else None


def _objects(listing: Any) -> Counter[str]:
    if isinstance(listing, dict):
        listing = [{name: value} for name, value in listing.items()]
    items = listing if isinstance(listing, list) else str(listing).splitlines()
    return Counter(each if isinstance(each, str) else codec.dumps(each, sort_keys=True).decode() for each in items)


@dataclass(slots=True)
class Looks:
    """What was seen before a call, and the means to look again."""

    reader: Reader | None = None
    before: Observation = ()
    expected: Observation | None = None
    watched: Watched | None = None

    @classmethod
    def take(cls, method: Method, tools: Tools | None, targets: tuple[str, ...], arguments: Mapping[str, Any]) -> Looks:
        looks = cls(Reader.of(method.observer, tools))
        if looks.reader is not None:
            looks.before = looks.reader.read_all(targets, arguments)
            looks.expected = looks.reader.expected(looks.before, arguments)
        if method.watch is not None and tools is not None:
            looks.watched = Watched(method.watch, tools, targets, arguments)
        return looks


@dataclass(frozen=True, slots=True)
class Replaced:
    """A tool's word on what a local file held at the moment of its write."""

    text: str | None = None
    """Empty if there was no file, and None if it does not say. Line ends may have become LF, and a BOM be missing."""
    existed: bool = False
    is_kept: bool = False
    """The tool changed a part of that text, and left the rest."""

    def differs_from(self, seen: Seen) -> bool | None:
        if self.text is None:
            return True if self.existed and seen.state is None else None
        return _plain(self.text) != _plain(_text_of(seen)[0])

    def in_place_of(self, seen: Seen) -> Seen | None:
        """The text in the form that the file had. None if there is none, or it is not exact."""
        if not self.text or "\ufffd" in self.text:
            return None
        (old, encoding), text = _text_of(seen), self.text
        if old.count("\r\n") * 2 > old.count("\n") and "\r\n" not in text:
            text = text.replace("\n", "\r\n")
        if old.startswith("\ufeff") and not text.startswith("\ufeff"):
            text = "\ufeff" + text
        return replace(seen, state=text.encode(encoding, "surrogatepass").decode(errors="surrogateescape"))


def _text_of(seen: Seen) -> tuple[str, str]:
    """A file as an editor reads it, and its encoding."""
    data = str(seen.state or "").encode(errors="surrogateescape")
    encoding = "utf-16-le" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8"
    return data.decode(encoding, "replace"), encoding


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def is_lossy(observation: Observation) -> bool:
    """A tool that reads bytes as text puts U+FFFD where they are none, and writing that back would damage them."""
    return any("\ufffd" in text for each in observation for text in texts_in(each.state))


def _state(result: Any, tool: str, pointer: str | None) -> Any:
    if pointer is not None:
        result, path = parsed(result), pointers.split(pointer)
        if any(pointers.get(result, path[:end]) == [] for end in range(len(path))):
            return None  # a search that found nothing
        if (state := pointers.get(result, path)) is MISSING:
            raise Unclear(f"the result of {tool} has nothing at {pointer}")
        return state
    # Structured content is an object, so SDKs wrap any other value in one.
    wrapped = isinstance(result, dict) and list(result) in (["result"], ["content"])
    return next(iter(result.values())) if wrapped else result


def _left(expect: Any, seen: Seen, arguments: Mapping[str, Any]) -> Any:
    if expect == "absent":
        return None
    state = _filled(expect, replace(seen, values=dict(_named(expect, arguments))))
    return seen.state | state if isinstance(expect, dict) and isinstance(seen.state, dict) else state


def _named(template: Any, arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    names = (name for text in texts_in(template) for name in _NAME.findall(text))
    return ((name, _given(name, arguments)) for name in names if not _is_the_gates(name))


def _given(name: str, arguments: Mapping[str, Any]) -> Any:
    if (value := argument(arguments, name)) is MISSING:
        raise Unclear(f"the policy needs its argument {name!r}, which is missing")
    return value


def _is_the_gates(name: str) -> bool:
    return name in ("target", "state") or name.startswith("/state/")


def _filled(template: Any, seen: Seen) -> Any:
    """Text that is one name in braces becomes that value, with its JSON type."""

    def value(name: str) -> Any:
        return _given(name, {"target": seen.target, "state": seen.state}) if _is_the_gates(name) else seen.values[name]

    if isinstance(template, dict):
        return {name: _filled(item, seen) for name, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, seen) for item in template]
    if not isinstance(template, str):
        return template
    try:
        whole = _NAME.fullmatch(template)
        return value(whole[1]) if whole else _NAME.sub(lambda found: str(value(found[1])), template)
    except KeyError as error:
        raise Unclear(f"the argument {error} was not saved with the state") from None


def _read_file(path: str) -> str | None:
    if not os.path.isabs(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise Unclear("a `local_file` target is the absolute path of a regular file")
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_COPY + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Unclear(f"the file cannot be read ({error.strerror})") from None
    if len(data) > MAX_COPY:
        raise Unclear(f"the file is over {MAX_COPY} bytes, the most that the gate saves")
    return data.decode(errors="surrogateescape")


def _write_file(seen: Seen) -> None:
    try:
        if seen.state is None:
            os.remove(seen.target)
            return
        data = str(seen.state).encode(errors="surrogateescape")
        # In place, which keeps its mode, owner and links. The mode of a file that is gone is not known.
        with open(seen.target, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        raise Unclear(f"the file cannot be written ({error.strerror})") from None
