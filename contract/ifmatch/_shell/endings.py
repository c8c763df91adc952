"""Exit statuses, and the words that go with them. A next step is a command that can be pasted into a shell."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import dataclass

from .._model.outcomes import Applied, Conflict, MissingPrecondition, Outcome, TargetMissingOrReplaced, UnknownOutcome
from . import streams

DONE, CONFLICT, NOT_WRITTEN, UNKNOWN = range(4)


class Ending(Exception):
    """How a command ends. It is returned, or raised to end early. A negative status is death by that signal."""

    def __init__(self, status: int, *lines: str, version: str | None = None) -> None:
        self.status = status
        self.lines = lines
        self.version = version
        """The new version, for standard output."""


@dataclass(frozen=True, slots=True)
class Document:
    """What a command is about."""

    url: str
    name: str

    def command(self, verb: str, *rest: str, options: tuple[str, ...] = ()) -> str:
        words = [*map(quoted, (self.name, *rest))]
        url = '"$URL"' if streams.may_hold_secret(self.url) else quoted(self.url)
        flags = [*map(quoted, options)]
        if any(word.startswith("-") and word != "-" for word in (self.name, *rest)):
            return " ".join([_program(), verb, *flags, "--", url, *words])
        return " ".join([_program(), verb, url, *words, *flags])


@dataclass(frozen=True, slots=True)
class Write:
    """One conditional write, as a command line."""

    document: Document
    verb: str
    version: str | None
    """None for a create."""
    operand: str | None = None
    """A file, a patch, or `-` for input that cannot be named again."""
    held: bytes | str = b""
    """What `-` stands for: the bytes, or a temporary file that has them."""

    def command(self) -> str:
        condition = ("--create",) if self.version is None else ("--if-version", self.version)
        return self.document.command(self.verb, *([self.operand] if self.operand else []), options=condition)

    def steps_after_doubt(self) -> list[str]:
        """The condition is what makes it safe to send again: the first write to commit ends it for the other."""
        again, look, file = self.command(), self.document.command("get"), self.operand
        if file == "-":  # pasted as it is, it would store whatever came next on standard input
            file = _kept(self.held)
            again += f" < {quoted(file)}"
        if self.verb == "put" and file:
            look += f" | diff - {quoted(file)}"
        return [
            "Send it again under the same condition, and no other:",
            f"  {again}",
            "If that ends with 1, the first write or someone else's has landed. See what is there:",
            f"  {look}",
        ]


def of_outcome(outcome: Outcome, document: Document, write: Write | None) -> Ending:
    """The library's own words name Python calls, so these take their place."""
    name = repr(document.name)
    match outcome:
        case Applied(terminating=True):
            return Ending(DONE, f"{name} is marked for deletion, and stays until its finalizers have run.")
        case Applied(new_version=None) if not (write and write.verb == "delete"):
            return Ending(DONE, f"{name} is written, but its new version is not known. Use get before the next write.")
        case Applied():
            return Ending(DONE, version=outcome.new_version)
        case Conflict() | TargetMissingOrReplaced():
            return Ending(CONFLICT, outcome.detail)
        case MissingPrecondition(operation=None) if write is not None:
            return Ending(
                NOT_WRITTEN,
                f"That is not a version of {name} in this store. Nothing was sent. To read it with its version:",
                "  " + document.command("get", options=("--version-to", "FILE")),
            )
        case MissingPrecondition():
            return Ending(NOT_WRITTEN, outcome.detail)
        case UnknownOutcome():
            assert write is not None
            said = f" (the server said {outcome.provider.status})" if outcome.provider.status else ""
            future = "or may yet be" if outcome.may_still_commit else "and no longer can be"
            doubt = f"Unknown outcome{said}: the change to {name} may have been written, {future}."
            if write.verb == "delete" and outcome.missing:
                return Ending(UNKNOWN, f"Unknown outcome{said}: {name} is gone, by this delete or by another.")
            return Ending(UNKNOWN, doubt, *write.steps_after_doubt())


def of_temporary_folder(error: OSError) -> Ending:
    detail = f"Cannot write to the temporary folder: {error.strerror}. Nothing was sent. Set TMPDIR to another."
    return Ending(NOT_WRITTEN, detail)


def quoted(word: str) -> str:
    """As one word of a shell command that holds no control character."""
    if word.isprintable():
        return shlex.quote(word)
    return "\"$(printf '" + "".join(f"\\{byte:03o}" for byte in os.fsencode(word)) + "')\""


def _kept(held: bytes | str) -> str:
    """A private file that outlasts the command, or else a name for the user to fill in."""
    import tempfile

    try:
        path = os.path.join(tempfile.mkdtemp(prefix="ifmatch-sent-"), "input")
        if isinstance(held, str):
            os.replace(held, path)
        else:
            with open(path, "wb") as file:
                file.write(held)
    except OSError:
        return "FILE_WITH_THE_SAME_INPUT"
    return path


def _program() -> str:
    """As it was started, since its folder need not be in PATH."""
    import shutil

    started = sys.argv[0]
    if os.path.basename(started) != "ifmatch":
        return f"{quoted(sys.executable)} -m ifmatch"
    return "ifmatch" if shutil.which("ifmatch") == started else quoted(os.path.abspath(started))
