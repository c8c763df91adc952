"""SQLite's fault on the wire: the writing process dies just before its commit, or just after."""

from __future__ import annotations

import os
import pickle
import signal
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from ifmatch import Applied, Driver, Operation, Put, Store
from ifmatch_sqlite import SQLiteDriver

from ...results import Inconclusive
from ...scene import Scene, calls, check
from ...scene.process import python
from ...target import Target
from ...variants import Variant

_LAST_WORDS = b"dying"


@dataclass(frozen=True)
class _Job:
    path: str
    variant: type[Variant] | None
    operation: Operation
    body: bytes
    before_commit: bool


@check(
    "killed-around-commit",
    kind="fault",
    risk="After a crash, a write can be half made, made twice, or reported as not made when it was.",
)
def a_crash_leaves_write_and_receipt_together(scene: Scene) -> None:
    """After a writer is killed just before or after its commit, recovery must commit the write exactly once."""
    assert isinstance(scene.target.driver, SQLiteDriver)
    for moment in ("before", "after"):
        scene.create("first")
        store, change = scene.store(), Put(scene.body("ours"))
        seen = calls.snapshot(scene, store)
        operation = store.operation(scene.name, seen, change)
        with scene.step("killed writer", f"write 'ours', and die {moment} the commit") as step:
            _run(_Job(scene.target.driver.path, scene.variant, operation, change.body, moment == "before"))
            step.result = "killed"
        scene.expect_stored("first" if moment == "before" else "ours")
        recover = partial(store.mutate, scene.name, seen, change, operation_id=operation)
        answer = calls.call(scene, "recover with the saved operation", recover)
        calls.expect(scene, answer, Applied, f"Recovery from a kill {moment} the commit")
        if isinstance(answer, Applied) and answer.from_receipt != (moment == "after"):
            raise scene.failure(f"After a kill {moment} the commit, the ledger and the document disagree.")
        scene.expect_stored("ours")
    scene.note("A kill before the commit left nothing, a kill after it left the receipt, and recovery committed once.")


def _run(job: _Job) -> None:
    program = python(f"from {__name__} import write_and_die; write_and_die()")
    child = subprocess.run(**program, input=pickle.dumps(job), capture_output=True, timeout=60)
    if child.stdout != _LAST_WORDS:
        raise Inconclusive(f"The writing process ended with status {child.returncode} before it came to the commit.")


def write_and_die() -> None:
    job: _Job = pickle.load(sys.stdin.buffer)
    armed = False
    connect = sqlite3.connect

    def traced(*arguments: Any, **options: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda statement: _die() if armed and statement == "COMMIT" else None)
        return connection

    sqlite3.connect = traced  # type: ignore[assignment]
    driver: Driver = SQLiteDriver(job.path)
    armed, operation = job.before_commit, job.operation
    store = Store(job.variant(driver, Target(driver)) if job.variant else driver, actor=operation.actor)
    store.mutate(
        operation.resource, operation.expected_version, Put(job.body), None, operation.id
    ).raise_unless_applied()
    _die()


def _die() -> None:
    os.write(sys.stdout.fileno(), _LAST_WORDS)
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
