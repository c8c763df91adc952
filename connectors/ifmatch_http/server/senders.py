"""Which actors have sent an operation.

Each actor has its own keys, so a ledger with no entry under one actor says nothing about another. A client that asks
with other credentials than it wrote with must not hear "never committed". So an operation, known by its key and its
Ifmatch-Request, has two more entries in the ledger, each kept by whoever comes first:

    first     the first actor to send the operation, or to seal it
    others    "sent", if another actor has sent it too; or "barred" by the first actor, after which no other can
"""

from __future__ import annotations

from starlette.exceptions import HTTPException

from ifmatch import Store
from ifmatch.driver import LedgerEntry, Receipt
from ifmatch.toolkit.formats import digest

from . import problems

# No caller can have this name, so no client can write or seal these entries as keys of its own.
_NOBODY = ""


class Senders:
    def __init__(self, store: Store, resource: str, key: str, label: str) -> None:
        self._store = store
        self._resource = resource
        self._operation = digest(resource, key, label)
        self._me = digest(store.actor)

    def join(self) -> bool:
        """Record that this actor sends the operation. False if another actor has barred that."""
        return self._holds("first", self._me) is not False or self._holds("others", "sent") is not False

    def bar_others(self) -> bool:
        """Whether no other actor has sent the operation, and none ever can."""
        return bool(self._holds("first", self._me) and self._holds("others", "barred"))

    def _holds(self, entry: str, value: str) -> bool | None:
        """Whether the entry has this value, which it gets if it had none. None if the ledger cannot seal."""
        receipt = Receipt(_NOBODY, f"ifmatch-http.{entry}.{self._operation}", value)
        found = look_up(self._store, self._resource, receipt, seal=True)
        return None if found is None else found.request == value


def look_up(store: Store, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
    try:
        return store.driver.lookup(resource, receipt, seal=seal)
    except Exception as error:
        problems.log.warning("The ledger cannot be read: %s", type(error).__name__)
        raise HTTPException(503, "The ledger cannot be read, so what became of this key is not known.") from None
