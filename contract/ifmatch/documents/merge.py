"""A three-way merge of texts that gives up wherever the place of a change is in doubt.

Lines have no identity, so any diff is a guess. Here two lines are the same only under the same headings, and a line
counts as kept only if no likely reading of the diff says otherwise. A change is carried over where the other side kept
all the lines that it replaces, and one on each side of them. A document that parsed on both sides must still parse.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Container, Iterator
from itertools import accumulate, groupby, pairwise, product
from typing import NamedTuple

from .._errors import BadDocument
from ..limits import MAX_MERGED_LINES
from . import formats, text
from ._outline import EDGE, Key, Outline
from .formats import Document, Format
from .text import Cut

_BLOCK = 3
_CHANCE = 20
"""More lines than this do not match by chance."""

_KeyOf = Callable[[int], Key]


class _Run(NamedTuple):
    """Lines of the base that another text still has, `shift` lines further on."""

    start: int
    end: int
    shift: int


class _Hunk(NamedTuple):
    """Lines of the base, and the lines of another text that take their place."""

    start: int
    end: int
    new_start: int
    new_end: int


def merged(
    base: bytes, ours: bytes, theirs: bytes, resource: str = "", content_type: str | None = None
) -> bytes | None:
    """`theirs` with the changes that lead from `base` to `ours`, or None for a conflict.

    The result has the encoding and line ends of `theirs`. Raises `BadDocument` without the `documents` extra.
    """
    if base in (ours, theirs):
        return theirs if ours == base else ours
    read, mine, current = map(text.decode, (base, ours, theirs))
    if read is None or mine is None or current is None or _is_converted(read, mine):
        return None
    old, left, right = (_lines(each.text) for each in (read, mine, current))
    outline = Outline([lines[1:-1] for lines in (old, left, right)], resource)
    (in_base, in_ours, in_theirs), key_of = outline.numbered, outline.key_of
    our_runs, their_runs = _kept(in_base, in_ours, key_of), _kept(in_base, in_theirs, key_of)
    if our_runs is None or their_runs is None:
        return None
    cuts, offsets = [], [0, *accumulate(map(len, right))]
    for start, end, new_start, new_end in _hunks(our_runs):
        run = their_runs[bisect_right(their_runs, start - 1, key=lambda run: run.start) - 1]
        if end >= run.end:
            return None
        cuts.append(Cut(offsets[start + run.shift], offsets[end + run.shift], "".join(left[new_start:new_end])))
    body, declared = current.edited(cuts).encode(), formats.format_of(resource, content_type)
    # A name that says nothing of the format may hold any of them.
    candidates: tuple[Format, ...] = ("json", "yaml", "toml") if declared == "json" else (declared,)
    for format in candidates:
        if _parses(body, format):
            return body
        if _parses(ours, format) and _parses(theirs, format):
            return None
    return body


def _is_converted(read: text.Text, mine: text.Text) -> bool:
    """Whether our side changed the encoding or all line ends, which touches every line."""
    ends = read.line_ends, mine.line_ends
    new_ends = "\n" in mine.text and all(isinstance(each, str) for each in ends) and ends[0] != ends[1]
    return new_ends or (read.encoding, read.bom) != (mine.encoding, mine.bom)


def _lines(whole: str) -> list[str]:
    """The lines with their ends, between two empty ones that stand for the edges of the text."""
    *lines, last = whole.split("\n")
    return ["", *(line + "\n" for line in lines), *([last] if last else []), ""]


def _kept(old: list[int], new: list[int], key_of: _KeyOf) -> list[_Run] | None:
    """The lines that are surely kept. None if the texts differ too much to align them in linear time."""
    try:
        from rapidfuzz.distance import Levenshtein
    except ImportError:
        raise formats.missing_extra("A merge") from None
    growth = len(new) - len(old)
    limit = MAX_MERGED_LINES + abs(growth)
    if (distance := Levenshtein.distance(old, new, score_hint=64, score_cutoff=limit)) > limit:
        return None

    def aligned(one: list[int], other: list[int]) -> list[_Run]:
        blocks = Levenshtein.editops(one, other, score_hint=distance).as_matching_blocks()
        return [_Run(block.a, block.a + block.size, block.b - block.a) for block in blocks if block.size]

    # Where lines repeat, an alignment from the bottom makes other choices than one from the top.
    backward = [_Run(len(old) - e, len(old) - s, growth - shift) for s, e, shift in aligned(old[::-1], new[::-1])]
    runs = list(_agreed(aligned(old, new), backward[::-1]))
    blocks = _inside_records(runs, old, new, key_of)
    doubts = {*_maybe_moved(runs, old, new, key_of), *_maybe_added(runs, old, new), *_maybe_copies(blocks, old, key_of)}
    doubts.update(_maybe_chance(runs, old, new, key_of, blocks))
    return [
        _Run(lines[0], lines[-1] + 1, shift)
        for start, end, shift in runs
        for in_doubt, group in groupby(range(start, end), doubts.__contains__)
        if not in_doubt and (lines := list(group))
    ]


def _agreed(one: list[_Run], other: list[_Run]) -> Iterator[_Run]:
    left = right = 0
    while left < len(one) and right < len(other):
        start, end = max(one[left].start, other[right].start), min(one[left].end, other[right].end)
        if start < end and one[left].shift == other[right].shift:
            yield _Run(start, end, one[left].shift)
        left, right = left + (one[left].end == end), right + (other[right].end == end)


def _maybe_moved(runs: list[_Run], old: list[int], new: list[int], key_of: _KeyOf) -> set[int]:
    """A unique line that the diff shows as removed and as added has moved, and may have taken its neighbours along.

    Those are in doubt, and so is any line that the diff aligned with their new place.
    """
    in_old, in_new, places = Counter(old), Counter(new), {line: index for index, line in enumerate(new)}
    unaligned = (index for hunk in _hunks(runs) for index in range(hunk.start, hunk.end))
    shifts = {at: places[old[at]] - at for at in unaligned if in_old[old[at]] == in_new[old[at]] == 1}
    found, taken = set(shifts), {at + shift for at, shift in shifts.items()}
    for index, step in product(shifts, (1, -1)):
        # One line may have been changed or added as well. Two in a row end the block.
        at, shift, misses = index + step, shifts[index], 0
        while misses < 2 and at not in shifts and EDGE not in (old[at], new[at + shift]):
            # In a list whose lines all have one key, that key tells nothing.
            key = key_of(old[at])
            is_alike = old[at] == new[at + shift] or key_of(new[at + shift]) == key != key_of(old[at - step])
            if not is_alike and step == 1 and old[at : at + _BLOCK] == new[at + shift + 1 : at + shift + 1 + _BLOCK]:
                is_alike, shift = True, shift + 1
            misses = 0 if is_alike else misses + 1
            if not misses:
                found.add(at)
                taken.add(at + shift)
            at += step
    if taken:
        found.update(at for start, end, shift in runs for at in range(start, end) if at + shift in taken)
    return found


def _maybe_added(runs: list[_Run], old: list[int], new: list[int]) -> Iterator[int]:
    """The lines that have a copy in the hunk beside them. Either one may be the line that came or went."""
    in_old, in_new = Counter(old), Counter(new)
    for hunk, (above, below) in zip(_hunks(runs), pairwise(runs), strict=True):
        gone, came = old[hunk.start : hunk.end], new[hunk.new_start : hunk.new_end]
        changed = {*gone, *came}
        for lines in range(above.end - 1, above.start - 1, -1), range(below.start, below.end):
            for at in lines:
                if old[at] == EDGE or not (old[at] in changed or old[at] in (old[at - 1], old[at + 1])):
                    break
                yield at
        # Further off, only a copy of two lines or more, with one that the other text has once, is a reason for doubt.
        pairs = {(one, two) for one, two in pairwise(came) if 1 in (in_old[one], in_old[two])}
        # A block that went may have begun further down, where its first two lines stand again.
        pairs.update((one, two) for one, two in pairwise(gone[:2]) if in_new[one] == in_new[two] == 1)
        for at in (*range(above.start, above.end - 1), *range(below.start, below.end - 1)) if pairs else ():
            if (old[at], old[at + 1]) in pairs:
                yield from (at, at + 1)


def _inside_records(runs: list[_Run], old: list[int], new: list[int], key_of: _KeyOf) -> dict[_Hunk, set[Key]]:
    """Each block that came or went, with its keys, unless it stands between two records.

    If someone copies a record and edits the original, the copy is the better match. The diff then shows a block that
    parts the record's name from its other lines.
    """
    blocks = [hunk for hunk in _hunks(runs) if abs((hunk.end - hunk.start) - (hunk.new_end - hunk.new_start)) >= _BLOCK]
    old_keys = list(map(key_of, old)) if blocks else []
    first_seen = {key: at for at, key in reversed(list(enumerate(old_keys)))}
    found = {}
    for hunk in blocks:
        start, end, new_start, new_end = hunk
        keys = {*old_keys[start:end], *map(key_of, new[new_start:new_end])}
        # A record begins with whichever of its keys comes first in the text. A key that is new may be a name.
        first = min(first_seen.get(key, 0) for key in keys)
        if not (start == 1 or end == len(old) - 1 or (first and old_keys[first] in old_keys[start : end + 1])):
            found[hunk] = keys
    return found


def _maybe_copies(blocks: dict[_Hunk, set[Key]], old: list[int], key_of: _KeyOf) -> Iterator[int]:
    """The lines near one of those blocks that have two of its keys in a row. A blank line has no key."""
    for (start, end, new_start, new_end), keys in blocks.items():
        named = {(heading, key) for heading, key in keys if key.strip()}
        reach = 2 * max(end - start, new_end - new_start)
        for near in range(max(start - reach, 1), start), range(end, min(end + reach, len(old) - 1)):
            for one, two in pairwise(near):
                if len({key_of(old[one]), key_of(old[two])} & named) == 2:
                    yield from (one, two)


def _maybe_chance(
    runs: list[_Run], old: list[int], new: list[int], key_of: _KeyOf, inside_records: Container[_Hunk]
) -> Iterator[int]:
    """After a whole block came or went, common lines may match by chance. A unique one shows where the text resumes.

    It takes two if the new lines may be the start of a block that ends as the old one did.
    """
    in_old, in_new, needed = Counter(old), Counter(new), 0
    for hunk, run in zip(_hunks(runs), runs[1:], strict=True):
        gone = list(map(key_of, old[hunk.start : hunk.end]))
        came = list(map(key_of, new[hunk.new_start : hunk.new_end]))
        is_block = max(len(gone), len(came)) >= _BLOCK
        is_replaced = came != gone and len(gone) >= (1 if is_block else 2)
        goes_on = key_of(old[run.start])[0] in {heading for heading, _ in came}
        needed = max(needed, 2 if goes_on and (is_replaced or hunk in inside_records) else int(is_block))
        for at in range(run.start, run.end):
            needed -= in_old[old[at]] == in_new[old[at]] == 1
            if needed <= 0 or old[at] == EDGE or at == run.start + _CHANCE:
                needed = 0
                break
            yield at


def _hunks(runs: list[_Run]) -> list[_Hunk]:
    return [_Hunk(one.end, two.start, one.end + one.shift, two.start + two.shift) for one, two in pairwise(runs)]


def _parses(body: bytes, format: Format) -> bool:
    """As objects or arrays. Most prose is also valid YAML: one long string."""
    try:
        return any(isinstance(value, dict | list) for value in Document(body, format).values)
    except BadDocument as error:
        if error.reason == "unsupported":
            raise
        return False
