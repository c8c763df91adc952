"""The trail: digests of the latest receipts, stored with a resource and carried forward by every write.

Format 2 is `2:` and then items joined by `.`. The first may be the body's stamp: `~` and 8 characters. The rest are
entries, newest first, in URL-safe base64: 12 characters for the actor and operation id, 12 for the request, and 8 for
the version that the write replaced. An entry lacks the last 8 if it is a create's, or comes from format 1, which is
`1:` and entries of 24. Text in any other form holds nothing.
"""

from __future__ import annotations

import re

from .digests import digest
from .records import Condition, Receipt

LENGTH = 64
"""The most entries. A driver keeps fewer where it has less room."""

_HALF = 12
_DIGIT = "[A-Za-z0-9_-]"
_ENTRY = f"(?:{_DIGIT}{{32}}|{_DIGIT}{{24}})"
_FORM = re.compile(rf"1:{_DIGIT}{{24}}(?:\.{_DIGIT}{{24}})*|2:(?:~{_DIGIT}{{8}}|{_ENTRY})(?:\.{_ENTRY})*")


def entries(trail: str) -> list[str]:
    items = trail[2:].split(".") if _FORM.fullmatch(trail) else []
    return items[1:] if items and items[0].startswith("~") else items


def stamp_in(trail: str) -> str:
    """The stamp that the write of this trail put on its body, or an empty string."""
    return trail[3:11] if trail.startswith("2:~") and _FORM.fullmatch(trail) else ""


def entry(receipt: Receipt, location: str = "", replaced: Condition | None = None) -> str:
    ours = digest(receipt.actor, receipt.operation_id)[:_HALF] + digest(receipt.request)[:_HALF]
    return ours + _mark(location, replaced) if replaced else ours


def extend(trail: str, new: str, stamp: str = "") -> str:
    """The trail after a write with this entry and this stamp. Either may be empty."""
    if not new and stamp == stamp_in(trail):
        return trail
    held = [new, *entries(trail)] if new else entries(trail)
    items = [f"~{stamp}", *held[:LENGTH]] if stamp else held[:LENGTH]
    return "2:" + ".".join(items) if items else ""


def fit(trail: str, room: int) -> str:
    """The newest part of a trail that fits in `room` characters; empty if none does."""
    if len(trail) <= room:
        return trail
    return trail[: max(room + 1, 0)].rpartition(".")[0] if _FORM.fullmatch(trail) else ""


def find(trail: str, receipt: Receipt) -> bool | None:
    """True if the trail holds this receipt, False if it holds its id for another request, and else None."""
    ours = entry(receipt)
    under_id = [each for each in entries(trail) if each.startswith(ours[:_HALF])]
    return any(each.startswith(ours) for each in under_id) if under_id else None


def shows_replaced(trail: str, location: str, version: Condition) -> bool:
    """Whether some entry's write replaced this version of the resource at `location`."""
    mark = _mark(location, version)
    return any(each[2 * _HALF :] == mark for each in entries(trail))


def _mark(location: str, version: Condition) -> str:
    return digest(location, version.token, version.instance or "")[:8]
