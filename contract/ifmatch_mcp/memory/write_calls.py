"""Write calls, remembered by their arguments, so a retry finds its first attempt and a cancelled call its result."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from ifmatch import Operation

from .. import limits
from ..results import Result, result
from .fair_cache import FairCache

_NOT_BEGUN = result("not_written", "no", message="The server stopped before it began.", next="Send it again.")


@dataclass(slots=True, eq=False)
class Call:
    """One call, with all its retries."""

    caller: str
    key: str
    """A digest of the tool and its arguments."""
    tool: str
    resource: str
    read_id: str = ""
    """A create has none."""
    paths: str = ""
    """Those of an edit, by which a caller can tell it from others."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    result: Result = field(default_factory=lambda: _NOT_BEGUN)
    sent: bool = False
    """An attempt may have committed. It is set just before one is sent."""
    operation: Operation | None = None
    """That attempt, if it is known by which id the store would have it."""
    version: str | None = None
    """What it produced, if that is known."""
    task: asyncio.Task[Result] | None = None
    """The latest work on it, which runs after all earlier work."""

    @property
    def written(self) -> str:
        return str(self.result["written"])

    @property
    def running(self) -> bool:
        return self.task is not None and not self.task.done()


class WriteCalls:
    def __init__(self, on_forget: Callable[[str, str], None]) -> None:
        """`on_forget` gets the caller and `read_id` of each call that goes, and that may have written."""
        self._on_forget = on_forget
        self._cache: FairCache[Call] = FairCache(limits.WRITES, limits.WRITES, self._evicted)

    def add(self, call: Call) -> None:
        self._cache.put(call.caller, call.key, call)

    def find(self, caller: str, key: str) -> Call | None:
        return self._cache.get(caller, key)

    def newest_first(self, caller: str) -> list[Call]:
        return self._cache.newest_first(caller)

    def _evicted(self, caller: str, call: Call) -> None:
        if call.running or call.written != "no":
            self._on_forget(caller, call.read_id)
