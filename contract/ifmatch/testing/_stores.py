"""The real `Store` and `AsyncStore`, on a backend in memory."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from .._async.store import AsyncStore
from .._errors import OpenFailed
from .._events import Event
from .._model.changes import Change, Put
from .._store import Store
from ..driver import Guarantees
from ._backends import BackendName, backend_of
from ._driver import MemoryDriver
from ._faults import Faults, FaultyDriver, RivalChange, UnfiredFault


class MemoryStore(Store):
    """A `Store` that behaves as on `backend`. Closing it raises `UnfiredFault` if one of its `faults` is unmet."""

    def __init__(
        self, backend: BackendName | Guarantees, documents: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        """`documents` maps names to bytes, text, a `Put` or any other JSON value. `options` are `Store`'s."""
        if not (documents is None or isinstance(documents, Mapping)):
            raise OpenFailed("`documents` is a dict from each resource's name to what it holds.")
        memory = MemoryDriver(backend)
        self._options = {"trust": True, "stamp": backend_of(backend).stamp} | options
        rival = Store(memory, actor="rival", trust=True, share=False, stamp=self._options["stamp"])
        self.rival = rival
        """Another process's store on the same resources, which no fault strikes."""
        self.faults = faults = Faults(memory, _Rivals(memory, rival).write)
        driver = FaultyDriver(memory, faults)
        super().__init__(driver, **_watched(faults, self._options))
        for name, value in (documents or {}).items():
            put = value if isinstance(value, Put) else Put(value) if isinstance(value, bytes | str) else Put.json(value)
            _change(rival, name, put)
        weakref.finalize(driver, _warn_of_unfired, faults)

    def restarted(self, **options: Any) -> Store:
        """A store on the same resources and with the same faults, which remembers nothing, as after a crash."""
        return Store(self.driver, **_watched(self.faults, self._options | options))

    def close(self) -> None:
        super().close()
        self.faults.check()

    def __exit__(self, *exc_info: object) -> None:
        try:
            self.close()
        except UnfiredFault as unfired:
            _report(unfired, exc_info)


class AsyncMemoryStore(AsyncStore):
    """The same for asyncio. Its `store` is the `MemoryStore`."""

    store: MemoryStore

    def __init__(
        self,
        backend: BackendName | Guarantees,
        documents: Mapping[str, Any] | None = None,
        *,
        threads: int = 64,
        **options: Any,
    ) -> None:
        super().__init__(MemoryStore(backend, documents, **options), threads=threads)
        self.faults = self.store.faults
        self.rival = self.store.rival

    def restarted(self, **options: Any) -> AsyncStore:
        return AsyncStore(self.store.restarted(**options))

    @classmethod
    async def open(cls, url: str, *, threads: int = 64, **options: Any) -> Self:
        raise OpenFailed("A memory store has no URL. Call AsyncMemoryStore(backend).")

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await self.close()
        except UnfiredFault as unfired:
            _report(unfired, exc_info)


class _Rivals:
    def __init__(self, memory: MemoryDriver, rival: Store) -> None:
        self._memory = memory
        self._rival = rival
        self._outsider = Store(memory, actor="outsider", trust=True, share=False, trail=False)

    def write(self, resource: str, change: RivalChange, outside: bool) -> None:
        records = self._memory.records
        before = records.get(resource)
        _change(self._outsider if outside else self._rival, resource, change)
        with self._memory.lock:
            if outside and (after := records.get(resource)) and after is not before:
                records[resource] = replace(after, trail="")


def _change(store: Store, resource: str, change: RivalChange) -> None:
    plan = (lambda seen: change) if isinstance(change, Change) else change
    store.update(resource, plan, create=True).raise_unless_applied()


def _watched(faults: Faults, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with a listener that brings a resource back once a call has ended in doubt over it."""
    listener = options.get("on_event")
    if not (listener is None or callable(listener)):
        return options  # which `Store` refuses

    def on_event(event: Event) -> None:
        if event.status in ("unknown_outcome", "error"):
            faults._away.discard(event.resource)
        if listener is not None:
            listener(event)

    return options | {"on_event": on_event}


def _report(unfired: UnfiredFault, exc_info: tuple[object, ...]) -> None:
    """An exception that is leaving the block says more, but `pytest.raises` may swallow it."""
    if not any(exc_info):
        raise unfired
    warnings.warn(str(unfired), RuntimeWarning, stacklevel=3)


def _warn_of_unfired(faults: Faults) -> None:
    try:
        faults.check()
    except UnfiredFault as unfired:
        warnings.warn(f"A memory store was never closed. {unfired}", RuntimeWarning, stacklevel=1)
