"""A plan is one call's intent. It gives the change to make to a stored state, or refuses that state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ifmatch import BadDocument, Change, Delete, Put, Snapshot
from ifmatch.documents import codec, pointers
from ifmatch.documents.draft import Draft
from ifmatch.documents.formats import Document
from ifmatch.documents.pointers import MISSING, Path
from ifmatch.documents.text import Cut
from ifmatch.toolkit.masking import excerpt

from ..access.content import Content
from ..access.view import AS_TEXT
from ..access.writable import Rules, check_no_mask
from ..results import READ_AGAIN, EarlyResult, Result, refusal, result
from . import differences
from .history import USE_LATEST, History, OwnWrite


class _JSONPut(Put):
    """Bytes that are known to be JSON, which a store that stamps will stamp."""

    default_type = "application/json"


def put_of(body: bytes, *, is_json: bool) -> Put:
    return _JSONPut(body) if is_json else Put(body)


class Plan(ABC):
    """A change to something that was read."""

    def __init__(self, rules: Rules, seen: Snapshot, history: History) -> None:
        self.rules = rules
        self.view = rules.view
        self.seen = seen
        self.read = self.view.content(seen)
        self.history = history
        self.done = ""
        """What the latest change that it gave does, in words."""
        self.result = self.read
        """What that change writes, so that nothing parses it a second time."""
        self._latest = self.read

    @abstractmethod
    def change_for(self, current: Snapshot) -> Change:
        """`current` is `seen` or a later state of it. Raises `EarlyResult` if the plan does not hold there."""

    def own_write(self, before: str | None, after: str | None) -> OwnWrite:
        return OwnWrite(before, after)

    def content(self, current: Snapshot) -> Content:
        self._latest = self._latest.with_body(current.body)
        return self._latest

    def conflict(self, current: Snapshot, *, overlaps: bool, first: Sequence[Path] = ()) -> Result:
        """`first` are the paths that stop the plan."""
        now = self.content(current)
        changed, paths = differences.summary(self.view, self.read, now, first)
        values = differences.values_at(self.view, now, paths)
        is_own = bool(first) and all(self.history.set_field(path, now.value) for path in first)
        next_step = READ_AGAIN
        if not changed:
            message = "It was written since your read, though its content is the same."
        elif self.history.led(self.seen, current):
            message, next_step = _own_edit(values), USE_LATEST
        elif is_own and self.read.has_fields and now.has_fields:
            message, next_step = self._partly_own(now, first)
        else:
            message = f"Changed since your read: {values}." if values else "It changed since your read."
        return result("conflict", "no", changed=changed, overlaps=overlaps, message=message, next=next_step)

    def kept(self, current: Snapshot) -> Result:
        """What to say of the changes since the read, once the plan has been applied on top of them."""
        if not (changed := differences.summary(self.view, self.read, self.content(current))[0]):
            return {}
        whose = "Your own earlier edits" if self.history.led(self.seen, current) else "Other changes"
        return {"changed": changed, "overlaps": False, "message": f"{self.done} {whose} since your read were kept."}

    def _partly_own(self, now: Content, first: Sequence[Path]) -> tuple[str, str]:
        """The message and the next step, where the caller's own edit stops the plan and others have written too."""
        stops = pointers.overlapping(first)
        paths = sorted(differences.changed_paths(self.view, self.read, now), key=stops, reverse=True)
        own = [path for path in paths if self.history.set_field(path, now.value)]
        others = [path for path in paths if not self.history.set_field(path, now.value)]
        message = _own_edit(differences.values_at(self.view, now, own))
        if others:
            message += f" Also changed: {differences.values_at(self.view, now, others)}."
        return message, READ_AGAIN if any(map(stops, others)) else USE_LATEST

    def _check_dependencies(self, current: Snapshot) -> None:
        if moved := self.rules.moved_dependencies(self.read, self.content(current)):
            raise EarlyResult(self.conflict(current, overlaps=False, first=moved))

    def _edited(self, stored: Content, draft: Draft) -> bytes:
        assert isinstance(stored.parsed, Document)
        try:
            return stored.parsed.edited(draft)
        except BadDocument as error:
            message = f"In {stored.format.upper()}, {excerpt(error.detail)}."
            if error.reason == "unsupported":
                raise refusal("not_exact", message, AS_TEXT) from None
            raise refusal("invalid_arguments", message) from None

    def _check_text(self, before: Content, after: Content) -> None:
        """Hold a result that was written as text to the rules that a change by path is held to."""
        must_parse = self.rules.needs_fields or before.is_json_document
        hides = self.view.hides(before)
        if not (must_parse or hides or before.format != "json"):
            return
        if not after.values:
            if must_parse or ((hides or isinstance(after.parsed, codec.RepeatedKey)) and before.values):
                raise self.view.unparsed("The result", after)
        elif self.rules.needs_fields or (hides and before.values):
            if len(before.values) != len(after.values):
                self.rules.check_paths([()], before)
            else:
                self.rules.check_changes(before, after)
            self.rules.check_schema(after)


