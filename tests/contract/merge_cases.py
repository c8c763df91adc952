"""Random concurrent edits of texts in which each line has an identity, so that the right merge is known.

`python -m tests.contract.merge_cases` compares 10,000 of them with `git merge-file`.
"""

import itertools
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ifmatch.documents.merge import merged

STYLES = {
    "services.conf": ("{}:", "  {}"),
    "settings.ini": ("[{}]", "{}"),
    "notes.md": ("## {}", "{}"),
    "plain.log": ("{}", "{}"),
}
"""For each name, how a heading and a line under it are written. In the last, nothing sets a heading apart."""

REPEATED = ["memory 256", "cpu 1", "port 80", "debug off", "replicas 2", "tier web", "retries 3", "timeout 30"]


class Line(NamedTuple):
    identity: int
    text: str
    is_heading: bool = False


class Case:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self.name = self._random.choice(sorted(STYLES))
        self._has_blanks = self._random.random() < 0.5
        self._copied = set()
        self.base = [line for _ in range(self._random.randint(2, 8)) for line in self._section()]
        self.ours = self._edited(self._random.randint(1, 2), LINE_EDITS)
        self.theirs = self._edited(self._random.randint(1, 3), LINE_EDITS * 2 + SECTION_EDITS)

    def bodies(self):
        return [body_of(lines) for lines in (self.base, self.ours, self.theirs)]

    def right(self):
        """Our changes, made in their text between the very lines that we saw. None if those are not all there."""
        if body_of(self.ours) == body_of(self.base):
            return body_of(self.theirs)
        kept = {line.identity for line in self.base} & {line.identity for line in self.ours}
        result, edge = list(self.theirs), [Line(-1, ""), Line(-2, "")]
        base, ours, result = ([edge[0], *lines, edge[1]] for lines in (self.base, self.ours, result))
        anchors = [line for line in base if line.identity in kept or line in edge]
        for above, below in itertools.pairwise(anchors):
            old, new = (lines[lines.index(above) + 1 : lines.index(below)] for lines in (base, ours))
            if body_of(old) == body_of(new):
                continue
            if old:
                start = result.index(old[0]) if old[0] in result else None
            else:
                start = result.index(above) + 1 if above in result else result.index(below) if below in result else None
            if start is None or result[start : start + len(old)] != old:
                return None
            result[start : start + len(old)] = new
        return body_of(result[1:-1])

    def _line(self, text=None, *, is_heading=False):
        number = next(self._numbers)
        text = text or (self._random.choice(REPEATED) if self._random.random() < 0.6 else f"value {number}")
        return Line(number, STYLES[self.name][not is_heading].format(text), is_heading)

    def _heading(self):
        return self._line(f"section{next(self._numbers)}", is_heading=True)

    def _section(self):
        texts = self._random.sample(REPEATED, self._random.randint(2, 6))
        texts = sorted(texts) if self._random.random() < 0.7 else texts
        lines = [self._line(text if self._random.random() < 0.8 else None) for text in texts]
        return [self._heading(), *lines, *([Line(next(self._numbers), "")] if self._has_blanks else [])]

    def _edited(self, count, edits):
        lines = list(self.base)
        for _ in range(count):
            starts = [index for index, line in enumerate(lines) if line.is_heading] + [len(lines)]
            body = [index for index, line in enumerate(lines) if not line.is_heading]
            if body and len(starts) > 1:
                section = self._random.choice(list(itertools.pairwise(starts)))
                self._random.choice(edits)(self, lines, self._random.choice(body), slice(*section), starts)
        return self._with_retyped(lines, lambda line: not line.is_heading)

    def _with_retyped(self, lines, counts):
        """A line that was removed, and written again where it stood, is the same line."""
        old, new = set(self.base), set(lines)
        for gone in (line for line in self.base if line not in new and counts(line)):
            above = self.base[: self.base.index(gone)]
            if (anchor := next((line for line in reversed(above) if line in lines), None)) is None:
                continue
            if any(line.is_heading for line in above[above.index(anchor) + 1 :]):
                continue
            for at in range(start := lines.index(anchor) + 1, len(lines)):
                if lines[at].text != gone.text:
                    if lines[at] in old or lines[at].is_heading:
                        break
                    start = at + 1
                elif lines[at] not in old:
                    lines[start : at + 1] = [gone, *lines[start:at]]
                    break
        return lines

    def change_line(self, lines, at, section, starts):
        old = lines[at].text
        while lines[at].text == old:
            lines[at] = self._line()

    def add_line(self, lines, at, section, starts):
        lines.insert(at + self._random.randint(0, 1), self._line())

    def remove_line(self, lines, at, section, starts):
        del lines[at]

    def reuse_line(self, lines, at, section, starts):
        """Change a line, and write its old text somewhere else."""
        old, lines[at] = lines[at], self._line(f"changed {next(self._numbers)}")
        lines.insert(self._random.randint(1, len(lines)), old._replace(identity=next(self._numbers)))

    def add_section(self, lines, at, section, starts):
        place = self._random.choice(starts)
        lines[place:place] = self._section()

    def copy_section(self, lines, at, section, starts):
        copy = [self._heading(), *(line._replace(identity=next(self._numbers)) for line in lines[section][1:])]
        self._copied.add(lines[section.start])
        place = self._random.choice([section.start, section.stop, self._random.choice(starts)])
        lines[place:place] = copy

    def remove_section(self, lines, at, section, starts):
        # To copy a section and remove the original gives the text of a renamed heading, which nothing can tell apart.
        if lines[section.start] not in self._copied:
            del lines[section]

    def move_section(self, lines, at, section, starts):
        moved = lines[section]
        del lines[section]
        place = self._random.choice([index for index, line in enumerate(lines) if line.is_heading] + [len(lines)])
        lines[place:place] = moved


LINE_EDITS = [Case.change_line, Case.change_line, Case.add_line, Case.remove_line]
SECTION_EDITS = [Case.reuse_line, Case.add_section, Case.copy_section, Case.remove_section, Case.move_section]


def body_of(lines):
    return "".join(f"{line.text}\n" for line in lines).encode()


def git_merged(folder, base, ours, theirs):
    for name, body in {"ours": ours, "base": base, "theirs": theirs}.items():
        Path(folder, name).write_bytes(body)
    done = subprocess.run(["git", "merge-file", "-p", "ours", "base", "theirs"], cwd=folder, capture_output=True)
    return None if done.returncode else done.stdout


def compare(cases):
    seen = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            right, found, git = case.right(), merged(*case.bodies(), case.name), git_merged(folder, *case.bodies())
            seen.update(
                {
                    "git merges": git is not None,
                    "git merges wrongly": git not in (None, right),
                    "ifmatch merges": found is not None,
                    "ifmatch merges wrongly": found not in (None, right),
                    "both merge": None not in (git, found),
                    "both merge, to different texts": None not in (git, found) and git != found,
                }
            )
    for what, number in seen.items():
        print(f"{number:6} {what}")


if __name__ == "__main__":
    compare(map(Case, range(int(sys.argv[1]) if sys.argv[1:] else 10_000)))
