"""The `ifmatch` command: documents from a shell, and the way to the conformance suite's commands."""

from __future__ import annotations

import sys

from . import arguments, commands, lifetime


def main() -> None:
    given = sys.argv[1:]
    if given and given[0] in arguments.SUITE:
        from importlib.metadata import distribution

        distribution("ifmatch").entry_points.select(group="ifmatch.commands")["conformance"].load()()
    else:
        lifetime.run(commands.perform, arguments.parse(given))
