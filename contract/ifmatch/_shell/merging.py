"""What `edit` shows of a document, and how the typed text moves onto a later state."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from .._errors import BadDocument, NotWritten
from .._model.outcomes import Snapshot
from ..documents import codec, formats, merge, patches, pointers, text
from ..documents.draft import Draft
from ..documents.pointers import MISSING
from ..driver import Guarantees
from .contents import JSON

_INDENTED = b"{\n  "


class Overlap(Exception):
    """The two changes cannot be merged. The argument says why."""


class View:
    """A snapshot as the text to edit.

    That is its own bytes, unless the backend writes the JSON itself, as for a row or a Kubernetes object. That comes on
    one line, so it is shown indented, and without the fields that only the server writes.
    """

    def __init__(self, snapshot: Snapshot, guarantees: Guarantees) -> None:
        self.snapshot = snapshot
        self._guarantees = guarantees
        self._named = snapshot.resource, snapshot.attributes.content_type
        self.text = snapshot.body
        self.is_rendered = False
        is_json = (snapshot.attributes.content_type or "").startswith(JSON)
        if is_json and not guarantees.opaque_bodies and (guarantees.server_owned or b"\n" not in self.text.strip()):
            with suppress(BadDocument):
                self.text, self.is_rendered = self._rendered(snapshot.body), True

    def of(self, body: bytes) -> bytes:
        """Another state of the document, shown in the same way."""
        with suppress(BadDocument):
            return self._rendered(body) if self.is_rendered else body
        return body

    def _rendered(self, body: bytes) -> bytes:
        draft = Draft(codec.loads(body, unique_keys=True))
        for pattern in self._guarantees.server_owned:
            for path in list(pointers.expand(tuple(pointers.split(pattern)), draft.value)):
                if pointers.get(draft.value, path) is not MISSING:
                    draft.remove(path)
        return codec.dumps(draft.value, like=_INDENTED) + b"\n"

    @property
    def format(self) -> formats.Format:
        return "json" if self.is_rendered else formats.format_of(*self._named)

    def as_saved(self, typed: bytes) -> bytes:
        """With the encoding, byte-order mark and line ends of the original, which many editors change unasked."""
        old, new = text.decode(self.text), text.decode(typed)
        if old is None or new is None or not old.text:
            return typed
        # vi and nano end the last line unasked. After a new last line that can matter, as it does in a YAML block.
        if new.text.endswith("\n") and not old.text.endswith("\n"):
            _, has_lines, last = new.text[:-1].rpartition("\n")
            if not has_lines or last == old.text.rpartition("\n")[2]:
                new = new.edited([text.Cut(len(new.text) - 1, len(new.text), "")])
        if isinstance(old.line_ends, tuple) and isinstance(new.line_ends, tuple):
            return text.Text(new.text, old.encoding, old.bom, new.line_ends).encode()
        return old.edited([text.Cut(0, len(old.text), new.text)]).encode()

    def syntax_error(self, typed: bytes) -> str | None:
        """Only of a document that parsed before, so that a template under a YAML name can be edited."""
        try:
            formats.Document(typed, self.format)
        except BadDocument as error:
            with suppress(BadDocument):
                before = formats.Document(self.text, self.format).values
                if self.is_rendered or any(isinstance(value, dict | list) for value in before):
                    return error.detail if error.reason == "invalid" else None
        return None

    def is_unchanged(self, typed: bytes) -> bool:
        return typed == self.text or (self.is_rendered and not self._patch(self.text, typed))

    def moved_onto(self, current: Snapshot, typed: bytes) -> bytes:
        """The body to store. Raises `Overlap`."""
        base, theirs = self.snapshot.body, current.body
        if self.is_rendered:
            return self._by_field(self._patch(self.text, typed), theirs)
        if theirs == base:
            return typed
        cause = "in or next to the lines that you changed"
        try:
            if (body := merge.merged(base, typed, theirs, *self._named)) is not None:
                return body
        except BadDocument as error:
            cause = f"and cannot be merged here. {error.detail}"
        # Lines that touch, as all do in JSON on one line, may still hold different fields.
        with suppress(BadDocument, NotWritten):
            ours = self._patch(base, typed)
            result = self._by_field(ours, theirs)
            # A patch carries no comments or layout, so it stands in for a side only if it gives that side's bytes.
            if patches.patched(base, ours, *self._named) == typed:
                return result
            others = self._patch(base, theirs)
            if self.format == "json" or patches.patched(base, others, *self._named) == theirs:
                return self._by_field(others, typed)
        raise Overlap(cause)

    def _by_field(self, patch: list[dict[str, Any]], body: bytes) -> bytes:
        try:
            moved = patches.moved(patch, self._value(self.snapshot.body), self._value(body))
        except BadDocument:
            raise Overlap("and no longer parses") from None
        if moved:
            raise Overlap(f"at {', '.join(json.dumps(pointers.join(path)) for path in moved[:10])}, as did your text")
        return patches.patched(body, patch, *self._named)

    def _patch(self, before: bytes, after: bytes) -> list[dict[str, Any]]:
        old, new = self._value(before), self._value(after)
        steps: list[dict[str, Any]] = []
        for pointer in pointers.changed_fields(old, new):
            was, value = (pointers.get(each, pointers.split(pointer)) for each in (old, new))
            if value is MISSING:
                steps.append({"op": "remove", "path": pointer})
            else:
                steps.append({"op": "add" if was is MISSING else "replace", "path": pointer, "value": value})
        return steps

    def _value(self, body: bytes) -> Any:
        return formats.Document(body, self.format).value
