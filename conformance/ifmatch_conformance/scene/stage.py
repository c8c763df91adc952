"""What the checks of one run share: the target, the clock, the scratch names, the other process and the server."""

from __future__ import annotations

import itertools
import os
import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ifmatch import Driver
from ifmatch.driver import Attempt
from ifmatch.toolkit import direct, retries

from ..results import Inconclusive, Unsupported
from ..target import Target
from . import server, threads
from .process import ProcessDriver

if TYPE_CHECKING:
    from .postgres import Postgres

_CLEAN_UP_SECONDS = 60


class Stage:
    def __init__(self, target: Target, *, thorough: bool, seconds: float) -> None:
        self.target = target
        self.thorough = thorough
        self._began = time.monotonic()
        self.ends = self._began + seconds
        self.interrupted = False
        self.stopped_by: str | None = None
        """The failed check that ended the run early."""
        self.slow = False
        """Contention makes this server take seconds, so fewer writers meet at a time."""
        self.refuses_true_updates = False
        """The server refuses the validators that it serves, so its refusal of an update proves nothing."""
        self.unreached = False
        """A driver could not be put behind the TCP relay after all."""
        self.crowd: list[Attempt] = []
        """The creates of the many resources that checks of paging and of the ledger share."""
        self.turn = threading.Condition()
        """Held by the `contended` check whose turn it is."""
        self._run = os.urandom(6).hex()
        self._numbers = itertools.count(1)
        self._names: dict[str, None] = {}
        self._process: ProcessDriver | Inconclusive | None = None
        self._is_postgres: bool | None = None
        self._postgres: Postgres | None = None
        self._lock = threading.Lock()
        self.actor = self.new_name()
        """The scope of this run's operation ids. It is a scratch name, so the clean-up is told of it too."""

    def new_name(self) -> str:
        return self.adopt(self.target.name(f"{self._run}-{next(self._numbers)}"))

    def adopt(self, name: str) -> str:
        """Have the clean-up remove a name that begins with a scratch name."""
        self._names[name] = None
        return name

    def disown(self, name: str) -> None:
        """Spare the clean-up a name that the backend cannot hold."""
        del self._names[name]

    def rest(self) -> None:
        """Wait out the backend's write interval. A check whose turn it is lets another work meanwhile."""
        if seconds := self.target.write_interval:
            try:
                self.turn.wait(seconds)
            except RuntimeError:  # this thread does not hold the turn
                time.sleep(seconds)

    def process(self) -> Driver:
        """The driver in another process, which starts at the first call. Raises `Unsupported`."""
        if (source := self.target.source) is None:
            raise Unsupported("The target has no URL from which another process could open this store.")
        with self._lock:
            if self._process is None:
                self.require_time()
                try:
                    self._process = ProcessDriver(source, self.target.guarantees)
                except Inconclusive as error:
                    self._process = error
        if isinstance(self._process, Inconclusive):
            raise Unsupported(str(self._process))
        return self._process

    @property
    def is_postgres(self) -> bool:
        with self._lock:
            if self._is_postgres is None:
                self._is_postgres = server.is_postgres(self.target, self.actor)
            return self._is_postgres

    def postgres(self) -> Postgres:
        """The run's own connection to the server, which opens at the first call. Raises `Unsupported`."""
        if not (self.is_postgres and self.target.source):
            raise Unsupported("Only a PostgreSQL server can be asked directly.")
        if find_spec("psycopg") is None:
            raise Unsupported("To ask the PostgreSQL server directly, install ifmatch[postgres].")
        from .postgres import Postgres

        with self._lock:
            self.require_time()
            self._postgres = self._postgres or Postgres(self.target.source.url)
            return self._postgres

    def close(self) -> None:
        """End the other process, and the run's own connection."""
        if isinstance(self._process, ProcessDriver):
            self._process.close()
        if self._postgres:
            self._postgres.close()

    @property
    def ends_in(self) -> float:
        return self.ends - time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    @property
    def why_over(self) -> str | None:
        if self.interrupted:
            return "The run was interrupted."
        if self.stopped_by:
            return f"The run stopped at the failure of {self.stopped_by}."
        return "The run's time ran out." if time.monotonic() > self.ends else None

    def require_time(self) -> None:
        if why := self.why_over:
            raise Inconclusive(why)

    def clean_up(self) -> list[str]:
        """Remove every scratch resource, and return the names of those that may remain."""
        gone: set[str] = set()

        def remove(name: str) -> None:
            for tries in range(3):
                time.sleep(retries.backoff(tries) if tries else 0)
                with suppress(Exception):  # whatever one name raises, the others must still be removed
                    self.target.clean_up(name)
                with suppress(Exception):
                    if direct.read(self.target.driver, name, whole=False) is None:
                        gone.add(name)
                        return

        removing, before = threads.share(self._names, remove, 8), -1
        while len(gone) > before:  # a slow server gets its time, and a silent one does not
            before = len(gone)
            wait(removing, _CLEAN_UP_SECONDS)
        return [name for name in list(self._names) if name not in gone]
