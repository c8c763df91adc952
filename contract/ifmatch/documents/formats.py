"""JSON, YAML and TOML documents: telling which a resource is, parsing it, and writing a change into its own text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from .._errors import BadDocument
from . import _json, codec, text
from ._syntax import refusal
from .draft import UNCHANGED, Draft
from .pointers import Path
from .text import Cut, Text

Format = Literal["json", "yaml", "toml"]

_NAMES: dict[str, Format] = {"yaml": "yaml", "yml": "yaml", "toml": "toml"}


def format_of(resource: str, content_type: str | None = None) -> Format:
    """YAML or TOML if the name's ending or the content type says so, and otherwise JSON."""
    _, dot, ending = resource.lower().rpartition(".")
    if dot and (ending in _NAMES or ending == "json"):
        return _NAMES.get(ending, "json")
    subtype = (content_type or "").partition(";")[0].strip().lower().rpartition("/")[2]
    return _NAMES.get(subtype.rpartition("+")[2].removeprefix("x-"), "json")


def parse(body: bytes, resource: str = "", content_type: str | None = None) -> Document:
    """The body as the format that `format_of` names. Raises `BadDocument`, also for a repeated key."""
    return Document(body, format_of(resource, content_type))


def load(body: bytes, resource: str = "", content_type: str | None = None) -> Any:
    """The value of `parse`. In JSON a repeated key is taken, with its last value, as `Snapshot.json` does."""
    found = format_of(resource, content_type)
    return codec.loads(body) if found == "json" else Document(body, found).value


class Document:
    def __init__(self, body: bytes, format: Format) -> None:
        self.body = body
        self.format = format
        self.values: list[Any] = []
        """One JSON value, or one for each document of a YAML file. They must not be changed."""
        self._source: Any = None
        if format == "json":
            self.values = [codec.loads(body, unique_keys=True)]
            return
        with suppress(BadDocument):
            # A JSON body under a YAML name, such as a ConfigMap called "app.yaml", has to stay JSON.
            if isinstance(value := codec.loads(body, unique_keys=True), dict | list):
                self.format, self.values = "json", [value]
                return
        self._source = _parser(format)(self.text.text)
        self.values = self._source.values

    @property
    def text(self) -> Text:
        if (found := text.decode(self.body)) is None:
            raise BadDocument("invalid", f"the body is not {self.format.upper()}: it is not Unicode text")
        return found

    @property
    def value(self) -> Any:
        if len(self.values) > 1:
            raise refusal("the file holds several documents")
        return self.values[0]

    @property
    def has_aliases(self) -> bool:
        """Whether a YAML alias gives one value several paths."""
        return self.format == "yaml" and self._source.aliased > 0

    def edited(self, draft: Draft) -> bytes:
        """The body with the changes of a draft of `value`, and every other byte as it was. Raises `BadDocument`."""
        if (change := draft.difference(keeps_order=self.format == "json")) is UNCHANGED:
            return self.body
        saved = self.text
        if self.format == "json":
            return saved.edited(_in_order(_json.Editor(saved.text).cuts(change))).encode()
        size = len(saved.text)
        whole_lines = saved if saved.text.endswith("\n") else saved.edited([Cut(size, size, "\n")])
        for cuts in map(list, self._source.attempts(whole_lines.text, change)):
            result = whole_lines.edited(_in_order(cuts))
            if size and whole_lines is not saved and result.text.endswith("\n"):
                result = result.edited([Cut(len(result.text) - 1, len(result.text), "")])
            with suppress(BadDocument, UnicodeEncodeError):
                is_exact = self._source.is_surely_exact(change, cuts)
                if is_exact or codec.same(_parser(self.format)(result.text).values, [draft.value]):
                    return result.encode()
        raise refusal("the result would not read back as the change that was asked for")

    def masks(self, paths: Sequence[Iterable[Path]], mask: str) -> list[Cut]:
        """Cuts in `text` that put a string in place of some values. `paths` has those of each of `values`."""
        if self.format == "yaml":
            return list(self._source.masks(paths, mask))
        draft, saved = Draft(self.value), self.text.text
        for path in paths[0]:
            draft.put(path, mask)
        if (change := draft.difference(keeps_order=False)) is UNCHANGED:
            return []
        if self.format == "json":
            return _in_order(_json.Editor(saved).cuts(change))
        return _in_order(next(self._source.attempts(saved.removesuffix("\n") + "\n", change)))


def _parser(format: Format) -> Any:
    if format == "toml":
        from . import _toml

        return _toml.Source
    try:
        from . import _yaml
    except ImportError:
        raise missing_extra("YAML") from None
    return _yaml.Source


def missing_extra(feature: str) -> BadDocument:
    return BadDocument(
        "unsupported", f"{feature} needs the 'documents' extra. In a clone, run: pip install '.[documents]'"
    )


def _in_order(cuts: Iterable[Cut]) -> list[Cut]:
    """Sorted, with those at one place in the order given. Removals may overlap, as a table and its keys do."""

    def apart() -> Iterator[Cut]:
        done = 0
        for start, end, new in sorted(cuts, key=lambda cut: cut[:2]):
            yield Cut(max(start, done), done := max(end, done), new)

    return list(apart())
