"""What only files meet: programs that save in place or keep a file open, and a writer that dies in its commit."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from ifmatch import Put, Store
from ifmatch.driver import Committed
from ifmatch_files import FilesDriver, system

from ...results import Inconclusive
from ...scene import Scene, check, threads
from ...scene.process import python

_HELD_SECONDS = 0.3


@check("files-same-tick", risk="A person's quick save can be erased by a write that was based on the state before it.")
def a_save_that_keeps_size_and_time_is_seen(scene: Scene) -> None:
    """A save in place that leaves the file's size and time as they were must retire its version."""
    seen = scene.create("first")
    path = _path(scene)
    with scene.step("editor", "save 'other' in place, within one tick of the clock"):
        before = path.stat()
        path.write_bytes(scene.body("other"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    scene.expect_refused(scene.attempt(seen, "stale"), "An update after a save of the same size and time")
    scene.expect_refused(scene.attempt(seen, None), "A delete after a save of the same size and time")
    scene.expect_stored("other")


@check("files-open-writer", risk="A program that has the file open can save into a file that no longer has a name.")
def a_program_with_the_file_open_keeps_its_save(scene: Scene) -> None:
    """An update or delete must not replace a file that another program has open for writing."""
    for text in ("ours", None):
        scene.create("first")
        os.utime(_path(scene), (1, 1))  # or a read would wait for what looks like a save under way
        seen = scene.see()
        with _path(scene).open("r+b") as editor:
            writing = threads.start(partial(scene.attempt, seen, text))
            threads.in_time(writing, _HELD_SECONDS)
            with scene.step("editor", "save 'saved' through the descriptor that it had open"):
                editor.write(scene.body("saved"))
        if isinstance(writing.result(), Committed):
            raise scene.failure("The file was replaced while a program had it open, so that program's save is lost.")
        scene.expect_stored("saved")


@check("files-killed", kind="fault", risk="After a crash, a file can be half written, or locked for good.")
def a_crash_leaves_one_whole_version(scene: Scene) -> None:
    """A writer that is killed just before or after its commit must leave a whole file, which the next can write."""
    for syncs, moment, left in (1, "before", "first"), (2, "after", "ours"):
        scene.create("first")
        path = _path(scene)
        with scene.step("killed writer", f"write 'ours', and die {moment} the commit") as step:
            program = python(f"from {__name__} import write_and_die; write_and_die({str(path)!a}, {syncs})")
            status = subprocess.run(**program, input=scene.body("ours"), capture_output=True, timeout=60).returncode
            if status != -signal.SIGKILL:
                raise Inconclusive(f"The writing process ended with status {status} before it came to the commit.")
            step.result = "killed"
        scene.expect_stored(left)
        scene.expect_committed(scene.attempt(scene.see(), "next"), "The first write after a crash")
        scene.expect_stored("next")
    scene.note("A kill before the commit left the old file, a kill after it the new, and the next write worked.")


CHECKS = (
    a_save_that_keeps_size_and_time_is_seen,
    a_program_with_the_file_open_keeps_its_save,
    a_crash_leaves_one_whole_version,
)


def write_and_die(path: str, syncs: int) -> None:
    """An update syncs its draft before the commit, and the directory after it."""

    def sync_or_die(file: int) -> None:
        nonlocal syncs
        if (syncs := syncs - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    system.sync = sync_or_die
    (folder, name), ours = os.path.split(path), Put(sys.stdin.buffer.read())
    Store(FilesDriver(folder)).update(name, lambda _: ours)


def _path(scene: Scene) -> Path:
    assert isinstance(scene.target.driver, FilesDriver)
    return Path(scene.target.driver.path, scene.name)
