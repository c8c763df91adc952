"""Numbers for the lines of texts that are to be compared. Two lines are the same only under the same headings."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ._syntax import after

EDGE = 0
"""The number of a text's start, and of its end."""

Key = tuple[int, str]
"""The number of a line's heading, and a comment's mark, what precedes `:` or `=`, or else the line's first word."""

_KEY = re.compile(r"\s*+(?:#|//)|[^:=]*+(?=[:=])|\W*+[^\W\d]*+")
_SECTION = re.compile(r"\[.*\]\s*(?:[#;].*)?$")
_TITLE = re.compile(r"#{1,6}(?= )")
_FENCE = re.compile(r" *+(?:```[^`]*+$|~~~)")
_PROSE = re.compile(r"(?i)(?:^|/)[^./]*$|\.(?:md|mdx|markdown|txt)$")
_MARKDOWN = re.compile(r"(?i)\.(?:md|mdx|markdown)$")
_DECLARED = re.compile(r"[ \t]*+(?:[\w:<>,\[\]]++(?<!:)[ *&]++)++[\w:]++(?=\()")
_COMMENTED_KEY = re.compile(r"( *+[\w./-]++:)[ \t]++#")
_FENCED = 1000


class Outline:
    """A line's headings are the titles, the `[section]` and the less indented lines above it."""

    def __init__(self, texts: Sequence[Sequence[str]], resource: str) -> None:
        # Outside prose, a # begins a comment.
        self._has_titles = bool(_PROSE.search(resource) and any(map(_TITLE.match, texts[0])))
        self._is_markdown = bool(_MARKDOWN.search(resource))
        self._overloaded = {
            name for lines in texts for name, count in Counter(map(_declared, lines)).items() if count > 1
        }
        ranks = [list(self._ranks(lines)) for lines in texts]
        # A document's only main title tells none of its sections from another.
        if self._is_markdown and all(each.count(_title_rank(1)) == 1 for each in ranks):
            ranks = [[_title_rank(2) if rank == _title_rank(1) else rank for rank in each] for each in ranks]
        self._numbers = {(0, ""): EDGE}
        self.numbered = list(map(self._numbered, texts, ranks))
        """For each text, the numbers of its lines between two `EDGE`s."""
        self._lines = list(self._numbers)

    def key_of(self, number: int) -> Key:
        heading, line = self._lines[number]
        return heading, line[: after(_KEY, line, 0)]

    def _numbered(self, lines: Sequence[str], ranks: Sequence[int | None]) -> list[int]:
        numbers, found, above, heading = self._numbers, [EDGE], [(-99, 0)], 0
        for line, rank in zip(lines, ranks, strict=True):
            if rank is not None:
                while above[-1][0] >= rank:
                    above.pop()
                heading = above[-1][1]
            found.append(number := numbers.setdefault((heading, line), len(numbers)))
            if rank is not None:
                if (name := self._name(line)) is not line:
                    number = numbers.setdefault((heading, name), len(numbers))
                above.append((rank, number))
        return [*found, EDGE]

    def _name(self, line: str) -> str:
        """What makes a heading the same one: not a key's comment, nor the parameters of a function."""
        if "#" in line and (key := _COMMENTED_KEY.match(line)):
            return key[1] + "\n"
        return name if (name := _declared(line)) and name not in self._overloaded else line

    def _ranks(self, lines: Sequence[str]) -> Iterator[int | None]:
        """A line stands under the nearest one above it of a lower rank. A blank line or a comment has none."""
        is_fenced = False
        for line in lines:
            rank = self._rank(line)
            is_fence = self._is_markdown and bool(_FENCE.match(line))
            # Nothing in a block of code is a heading for what follows the block.
            yield rank + _FENCED if is_fenced and not is_fence and rank is not None else rank
            is_fenced ^= is_fence

    def _rank(self, line: str) -> int | None:
        content = line.lstrip()
        if self._has_titles and (title := _TITLE.match(line)):
            return _title_rank(len(title[0]))
        if not content or content.startswith(("#", "//")):
            return None
        # YAML lets a list stand in the column of its key.
        return -1 if _SECTION.match(line) else 2 * (len(line) - len(content)) + content.startswith("- ")


def _title_rank(level: int) -> int:
    return level - 10


def _declared(line: str) -> str:
    """The name that a line of code declares, such as `def load`."""
    return line[: after(_DECLARED, line, 0)] if "(" in line else ""
