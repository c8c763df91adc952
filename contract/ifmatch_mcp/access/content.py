"""A body, parsed at most once and only if something asks."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

from ifmatch import BadDocument
from ifmatch.documents import formats, text
from ifmatch.documents.formats import Document
from ifmatch.documents.pointers import MISSING
from ifmatch.documents.text import Text

_OPENING = re.compile(r"\s*+[\[{]")
_ESCAPED_LETTER = re.compile(r"\\(?:(?:x|u00|U000000)(?:53|6[35]|7[24])|\n(?<=[Secr]\\\n))")


class Content:
    def __init__(self, body: bytes, resource: str, content_type: str | None = None, secret_file: str = "") -> None:
        self.body = body
        self.resource = resource
        self.content_type = content_type
        self.format = formats.format_of(resource, content_type)
        self.secret_file = secret_file
        """The name by which it is masked as a file of secrets, if it is: its own, or that of a link's target."""

    def with_body(self, body: bytes) -> Content:
        """Another state of the same resource."""
        return self if body == self.body else Content(body, self.resource, self.content_type, self.secret_file)

    @cached_property
    def text(self) -> Text | None:
        return text.decode(self.body)

    @cached_property
    def says_secret(self) -> bool:
        """Every Kubernetes Secret has the word, or an escape of one of its letters. Other reads need no parse."""
        # On a long body, CPython's backward search is up to five times as fast as `in`.
        if self.body.rfind("Secret".encode(text.encoding_of(self.body))) >= 0:
            return True
        return b"\\" in self.body and self.text is not None and bool(_ESCAPED_LETTER.search(self.text.text))

    @cached_property
    def parsed(self) -> Document | BadDocument:
        """A repeated key is not taken, as only one of its values could be masked or kept."""
        # As YAML or TOML, a file of secrets would show its comments, and a `.env` file would be one long string.
        if self.secret_file and not self.begins_as_object:
            return BadDocument("invalid", "a file of secrets is text")
        try:
            return Document(self.body, "json" if self.secret_file else self.format)
        except BadDocument as error:
            return error

    @cached_property
    def values(self) -> list[Any]:
        """One for each document in the body. Empty if it does not parse. An edit that knows them may set them."""
        return self.parsed.values if isinstance(self.parsed, Document) else []

    @property
    def value(self) -> Any:
        """`MISSING` unless the body is one document."""
        return self.values[0] if len(self.values) == 1 else MISSING

    @property
    def begins_as_object(self) -> bool:
        return self.text is not None and self.text.text.lstrip().startswith("{")

    @property
    def has_fields(self) -> bool:
        return isinstance(self.value, dict | list)

    @property
    def is_json(self) -> bool:
        return isinstance(self.parsed, Document) and self.parsed.format == "json"

    @property
    def is_json_document(self) -> bool:
        """A JSON object or array. A body that does not begin as one is not parsed."""
        return self.text is not None and bool(_OPENING.match(self.text.text)) and self.is_json and self.has_fields
