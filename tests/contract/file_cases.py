"""Random concurrent edits of real files, and of flat lists, in which each line has an identity.

`python -m tests.contract.file_cases FILE...` compares 3,000 of them with `git merge-file`.
"""

import itertools
import random
import re
import sys
from pathlib import Path

from .merge_cases import Case, Line, compare

_WORD = re.compile(r"\w+")


def flat_list(pick):
    """Such as a .gitignore or a list of hosts: no headings, some lines repeated, and perhaps in paragraphs."""
    blanks = pick.choice([0, 0.2])
    return ["" if pick.random() < blanks else f"item{pick.randrange(200)}" for _ in range(pick.randint(10, 60))]


def fences(lines):
    return sum(line.text.lstrip().startswith("```") for line in lines)


class FileCase(Case):
    """`files` has each file's name and lines. Half of the edits are within a few lines of one place."""

    def __init__(self, seed, files=()):
        self._random = pick = random.Random(seed)
        self._numbers = itertools.count(1000)
        self.name, texts = pick.choice(files) if files else ("list.log", flat_list(pick))
        self.base = [self._new(text) for text in texts]
        self._place = pick.randrange(len(texts))
        small = [self._change, self._change, self._add, self._remove, self._space]
        blocks = [self._add_block, self._copy_block, self._move_block, self._remove_block, self._replace_block]
        self.ours = self._edited(pick.randint(1, 2), small)
        self.theirs = self._edited(pick.randint(1, 3), small + blocks)

    def _new(self, text):
        return Line(next(self._numbers), text)

    def _edited(self, count, edits):
        lines = list(self.base)
        for _ in range(count):
            edited = list(lines)
            self._random.choice(edits)(edited, self._spot(lines))
            if edited and fences(edited) % 2 == fences(lines) % 2:
                lines = edited
        return self._with_retyped(lines, lambda line: not line.text)

    def _spot(self, lines):
        near = min(max(self._place + self._random.randint(-10, 10), 0), len(lines) - 1)
        return self._random.choice([near, self._random.randrange(len(lines))])

    def _reworded(self, line):
        if not (words := list(_WORD.finditer(line.text))):
            return self._new(line.text and f"{line.text} new{next(self._numbers)}")
        start, end = self._random.choice([words[-1], self._random.choice(words)]).span()
        return self._new(f"{line.text[:start]}new{next(self._numbers)}{line.text[end:]}")

    def _depth(self, line):
        if self.name.endswith(".md") and (title := re.match("#+ ", line.text)):
            return len(title[0]) - 10
        return len(line.text) - len(line.text.lstrip()) if line.text else 1000

    def _end(self, lines, at, siblings=1):
        """Where a line ends, or several in a row, with all that is indented under them."""
        end, depth = at + 1, self._depth(lines[at])
        while lines[at].text and end < len(lines) and self._depth(lines[end]) >= depth:
            siblings -= self._depth(lines[end]) == depth
            if not siblings:
                break
            end += 1
        return end

    def _block(self, lines, at):
        return slice(at, self._end(lines, at, 1 if self._has_children(lines, at) else self._random.randint(2, 6)))

    def _has_children(self, lines, at):
        return any(line.text for line in lines[at + 1 : self._end(lines, at)])

    def _level_with(self, lines, line):
        places = [at for at, other in enumerate(lines) if self._depth(other) == self._depth(line)]
        return self._random.choice(places or [len(lines) - 1])

    def _change(self, lines, at):
        # To copy a block and rename the original gives the same text as to rename the copy.
        is_copied = self._has_children(lines, at) and lines[at].text in self._typed(lines)
        if lines[at].text and not is_copied:
            lines[at] = self._reworded(lines[at])

    def _typed(self, lines):
        return {line.text for line in set(lines) - set(self.base)}

    def _add(self, lines, at):
        lines.insert(self._end(lines, at), self._reworded(lines[at]))

    def _remove(self, lines, at):
        del lines[at : self._end(lines, at)]

    def _space(self, lines, at):
        lines.insert(at, self._new(""))

    def _written_like(self, block):
        """A new block, which has a first line of its own and shares some others with `block`."""
        first, *rest = block
        shared = (self._reworded(line) if line.text and self._random.random() < 0.7 else line for line in rest)
        return [self._reworded(first), *(self._new(line.text) for line in shared)]

    def _add_block(self, lines, at):
        model = self._block(lines, self._level_with(lines, lines[at]))
        lines[at:at] = self._written_like(lines[model])

    def _copy_block(self, lines, at):
        block = self._block(lines, at)
        copy = [self._reworded(lines[at]), *(self._new(line.text) for line in lines[block][1:])]
        original = self._random.choice(lines[block])
        place = self._random.choice([block.start, block.stop, self._level_with(lines, lines[at])])
        lines[place:place] = copy
        if self._random.random() < 0.5:
            self._change(lines, lines.index(original))

    def _move_block(self, lines, at):
        moved = lines[block := self._block(lines, at)]
        del lines[block]
        place = self._level_with(lines, moved[0]) if lines else 0
        lines[place:place] = moved

    def _remove_block(self, lines, at):
        del lines[self._block(lines, at)]

    def _replace_block(self, lines, at):
        block, model = self._block(lines, at), self._block(lines, self._level_with(lines, lines[at]))
        # To write the same lines again in their place changes nothing.
        is_apart = model.stop <= block.start or block.stop <= model.start
        if is_apart and all(line.text != lines[model.start].text for line in lines[block]):
            lines[block] = self._written_like(lines[model])


if __name__ == "__main__":
    given = [(name, Path(name).read_text().splitlines()) for name in sys.argv[1:]]
    compare(FileCase(seed, given) for seed in range(3000))
