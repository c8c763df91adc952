"""What a caller may see of a document. Every word about stored content passes through here."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ifmatch import BadDocument, OpenFailed, Snapshot, Store
from ifmatch.documents import codec, pointers, text
from ifmatch.documents.draft import Draft
from ifmatch.documents.formats import Document
from ifmatch.documents.pointers import MISSING, Path
from ifmatch.documents.text import Cut
from ifmatch.toolkit.masking import excerpt
from ifmatch_gate.review import secrets

from ..results import EarlyResult, refusal
from .content import Content

MASK = "[redacted by ifmatch]"
AS_TEXT = "Change it as text, with {old, new}."
_KUBERNETES_DATA = [("data", "*"), ("binaryData", "*"), secrets.LAST_APPLIED]


class View:
    def __init__(self, store: Store, redact: Iterable[str], *, reveal_secrets: bool, folder: str | None) -> None:
        self._folder = folder
        declared = store.driver.guarantees
        self._finds_secrets = not reveal_secrets
        self._redact = patterns_of("redact", redact)
        if self._redact:
            self._redact.append(secrets.LAST_APPLIED)
        if not reveal_secrets:
            self._redact += patterns_of("secret", declared.secret)
        self.server_owned = patterns_of("server_owned", declared.server_owned)
        self._bookkeeping = patterns_of("bookkeeping", declared.bookkeeping)
        self.needs_fields = bool(self._redact or self.server_owned)
        """Only a body that parses can be shown or written."""

    def content(self, snapshot: Snapshot) -> Content:
        return self.content_at(snapshot.resource, snapshot.body, snapshot.attributes.content_type)

    def content_at(self, resource: str, body: bytes = b"", content_type: str | None = None) -> Content:
        """A body under a name, which may say that it is a file of secrets."""
        names = [resource] if self._finds_secrets else []
        if names and self._folder is not None:
            with suppress(OSError, ValueError):  # the store refuses such a name
                names.insert(0, os.path.realpath(os.path.join(self._folder, resource)))
        return Content(body, resource, content_type, next(filter(secrets.is_secret_file, names), ""))

    def hidden(self, content: Content, value: Any) -> list[Path]:
        """The outermost redacted paths in one of the content's values."""
        return self._hidden(content, value, finds_secrets=self._may_hold_secret(content))

    def hides(self, content: Content) -> bool:
        """Whether any of the body is kept from callers."""
        if not self._may_hide(content):
            return False
        if not content.values:
            return self._withholds(content) or bool(self.masks(content))
        return any(self.hidden(content, value) for value in content.values)

    def masks(self, content: Content) -> list[Cut]:
        """What is covered in the text of a body that is not JSON. The rest is shown as it is, with its comments."""
        if content.text is None or not self._may_hide(content):
            return []
        if isinstance(content.parsed, Document):
            try:
                return content.parsed.masks([self.hidden(content, value) for value in content.values], MASK)
            except BadDocument:
                raise self.unparsed("The document", content) from None
        if not self._finds_secrets:
            return []
        saved = content.text.text
        spans = secrets.file_spans(content.secret_file, saved) if content.secret_file else secrets.secret_spans(saved)
        return [Cut(start, end, MASK) for start, end in spans]

    def value(self, content: Content) -> Any:
        """The content's value as a read shows it, or `MISSING`."""
        if content.is_json:
            return _without(_masked(content.value, self.hidden(content, content.value)), self._bookkeeping)
        if content.value is MISSING or not isinstance(content.parsed, Document):
            return MISSING
        if not content.parsed.has_aliases:
            return _masked(content.value, self.hidden(content, content.value))
        # Read from the masked text, where an alias of a hidden value is hidden too.
        masks = self.masks(content)
        return content.with_body(text.cut(content.parsed.text.text, masks).encode()).value if masks else content.value

    def is_server_owned(self, path: Path) -> bool:
        return any(pointers.covers(pattern, path) for pattern in self.server_owned)

    def quiet(self, value: Any) -> Any:
        """A value without what the server changes by itself."""
        return _without(value, self.server_owned)

    def show(self, content: Content, path: Path = ()) -> tuple[str | None, bool]:
        """The body or one field of it as text, or None if it is binary; and whether any of the body is redacted."""
        redacted = self.hides(content)
        if path or ((redacted or self._bookkeeping) and content.is_json):
            if (value := self.value(content)) is MISSING:
                raise self.unparsed("The document", content)
            if (found := pointers.get(value, path)) is MISSING:
                raise refusal("no_such_path", f"Nothing can be read at {pointers.join(path)}.", "Read a shorter path.")
            return codec.dumps(found).decode(), redacted
        if (redacted or self.needs_fields) and not content.values and self._withholds(content):
            raise self.unparsed("The document", content)
        if content.text is None:
            return None, False
        return text.cut(content.text.text, self.masks(content) if redacted else ()), redacted

    def for_approver(self, like: Content, given: Any) -> Any:
        """A masked copy of a JSON value, or of a body's text, for the gate's diff and journal."""
        if not isinstance(given, str):
            hidden = self._hidden(like, given, finds_secrets=self._finds_secrets)
            return _without(_masked(given, hidden), self._bookkeeping)
        try:
            return self.show(like.with_body(given.encode()))[0] if self.needs_fields or like.secret_file else given
        except EarlyResult:
            return MASK

    def unparsed(self, what: str, content: Content) -> EarlyResult:
        """The refusal of a call that needs fields, for a body that has none."""
        if content.secret_file and not (content.begins_as_object or self.needs_fields):
            return refusal("not_json", f"{what} is a file of secrets, so it has no paths.", "Use plain text calls.")
        if len(content.values) > 1:
            return refusal("not_exact", f"{what} holds several YAML documents, so it has no paths.", AS_TEXT)
        message = f"{what} is not valid {content.format.upper()}, repeats a key or is nested too deeply."
        # The parser's own words could quote a key from inside a redacted value.
        if isinstance(content.parsed, BadDocument) and not self._may_hide(content):
            message = f"{what} has no fields: {excerpt(content.parsed.detail, 200)}."
        return refusal(
            "not_json", message, "Use plain text calls if it is text. Otherwise correct it, or tell the user."
        )

    def _hidden(self, content: Content, value: Any, *, finds_secrets: bool) -> list[Path]:
        # A cluster's object with a name such as `credentials` keeps its kind, its metadata and its spec in view.
        in_cluster = bool(self.server_owned) and isinstance(value, dict) and "apiVersion" in value
        patterns = self._redact + _KUBERNETES_DATA if content.secret_file and in_cluster else self._redact
        named = (path for pattern in patterns for path in pointers.expand(pattern, value))
        found = {path for path in named if pointers.get(value, path) is not MISSING}
        found.update(secrets.secret_paths(value) if finds_secrets else ())
        found.update(secrets.value_paths(value) if content.secret_file and not in_cluster else ())
        return sorted(path for path in found if not any(path[:end] in found for end in range(len(path))))

    def _withholds(self, content: Content) -> bool:
        """Whether a body that does not parse may hold what would have been masked."""
        if self.needs_fields or content.text is None:
            return self.needs_fields
        saved = content.text.text
        return secrets.looks_like_secret(saved) or (content.format == "toml" and secrets.has_secret_kind(saved))

    def _may_hide(self, content: Content) -> bool:
        return bool(self._redact or content.secret_file) or self._may_hold_secret(content)

    def _may_hold_secret(self, content: Content) -> bool:
        return self._finds_secrets and content.says_secret


def patterns_of(setting: str, given: Iterable[str]) -> list[Path]:
    if isinstance(given, str):
        raise OpenFailed(f"`{setting}` is a list of JSON Pointers, such as [{given!r}].")
    try:
        return [tuple(pointers.split(pointer)) for pointer in given]
    except BadDocument as error:
        raise OpenFailed(f"In `{setting}`, {error.detail}.") from None


def _masked(value: Any, paths: list[Path]) -> Any:
    draft = Draft(value)
    for path in paths:
        draft.put(path, MASK)
    return draft.value


def _without(value: Any, patterns: list[Path]) -> Any:
    draft = Draft(value)
    for path in reversed([path for pattern in patterns for path in pointers.expand(pattern, value)]):
        if pointers.get(draft.value, path) is not MISSING:
            draft.remove(path)
    return draft.value
