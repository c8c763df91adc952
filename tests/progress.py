"""A pytest plugin that says what a run is busy with, where it would be silent for long."""

import contextlib
import os
import signal
import threading
import time

import pytest

QUIET_SECONDS = 10

_tasks = []
"""What is under way and since when, the innermost last."""


@contextlib.contextmanager
def doing(what):
    _tasks.append(task := (what, time.monotonic()))
    try:
        yield
    finally:
        _tasks.remove(task)


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # xdist gives its workers no terminal
        return
    # A descriptor of its own, as pytest captures standard output during a test.
    terminal, over = os.fdopen(os.dup(1), "w"), threading.Event()
    threading.Thread(target=_watch, args=[terminal, over], name="progress", daemon=True).start()
    config.add_cleanup(over.set)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with doing("collecting the tests"):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with doing(f"running {item.nodeid[:150]}"):
        return (yield)


def _watch(terminal, over):
    # Tests that send this process a signal mean it for their own threads.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    told = 0
    with terminal:
        while not over.wait(QUIET_SECONDS / 10):
            tasks, now = _tasks.copy(), time.monotonic()
            if tasks and now - max(tasks[0][1], told) > QUIET_SECONDS:
                what, since = tasks[-1]
                print(f"\n  {what} ({now - since:.0f} s so far) ", end="", file=terminal, flush=True)
                told = now
