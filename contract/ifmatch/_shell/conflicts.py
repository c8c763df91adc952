"""Conflict markers, for a person to resolve what `edit` could not merge. A text that still holds one is not stored."""

from __future__ import annotations

import re

from ..documents import text

# Editors know git's form. The labels are our own, so that a text about git's markers can be stored.
_MARKERS = ("<<<<<<< yours (ifmatch edit)", "||||||| original (ifmatch edit)", ">>>>>>> theirs (ifmatch edit)")
_MOST_LINES_ALIGNED = 3000
"""difflib can take quadratic time, so a longer stretch of changes counts as one."""


def marked(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """`theirs`, with each of our changes between markers. None unless all three are text.

    Even a change that overlaps nothing is marked, as the merge may have failed because its place is in doubt.
    """
    original, typed, stored = text.decode(base), text.decode(ours), text.decode(theirs)
    if original is None or typed is None or stored is None:
        return None
    old, mine, other = (re.findall(r".*\n|.+", each.text) for each in (original, typed, stored))
    in_mine, in_other = _places(old, mine), _places(old, other)
    shared = [(line, in_mine[line], in_other[line]) for line in sorted(in_mine.keys() & in_other.keys())]
    lines: list[str] = []
    last = (-1, -1, -1)
    for place in [*shared, (len(old), len(mine), len(other))]:
        was, yours, now = (side[a + 1 : b] for side, a, b in zip((old, mine, other), last, place, strict=True))
        block = [_MARKERS[0], *yours, _MARKERS[1], *was, "=======", *now, _MARKERS[2]]
        lines += now if yours == was else [line.removesuffix("\n") + "\n" for line in block]
        lines += old[place[0] : place[0] + 1]
        last = place
    return stored.edited([text.Cut(0, len(stored.text), "".join(lines))]).encode()


def first_marker(body: bytes) -> int | None:
    """Its line's number."""
    encoding = text.encoding_of(body)
    if not any(marker.encode(encoding) in body for marker in _MARKERS):
        return None
    lines = body.decode(encoding, "replace").removeprefix("\ufeff").splitlines()
    return next((number for number, line in enumerate(lines, 1) if line.strip() in _MARKERS), None)


def _places(old: list[str], new: list[str]) -> dict[int, int]:
    """For each old line that stays, its index among the new ones."""
    from difflib import SequenceMatcher

    head, tail = text.common_ends(old, new)
    runs = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(before), len(after)) <= _MOST_LINES_ALIGNED:
        runs += [
            (head + a, head + b, size) for a, b, size in SequenceMatcher(None, before, after).get_matching_blocks()
        ]
    return {a + step: b + step for a, b, size in runs for step in range(size)}
