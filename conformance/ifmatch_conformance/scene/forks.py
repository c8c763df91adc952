"""Workers that are forked after the connector's import, as a pre-forking server's are. Each opens its own driver."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from ifmatch.driver import Attempt, Committed, Condition
from ifmatch.toolkit import direct, urls

from ..source import Source
from .process import python

_WORKER_SECONDS = 10


def write_in_workers(source: Source, attempts: Sequence[Attempt]) -> list[Condition]:
    """Each attempt is forced by a worker of its own, in turn. Gives the states of those that got through."""
    if not hasattr(os, "fork"):
        return []
    done = subprocess.run(
        **python(f"from {__name__} import serve; serve()", source.environment),
        input=pickle.dumps((source.url, dict(source.options), attempts)),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    return [pickle.loads(bytes.fromhex(line)) for line in done.stdout.decode().split()]


def serve() -> None:
    # What the connector prints must not get among the answers.
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    url, options, attempts = pickle.load(sys.stdin.buffer)
    urls.load("ifmatch.connectors", url)
    for attempt in attempts:
        if os.fork():
            os.wait()
            continue
        signal.alarm(_WORKER_SECONDS)
        with suppress(Exception):
            driver = urls.connect(url, **options)
            if isinstance(direct.forced(driver, attempt), Committed):
                state = direct.condition_in(direct.read(driver, attempt.resource, whole=False))
                os.write(answers, pickle.dumps(state).hex().encode() + b"\n" if state else b"")
            driver.close()
        os._exit(0)
