"""What changed between a read and now, in few words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ifmatch.documents import codec, pointers
from ifmatch.documents.pointers import Path
from ifmatch.documents.text import common_ends
from ifmatch.toolkit.masking import excerpt

from ..access.content import Content
from ..access.view import View

_NAMED = 5
_QUOTED = 2


def changed_paths(view: View, before: Content, after: Content) -> list[Path]:
    """The fields that differ, other than the server's own. Nothing inside a redacted value is named."""
    found: list[Path] = []
    for old, new in zip(before.values, after.values, strict=True):
        hidden = {*view.hidden(before, old), *view.hidden(after, new)}
        paths = (tuple(pointers.split(pointer)) for pointer in pointers.changed_fields(old, new))
        found += (next((path[:end] for end in range(len(path)) if path[:end] in hidden), path) for path in paths)
    return [path for path in dict.fromkeys(found) if not view.is_server_owned(path)]


def summary(view: View, before: Content, after: Content, first: Sequence[Path] = ()) -> tuple[list[str], list[Path]]:
    """Names for the places that differ, with those that overlap `first` in front, and their paths if they have any."""
    if not (before.has_fields and after.has_fields):
        if before.secret_file:  # the number of a new line would tell whether it equals the hidden one beside it
            return ["the whole document"] if before.body != after.body else [], []
        return ["the whole document"] if view.needs_fields else _changed_lines(before, after), []
    paths = changed_paths(view, before, after)
    # An author may depend on a field of the server's, such as a status.
    paths += filter(view.is_server_owned, dict.fromkeys(first))
    if not (paths or after.is_json):
        return _changed_lines(before, after), []
    paths.sort(key=pointers.overlapping(first), reverse=True)
    names = [name(path, 80) for path in paths[:_NAMED]]
    more = [f"and {len(paths) - _NAMED} more"] if len(paths) > _NAMED else []
    return names + more, paths


def values_at(view: View, content: Content, paths: Sequence[Path]) -> str:
    shown = view.value(content) if paths else None
    return "; ".join(f"{name(path, 80)} is now {brief(pointers.get(shown, path))}" for path in paths[:_QUOTED])


def name(path: Path, limit: int = 200) -> str:
    return excerpt(pointers.join(path), limit) or "the whole document"


def brief(value: Any) -> str:
    return "absent" if value is pointers.MISSING else excerpt(codec.dumps(value).decode(), 40)


def _changed_lines(before: Content, after: Content) -> list[str]:
    """One range that spans every difference."""
    old, new = before.text, after.text
    if old is None or new is None:
        return [] if before.body == after.body else ["the whole document"]
    if old.text == new.text:
        return []
    left, right = old.text.split("\n"), new.text.split("\n")
    head, tail = common_ends(left, right)
    last = len(right) - tail
    return [f"lines {head + 1}-{last}" if last > head + 1 else f"line {head + 1}"]
