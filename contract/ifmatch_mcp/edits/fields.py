"""Edits of JSON, YAML and TOML by path. Every path names a place in the document as it was read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from ifmatch import BadDocument, Change, Snapshot
from ifmatch.documents import codec, pointers
from ifmatch.documents.draft import Draft, NoPlace
from ifmatch.documents.pointers import MISSING, Path
from ifmatch.limits import MAX_DEPTH
from ifmatch.toolkit.masking import excerpt

from .. import arguments
from ..access.content import Content
from ..access.writable import Rules, check_no_mask
from ..results import DECIDE_AGAIN, EarlyResult, refusal
from .differences import brief, name
from .history import History, OwnWrite, mark
from .plans import Plan, put_of

_DESCRIBED = 5


class _Step(NamedTuple):
    path: Path
    to: Any
    sent: arguments.Change


class FieldEdit(Plan):
    def __init__(self, rules: Rules, seen: Snapshot, history: History, changes: Sequence[arguments.Change]) -> None:
        super().__init__(rules, seen, history)
        self._steps = _steps(changes)
        if self.read.value is MISSING or (shown := self._shown()) is MISSING:
            raise self.view.unparsed("The document", self.read)
        # First, as the comparison with `was` would otherwise confirm a guess at a redacted value.
        self._check_paths(self.read)
        slashed: dict[int, bool] = {}
        for step in self._steps:
            _check_slashes(step.path, shown, slashed)
            self._check_was(step, shown)

    def change_for(self, current: Snapshot) -> Change:
        now = self.content(current)
        if current.body != self.seen.body:
            self._check_moved(current, now)
        draft = _drafted(now, self._steps)
        self.rules.check_schema(now, draft.value)
        done = [_described(step, now.value) for step in self._steps[:_DESCRIBED]]
        more = [f"Made {len(self._steps) - _DESCRIBED} more changes."] if self._steps[_DESCRIBED:] else []
        self.done = " ".join([*done, *more, *_about_null(self._steps)])
        self.result = now.with_body(self._edited(now, draft))
        self.result.values = [draft.value]
        return put_of(self.result.body, is_json=now.is_json)

    def own_write(self, before: str | None, after: str | None) -> OwnWrite:
        return OwnWrite(before, after, tuple((step.path, mark(step.to)) for step in self._steps))

    def _shown(self) -> Any:
        # In YAML an alias may repeat a redacted value at a path that is not redacted.
        return self.read.value if self.read.is_json else self.view.value(self.read)

    def _check_moved(self, current: Snapshot, now: Content) -> None:
        """All that the edit touches or depends on must be as it was read."""
        appended = [(step.path, step.to) for step in self._steps]
        if moved := pointers.moved(self.read.value, now.value, [step.path for step in self._steps], appended):
            first = [*moved, *self.rules.moved_dependencies(self.read, now)]
            raise EarlyResult(self.conflict(current, overlaps=True, first=first))
        self._check_dependencies(current)
        self._check_paths(now)

    def _check_paths(self, content: Content) -> None:
        # Removing an item moves those after it, so it writes to the whole array.
        paths = [step.path[:-1] if _removes_item(step, content.value) else step.path for step in self._steps]
        self.rules.check_paths(paths, content)

    def _check_was(self, step: _Step, shown: Any) -> None:
        found, was = pointers.get(shown, step.path), step.sent.was
        if codec.same(found, was) or (found is MISSING and step.sent.was_may_be_unused()):
            return
        message = f"In this read {name(step.path)} is {brief(found)}, and `was` is {brief(was)}."
        if was is MISSING:
            message = f"The change has no `was`, which means that {name(step.path)} is absent. It is {brief(found)}."
            next_step = "If you mean to change that value, send it as `was`."
        elif _round_alike(found, was):
            next_step = f"If your client rounded it, {arguments.AS_STRING}"
        elif _is_json_text(was, found):
            next_step = "`was` is a string. Send it and `to` as JSON values, without quotes."
        elif self.history.set_field(step.path, self.read.value) or self.history.wrote_whole(self.seen):
            next_step = "Your own earlier edit wrote that. If it still needs changing, send it as `was`."
        elif found is MISSING and was in (None, ""):
            next_step = "If you mean to add the field, leave `was` out."
        else:
            next_step = DECIDE_AGAIN
        raise refusal("was_mismatch", message, next_step)


def _steps(changes: Sequence[arguments.Change]) -> list[_Step]:
    try:
        steps = [_Step(tuple(pointers.split(change.path)), change.to, change) for change in changes]
    except BadDocument as error:
        raise refusal("invalid_arguments", excerpt(error.detail) + ".") from None
    for path, to, _ in steps:
        if not path and to is MISSING:
            raise refusal("invalid_arguments", "An edit cannot remove the whole document.")
        # Nested as deep as it will be in the document, so that the limit on depth holds for the result.
        nested = reduce(lambda value, _: [value], path[: MAX_DEPTH + 1], None if to is MISSING else to)
        check_no_mask(arguments.canonical(nested))
    for left, right in pairwise(sorted(step.path for step in steps)):
        if right[: len(left)] == left and not (left == right and left[-1:] == ("-",)):
            raise refusal("invalid_arguments", f"Two changes overlap at {name(left)}.", "Join them into one change.")
    return steps


def _drafted(stored: Content, steps: list[_Step]) -> Draft:
    draft = Draft(stored.value)
    # Appends follow the rest, and removals go last and from the end, so that each index means what it did in the read.
    writes = sorted((step for step in steps if step.to is not MISSING), key=lambda step: step.path[-1:] == ("-",))
    removals = [step for step in steps if step.to is MISSING]
    removals.sort(key=lambda step: (len(step.path), len(step.path[-1]), step.path[-1]), reverse=True)
    for path, to, _ in [*writes, *removals]:
        try:
            if to is MISSING:
                draft.remove(path)
            else:
                _set(draft, path, to, fills_null=not stored.is_json)
        except NoPlace:
            message = f"There is no place for {name(path)}. An array takes an index that exists, or - to append."
            raise refusal("no_such_path", message) from None
    return draft


def _set(draft: Draft, path: Path, value: Any, *, fills_null: bool) -> None:
    """With the objects that are missing on the way. In YAML, a key with nothing under it is as good as missing."""
    for end in range(1, len(path)):
        found = pointers.get(draft.value, path[:end])
        if found is MISSING or (found is None and fills_null):
            # Those two may mean an array, and to create an object for them would be a guess.
            if path[end] in ("-", "0"):
                raise NoPlace()
            draft.put(path[:end], {})
    (draft.insert if path[-1:] == ("-",) else draft.put)(path, value)


def _check_slashes(path: Path, document: Any, slashed: dict[int, bool]) -> None:
    """Refuse a path that would create objects where its sender more likely meant one key with a / in it."""
    depth = next((end for end in range(len(path)) if pointers.get(document, path[: end + 1]) is MISSING), len(path))
    for start in range(min(depth, len(path) - 2) + 1):
        parent, key = pointers.get(document, path[:start]), "/".join(path[start:])
        if isinstance(parent, dict) and key in parent and depth < len(path):
            raise _needs_escape(path, start)
    if 0 < depth < len(path) and isinstance(pointers.get(document, path[:depth]), str | int | float):
        depth -= 1  # nothing can be put below that value, so its key may only begin as the one that was meant does
    if depth >= len(path) - 1 or not isinstance(parent := pointers.get(document, path[:depth]), dict):
        return
    for start in range(depth, len(path) - 1):
        if not path[start] or path[start].startswith("@") or "." in path[start]:
            raise _needs_escape(path, start)
    if id(parent) not in slashed:
        slashed[id(parent)] = any("/" in key for key in parent)
    if slashed[id(parent)] and not any("/" in part for part in path):
        raise _needs_escape(path, depth)


def _needs_escape(path: Path, start: int) -> EarlyResult:
    escaped = name((*path[:start], "/".join(path[start:])))
    message = (
        f"A / inside a key is written ~1. For the key {excerpt('/'.join(path[start:]), 200)!r} the path is {escaped}."
    )
    return refusal("no_such_path", message, f"Send that path. To nest objects instead, set {name(path[: start + 1])}.")


def _described(step: _Step, before: Any) -> str:
    path = step.path
    if step.to is MISSING:
        return f"Removed {name(path, 80)}."
    if path[-1:] == ("-",) and isinstance(pointers.get(before, path[:-1]), list):
        return f"Appended to {name(path[:-1], 80)}."
    if pointers.get(before, path) is not MISSING:
        return f"Set {name(path, 80)}{f' to {brief(step.to)}' if step.to in (None, '') else ''}."
    new = next(path[:end] for end in range(1, len(path) + 1) if pointers.get(before, path[:end]) is MISSING)
    return f"Added {name(path, 80)}{f' in a new object, {name(new, 80)}' if new != path else ''}."


def _about_null(steps: list[_Step]) -> Iterator[str]:
    """Some clients strip a null and others fill one in, which turns setting null into removing, and back."""
    if any(step.to is MISSING for step in steps):
        yield f"A change with no `to` removes its field. If you sent null, {arguments.AS_STRING}"
    if any(step.to in step.sent.fillers() for step in steps):
        yield f"To remove a field, leave `to` out and {arguments.AS_STRING}"


def _round_alike(left: Any, right: Any) -> bool:
    are_numbers = all(isinstance(each, int | float) and not isinstance(each, bool) for each in (left, right))
    return are_numbers and float(str(left)) == float(str(right))


def _is_json_text(was: Any, found: Any) -> bool:
    with suppress(BadDocument):
        return isinstance(was, str) and codec.same(codec.loads(was), found)
    return False


def _removes_item(step: _Step, document: Any) -> bool:
    return step.to is MISSING and isinstance(pointers.get(document, step.path[:-1]), list)
