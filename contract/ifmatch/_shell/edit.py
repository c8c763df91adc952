"""`edit`: the editor, the write, and the folder in which the typed text stays until it is known to be stored."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from .._model.changes import NoChange, Put
from .._model.outcomes import Applied, Conflict, Snapshot, TargetMissingOrReplaced
from ..documents import text
from . import conflicts, contents, endings, streams
from .endings import CONFLICT, DONE, NOT_WRITTEN, UNKNOWN, Document, Ending, Write, quoted
from .lifetime import Job
from .merging import Overlap, View

_LONGEST_FILE_NAME = 60


def edit(job: Job) -> Ending:
    editor = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    if not (editor or streams.is_terminal(sys.stdin)):
        return Ending(NOT_WRITTEN, "There is no terminal for vi. Set VISUAL or EDITOR to the editor's command.")
    view = View(job.read(needs_version=True), job.open().guarantees)
    try:
        session = _Session(job, view)
    except OSError as error:
        return endings.of_temporary_folder(error)
    job.last_words = session.last_words
    return session.run(editor or "vi")


class _Session:
    def __init__(self, job: Job, view: View) -> None:
        self._job, self._view = job, view
        self._document = Document(job.arguments.url, job.arguments.name)
        self._file_name = _file_name(view)
        self._folder = tempfile.mkdtemp(prefix="ifmatch-edit-")
        self._path = self._keep("", view.text)
        self._settled = view.text
        """The file's content that needs no keeping."""
        self._sent = b""
        self._editor_runs = False
        self._current: Snapshot | None = view.snapshot
        """The latest state seen. None if the document is gone."""

    def run(self, editor: str) -> Ending:
        view, name = self._view, repr(self._document.name)
        # Said now, since nothing can be said after SIGKILL or once the terminal has gone.
        streams.say(f"Editing {name} in {self._path}")
        if status := self._run_editor(editor):
            how = f"ended with status {status}" if status > 0 else f"was stopped by signal {-status}"
            return Ending(NOT_WRITTEN, f"The editor {how}. Nothing was written.")
        if (saved := self._saved()) is None:
            return Ending(NOT_WRITTEN, f"The editor left no readable file at {self._path}. Nothing was written.")
        if view.text and saved != view.text and _is_empty(saved):
            return Ending(NOT_WRITTEN, "An empty file cancels the edit. Nothing was written.")
        typed = view.as_saved(saved) if saved != view.text else saved
        if typed != view.text and (fault := self._fault_in(typed)):
            return Ending(NOT_WRITTEN, f"The edited text {fault}. Nothing was written. Correct it before you save it.")
        ending = Ending(DONE, "No change. Nothing was written.") if view.is_unchanged(typed) else self._write(typed)
        if ending.status == DONE:
            self._settled = saved
        return ending

    def _fault_in(self, typed: bytes) -> str | None:
        if text.decode(typed) is None and self._view.text and text.decode(self._view.text):
            return "is no longer Unicode text, as when it is saved in Latin-1"
        if (line := conflicts.first_marker(typed)) and not conflicts.first_marker(self._view.text):
            return f"has a conflict marker on line {line}"
        cause = self._view.syntax_error(typed)
        return cause and f"no longer parses: {cause}"

    def last_words(self, ending: Ending) -> list[str]:
        saved = self._saved()
        if saved == self._settled != self._view.text:
            shutil.rmtree(self._folder, ignore_errors=True)
            return []
        if saved is not None and (saved == self._settled or _is_empty(saved)) and not self._editor_runs:
            with suppress(OSError):
                os.unlink(self._path)
                os.rmdir(self._folder)
                return []
            # What else is there is the editor's, such as a swap file with text that was never saved.
            return [] if ending.status == DONE else [f"The editor's own files are in {self._folder}"]
        if saved is None and not self._editor_runs:
            return [f"Whatever else the editor saved is in {self._folder}"]
        kept = f"Your text is kept in {self._path}"
        if ending.status == DONE:
            return [f"The editor saved again after it had returned, and that was not written. {kept}"]
        if ending.status == UNKNOWN:
            return [kept]
        try:
            return [kept, *self._steps(saved, is_conflict=ending.status == CONFLICT)]
        except Exception:  # as on a full disk. The file itself can still be named
            return [kept, "To save it:", f"  {self._put(self._view.snapshot.version, self._path).command()}"]

    def _steps(self, saved: bytes | None, *, is_conflict: bool) -> list[str]:
        view, current = self._view, self._current
        if saved is not None and not self._editor_runs and (typed := view.as_saved(saved)) != saved:
            os.replace(self._keep("saved.", typed), self._path)
        if current is None:
            return ["To create the document again:", f"  {self._put(None, self._path).command()}"]
        theirs = view.of(current.body)
        if not is_conflict and theirs == view.text:
            when = "Once the editor has ended, to save it:" if self._editor_runs else "To save it:"
            return [when, f"  {self._put(current.version, self._path).command()}"]
        if not is_conflict and self._job.write is not None:
            path = self._keep("merged.", view.of(self._sent))
            return [
                "To save it, merged with what changed meanwhile:",
                f"  {self._put(current.version, path).command()}",
            ]
        marked = conflicts.marked(view.text, self._saved() or b"", theirs)
        # `put` looks for markers only in what it holds in memory.
        if marked is None or len(marked) > contents.IN_MEMORY:
            return [
                "See what you changed, and make that change again in the current document:",
                f"  diff -u {quoted(self._keep('base.', view.text))} {quoted(self._path)}",
                f"  {self._document.command('edit')}",
            ]
        path = self._keep("conflict.", marked)
        return [
            f"The current text, with each of your changes between conflict markers, is in {path}",
            "Resolve them there, and then save it. This writes nothing while a marker is left:",
            f"  {self._put(current.version, path).command()}",
        ]

    def _write(self, typed: bytes) -> Ending:
        job, view, name = self._job, self._view, repr(self._document.name)

        def plan(current: Snapshot) -> Put | NoChange:
            job.write, self._current = None, current  # a plan runs again only if its last write never commits
            if current.instance != view.snapshot.instance:
                raise Ending(CONFLICT, f"{name} was deleted and created again meanwhile. Nothing was written.")
            try:
                body = view.moved_onto(current, typed)
            except Overlap as overlap:
                raise Ending(CONFLICT, f"{name} changed meanwhile {overlap}. Nothing was written.") from None
            if body == current.body:
                return NoChange()
            self._sent = body
            job.write = self._put(current.version, self._keep("sent.", body))
            return contents.stamped_as_asked(Put(body), self._document.url)

        outcome = job.open().update(self._document.name, plan)
        if isinstance(outcome, Applied) and outcome.no_change:
            return Ending(DONE, f"{name} already holds this change. Nothing was written.")
        if isinstance(outcome, TargetMissingOrReplaced):
            self._current = outcome.current
        elif isinstance(outcome, Conflict):
            self._current = outcome.current or self._current
        ending = endings.of_outcome(outcome, self._document, job.write)
        if ending.status == DONE and self._current and view.of(self._current.body) != view.text:
            ending.lines = (f"{name} changed meanwhile. Both changes are kept.", *ending.lines)
        return ending

    def _run_editor(self, editor: str) -> int:
        """As git does, `sh` reads the command, so it can have arguments and quotes."""
        command = quoted(editor) if os.path.isfile(editor) and os.sep in editor else editor
        # A terminal sends Ctrl-C to the editor too, and editors such as ed go on after it.
        left_to_editor = [signal.SIGINT, signal.SIGQUIT] if _is_in_foreground() else []
        handlers = {number: signal.signal(number, lambda *_: None) for number in left_to_editor}
        self._editor_runs = True
        try:
            # If a signal ends the wait, the editor is left running: it may hold text that is not saved yet.
            status = subprocess.Popen(["/bin/sh", "-c", f'trap : INT QUIT; {command} "$@"', "sh", self._path]).wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        self._editor_runs = False
        return status

    def _saved(self) -> bytes | None:
        try:
            with open(self._path, "rb") as file:
                return file.read()
        except OSError:
            return None

    def _keep(self, prefix: str, body: bytes) -> str:
        path = os.path.join(self._folder, prefix + self._file_name)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(body)
        return path

    def _put(self, version: str | None, path: str) -> Write:
        return Write(self._document, "put", version, path)


def _file_name(view: View) -> str:
    """The name's last part, with an ending from which the editor can tell the format."""
    name = re.sub(r"[^A-Za-z0-9._-]", "_", view.snapshot.resource.rpartition("/")[2])[-_LONGEST_FILE_NAME:]
    content_type = view.snapshot.attributes.content_type or ""
    if view.is_rendered or ("." not in name and view.format in content_type):
        return f"{name.removesuffix(f'.{view.format}')}.{view.format}"
    return name


def _is_empty(saved: bytes) -> bool:
    """An editor leaves the byte-order mark in a file that was emptied, and some leave a line end."""
    found = text.decode(saved)
    return found is not None and not found.text.strip("\n")


def _is_in_foreground() -> bool:
    """Whether the editor can be using the terminal that would send a Ctrl-C."""
    try:
        return os.tcgetpgrp(streams.descriptor(sys.stdin)) == os.getpgrp()
    except OSError:
        return False