class _Whole(Plan):
    """A decision about all of a document, which any later write voids, unless the server alone made it."""

    def _check_unchanged(self, current: Snapshot) -> None:
        if current.version == self.seen.version:
            return
        now, moved = self.content(current), list[Path]()
        if self.view.server_owned and self.read.has_fields and now.has_fields:
            moved = self.rules.moved_dependencies(self.read, now)
            if not (moved or differences.changed_paths(self.view, self.read, now)):
                return
        raise EarlyResult(self.conflict(current, overlaps=True, first=moved))


class Removal(_Whole):
    def change_for(self, current: Snapshot) -> Change:
        self._check_unchanged(current)
        self.done = "Deleted it."
        return Delete()


class Replacement(_Whole):
    def __init__(self, rules: Rules, seen: Snapshot, history: History, given: str) -> None:
        super().__init__(rules, seen, history)
        self.done = "Replaced it."
        saved, sent = self.read.text, _content(given, self.read)
        assert saved is not None
        if sent.is_json and self.read.has_fields and not self.read.is_json:
            # An object sent for a YAML or TOML document gives its values, and not its format.
            (draft := Draft(self.read.value)).put((), sent.value)
            body = self._edited(self.read, draft)
        else:
            new = given if saved.line_ends == "\n" else saved.quoted(given)
            body = saved.edited([Cut(0, len(saved.text), new)]).encode()
        self.result = sent.with_body(body)
        self._check_text(self.read, self.result)

    def change_for(self, current: Snapshot) -> Change:
        self._check_unchanged(current)
        if not self.view.server_owned:
            return put_of(self.result.body, is_json=self.result.is_json_document)
        draft, stored = Draft(self.view.quiet(self.result.value)), self.content(current).value
        for path in (path for pattern in self.view.server_owned for path in pointers.expand(pattern, stored)):
            value = pointers.get(stored, path)
            if value is not MISSING and isinstance(pointers.get(draft.value, path[:-1]), dict):
                draft.put(path, value)
        return Put.json(draft.value)


def creation(rules: Rules, resource: str, given: str) -> Put:
    content = _content(given, Content(b"", resource))
    if rules.needs_fields and not content.values:
        raise rules.view.unparsed("The content", content)
    rules.check_schema(content)
    return _JSONPut(content.body, content_type="application/json") if content.is_json_document else Put(given)


def _own_edit(values: str) -> str:
    return f"Your own earlier edit changed it since that read{values and ': '}{values}."


def _content(given: str, like: Content) -> Content:
    """A whole document that a caller sent."""
    content = like.with_body(checked_text(given).encode())
    # In a document that parses, the mask may be spelled with escapes.
    if "\\" in given:
        check_no_mask(codec.dumps(content.values).decode())
    return content


def checked_text(given: str) -> str:
    try:
        given.encode()
    except UnicodeEncodeError:
        raise refusal("invalid_arguments", "The content is not valid Unicode.") from None
    check_no_mask(given)
    return given
