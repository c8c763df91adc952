"""The command line. It uses argparse, so that the plain install is enough."""

from __future__ import annotations

import argparse
import sys
from typing import NoReturn

from . import streams
from .endings import NOT_WRITTEN

SUITE = {
    "vet": "Test a store's conditional writes under races and faults.",
    "diff": "Show what changed between two runs of vet.",
    "demo": "Show an update being lost, and then kept.",
    "selftest": "Show which check catches which known-bad variant.",
}
"""The commands that the conformance package parses and runs."""

_STATUSES = """\
Exit status: 0 done; 1 a conflict, or missing; 2 not written, or could not run;
3 unknown. There is no force flag."""
_TRY = f"""\
{", ".join(SUITE)} need the 'conformance' extra.

Try:  ifmatch demo
      ifmatch vet sqlite://
      echo '{{"owner": "A"}}' | ifmatch put sqlite:///tasks.db task.json - --create
      ifmatch edit sqlite:///tasks.db task.json"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        streams.say(message, *self.format_usage().splitlines())
        sys.exit(NOT_WRITTEN)


def parse(given: list[str]) -> argparse.Namespace:
    top = _Parser(
        prog="ifmatch",
        description="Change documents without erasing anyone's change, and test whether a store can.",
        epilog=_TRY,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="store_true", help="Print the version.")
    commands = top.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=_STATUSES,
            formatter_class=top.formatter_class,
            allow_abbrev=False,
        )
        parser.add_argument("url", metavar="URL", help="The store, such as s3://bucket/prefix or sqlite:///tasks.db.")
        if name != "ls":
            parser.add_argument("name", metavar="NAME", help="The document's name in that store.")
        return parser

    version = "The version that the change is based on, from get or from the last write."
    ls = command("ls", "List the names in a store, one on a line.")
    ls.add_argument("prefix", metavar="PREFIX", nargs="?", default="", help="Only the names that begin with this.")
    get = command("get", "Write a document to standard output.")
    get.add_argument("--version-to", metavar="FILE", help="Save its version there. A failed get leaves none.")
    put = command("put", "Create or replace a document, and print its new version.")
    put.add_argument("file", metavar="FILE", help="The new content, or - for standard input.")
    condition = put.add_mutually_exclusive_group(required=True)
    condition.add_argument("--if-version", metavar="V", help=version)
    condition.add_argument("--create", action="store_true", help="The document must not exist yet.")
    patch = command("patch", "Change fields of JSON, YAML or TOML; print the new version.")
    patch.add_argument(
        "patch", metavar="JSON", help="A merge patch, a JSON Patch if it is an array, or - for standard input."
    )
    patch.add_argument("--if-version", metavar="V", help=f"{version} Without it, the current state is patched.")
    delete = command("delete", "Delete a document.")
    delete.add_argument("--if-version", metavar="V", required=True, help=version)
    command("edit", "Open $VISUAL or $EDITOR; merge with changes made meanwhile.")
    for name, summary in SUITE.items():
        commands.add_parser(name, help=summary)

    parsed = top.parse_args(given)
    if parsed.version:
        from importlib.metadata import version as version_of

        print(f"ifmatch {version_of('ifmatch')}")
        sys.exit(0)
    if parsed.command is None or parsed.command in SUITE:
        top.print_help(sys.stderr)
        sys.exit(NOT_WRITTEN)
    return parsed
