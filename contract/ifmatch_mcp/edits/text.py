"""Edits of text. Each passage is found in the text as it was read, and the result is merged with what is there now."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from ifmatch import Change, Put, Snapshot
from ifmatch.documents import merge, text
from ifmatch.documents.text import Cut

from .. import arguments
from ..access.content import Content
from ..access.writable import TELL, Rules
from ..results import DECIDE_AGAIN, EarlyResult, refusal
from . import keys
from .history import History, OwnWrite
from .plans import Plan, checked_text

_INSIDE_WORD = re.compile(r"(?<=\w)\w|(?<=\d)\.\d|(?<=\d\.)\d", re.ASCII)
_UNCOVERS = "This would change or uncover a redacted value."


class TextEdit(Plan):
    def __init__(self, rules: Rules, seen: Snapshot, history: History, changes: Sequence[arguments.Change]) -> None:
        super().__init__(rules, seen, history)
        read = self.read
        if (read.format == "json" and rules.needs_fields) or read.is_json_document:
            raise refusal("needs_paths", "This is a JSON document.", "Send each change as {path, was, to}.")
        if read.text is None:
            raise refusal("not_text", "This document is binary, and cannot be edited.", "Tell the user.")
        # Passages are looked for in what the caller was shown, so that none can test a guess at a redacted value.
        masks = self.view.masks(read)
        shown = text.cut(read.text.text, masks)
        self._olds = [read.text.quoted(change.old or "") for change in changes]
        news = [read.text.quoted(checked_text(change.new or "")) for change in changes]
        passages = sorted(
            self._find(shown, *pair, number) for number, pair in enumerate(zip(self._olds, news, strict=True), 1)
        )
        if any(left.end > right.start for left, right in pairwise(passages)):
            raise refusal("invalid_arguments", "Two passages overlap.", "Join them into one change.")
        self._may_repeat_key = read.format != "json" and keys.may_repeat(
            shown, text.cut(shown, passages), passages, is_yaml=read.format == "yaml"
        )
        cuts = _under_masks(passages, masks)
        self._ours = read.text.edited(cuts).encode()
        if masks and not read.values:
            # Judged by place and not by value, and never as JSON, where a right guess could repeat a key.
            ours = read.with_body(self._ours)
            kept = {(start, end) for start, end, _ in self.view.masks(ours)}
            if (read.secret_file and ours.begins_as_object) or not kept.issuperset(_moved(masks, cuts)):
                raise refusal("redacted", _UNCOVERS, TELL)

    def change_for(self, current: Snapshot) -> Change:
        now = self.content(current)
        # A merge compares lines, so its outcome would tell whether a new line equals a hidden one.
        if now.secret_file and current.body != self.seen.body:
            raise EarlyResult(self.conflict(current, overlaps=True))
        body = merge.merged(self.seen.body, self._ours, current.body, now.resource, now.content_type)
        if body is None or (current.body != self.seen.body and self.view.hides(now) and now.is_json):
            raise EarlyResult(self.conflict(current, overlaps=True))
        self._check_dependencies(current)
        self.done = f"Replaced {len(self._olds)} passage{'s' if self._olds[1:] else ''}."
        after = self.result = now.with_body(body)
        if self.rules.needs_fields or self._may_repeat_key or (now.format != "json" and self.view.hides(now)):
            self._check_text(now, after)
        if self._covered(now) - self._covered(after):
            raise refusal("redacted", _UNCOVERS, TELL)
        return Put(body)

    def own_write(self, before: str | None, after: str | None) -> OwnWrite:
        return OwnWrite(before, after, passages=frozenset(map(hash, self._olds)))

    def _find(self, shown: str, old: str, new: str, number: int) -> Cut:
        if (start := shown.find(old)) < 0:
            is_own = self.history.replaced(old) or self.history.wrote_whole(self.seen)
            next_step = "Your own earlier edit replaced it. Quote what is there now." if is_own else DECIDE_AGAIN
            raise refusal("was_mismatch", f"The `old` of change {number} is not in this read.", next_step)
        if shown.find(old, start + 1) >= 0:
            message = f"The `old` of change {number} occurs more than once."
            raise refusal("not_unique", message, "Quote more of the text.")
        # Otherwise an old plan for "replicas: 1" would still match once a person had made it "replicas: 10".
        if _INSIDE_WORD.match(shown, start) or _INSIDE_WORD.match(shown, start + len(old)):
            message = f"In this read, the `old` of change {number} begins or ends inside a longer word or number."
            raise refusal("was_mismatch", message, "Check that the change is still right, and quote whole words.")
        return Cut(start, start + len(old), new)

    def _covered(self, content: Content) -> Counter[str]:
        """The stretches of text that a read would hide."""
        masks = self.view.masks(content)
        return Counter(content.text.text[start:end] for start, end, _ in masks) if masks and content.text else Counter()


def _moved(masks: list[Cut], cuts: list[Cut]) -> Iterator[tuple[int, int]]:
    """The places of masks, after cuts that leave them whole."""
    growth = [0, *accumulate(len(new) - (end - start) for start, end, new in cuts)]
    for start, end, _ in masks:
        grown = growth[bisect_right(cuts, start, key=lambda cut: cut.end)]
        yield start + grown, end + grown


def _under_masks(passages: list[Cut], masks: list[Cut]) -> list[Cut]:
    """Passages of the masked text, at their places in the stored one."""
    growth = [0, *accumulate(len(new) - (end - start) for start, end, new in masks)]
    ends = [mask.end + grown for mask, grown in zip(masks, growth[1:], strict=True)]
    placed = []
    for start, end, new in passages:
        passed = bisect_right(ends, start)
        if passed < len(masks) and masks[passed].start + growth[passed] < end:
            raise refusal("redacted", "A passage takes in a redacted value.", "Quote only the text beside it.")
        placed.append(Cut(start - growth[passed], end - growth[passed], new))
    return placed
