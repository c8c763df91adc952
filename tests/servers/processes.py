"""Runs a server on loopback for the length of a `with` block."""

import contextlib
import fcntl
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from ..progress import doing

_reserved = []


def free_port():
    """A port below the range that the kernel hands to clients, kept from other test processes by a file lock."""
    folder = Path(tempfile.gettempdir()) / f"ifmatch-test-ports-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    for port in random.SystemRandom().sample(range(20000, 30000), 200):
        lock = (folder / str(port)).open("w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            lock.close()
        else:
            _reserved.append(lock)
            return port
    raise RuntimeError("no free port on 127.0.0.1")


@contextlib.contextmanager
def running(command, folder, *, ready, env=None, seconds=120):
    """Start `command` in `folder`, and wait until `ready()` stops raising. It should make a real request."""
    log = Path(folder) / f"{Path(command[0]).name}.log"
    with log.open("ab") as output:
        process = subprocess.Popen(
            [str(part) for part in command],
            cwd=folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with doing(f"waiting for {log.stem} to start"):
            _await_start(process, ready, log, time.monotonic() + seconds)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _await_start(process, ready, log, deadline):
    while True:
        try:
            return ready()
        except Exception as error:
            if process.poll() is not None or time.monotonic() > deadline:
                tail = log.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{process.args[0]} did not start:\n{tail}") from error
            time.sleep(0.1)
