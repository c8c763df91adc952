"""`ls`, `get`, `put`, `patch` and `delete`."""

from __future__ import annotations

import os
import re
import signal
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from .._errors import printable
from .._model.changes import Change, Delete, Patch
from .._model.outcomes import Snapshot
from .._model.versions import ABSENT
from . import contents, endings, streams
from .endings import DONE, NOT_WRITTEN, Document, Ending, Write
from .lifetime import Job

_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_LONGEST_PATCH_SHOWN = 500
_HOLD_SECONDS = 0.02


def perform(job: Job) -> Ending:
    if job.arguments.command == "edit":
        from .edit import edit

        return edit(job)
    return {"ls": _ls, "get": _get, "put": _put, "patch": _patch, "delete": _delete}[job.arguments.command](job)


def _ls(job: Job) -> Ending:
    on_terminal = streams.is_terminal(sys.stdout)
    lines: list[str] = []
    written_at = 0.0

    def flush() -> None:
        shown = "".join(lines).encode()
        lines.clear()
        _output(shown)

    try:
        for name in job.open().keys(job.arguments.prefix):
            # Another tool may have put a line break in a name, which a script would take for two.
            lines.append((printable(name) if on_terminal or _CONTROL.search(name) else name) + "\n")
            if time.monotonic() > written_at + _HOLD_SECONDS:
                flush()
                written_at = time.monotonic()
    finally:
        flush()
    return Ending(DONE)


def _get(job: Job) -> Ending:
    path = job.arguments.version_to
    if path == "-":
        return Ending(NOT_WRITTEN, "--version-to needs a file, as standard output takes the document.")
    if path is None:
        _show(job.read().body)
        return Ending(DONE)
    with _version_file(path) as file:
        snapshot = job.read(needs_version=True)
        _show(snapshot.body)
        streams.write_all(file, f"{snapshot.version}\n".encode())
    return Ending(DONE)


def _put(job: Job) -> Ending:
    given = job.arguments
    source = contents.Input(given.file, job.clean_up)
    change = source.put(given.url, given.name, creates=given.create)
    if not given.create and source.body is not None:
        change = contents.with_servers_fields(source.body, job.open(), given.name) or change
    return _mutate(job, change, source.path or "-", source.held)


def _delete(job: Job) -> Ending:
    return _mutate(job, Delete())


def _patch(job: Job) -> Ending:
    given = job.arguments
    change, held = contents.patch_of(given.patch)
    operand = given.patch if len(given.patch) <= _LONGEST_PATCH_SHOWN else "-"
    if given.if_version is not None:
        return _mutate(job, change, operand, held)
    write = Write(Document(given.url, given.name), "patch", None, operand, held)

    def plan(current: Snapshot) -> Patch:
        job.write = replace(write, version=current.version)
        return change

    # Not `idempotent`, even for a merge patch: after a lost reply, a second one could undo a later writer's change.
    outcome = job.open().update(given.name, plan)
    return endings.of_outcome(outcome, write.document, job.write)


def _mutate(job: Job, change: Change, operand: str | None = None, held: bytes | str = b"") -> Ending:
    given = job.arguments
    version = None if given.if_version is None else given.if_version.strip()
    store = job.open(create=version is None)
    job.write = write = Write(Document(given.url, given.name), given.command, version, operand, held)
    outcome = store.mutate(given.name, ABSENT if version is None else version, change)
    return endings.of_outcome(outcome, write.document, write)


def _show(body: bytes) -> None:
    """A terminal would obey the control characters in a document, so there they are spelled out."""
    if streams.is_terminal(sys.stdout):
        lines = body.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n").split("\n")
        body = "\n".join(printable(line, keep="\t") for line in lines).encode()
    _output(body)


def _output(data: bytes) -> None:
    try:
        streams.write(data)
    except OSError as error:
        if isinstance(error, BrokenPipeError) and hasattr(signal, "SIGPIPE"):
            raise Ending(-signal.SIGPIPE) from None
        raise Ending(NOT_WRITTEN, f"Cannot write to standard output: {error.strerror}.") from None


@contextmanager
def _version_file(path: str) -> Iterator[int]:
    """It is emptied first, so that not even SIGKILL leaves an older version beside a newer or partial body."""
    file = None
    try:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666)
        yield file
        os.close(file)
    except BaseException as error:
        with suppress(OSError):
            if file is not None:
                os.ftruncate(file, 0)
        with suppress(OSError):
            if file is not None and stat.S_ISREG(os.lstat(path).st_mode):
                os.unlink(path)
        if isinstance(error, OSError):
            raise Ending(NOT_WRITTEN, f"Cannot save the version in {path!r}: {error.strerror}.") from None
        raise
