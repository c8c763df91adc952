"""Reading and sending straight through a driver, with none of `Store`'s rules."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from functools import partial

from .._errors import NotWritten
from .._model import versions
from .._model.changes import Attributes, Delete, Put, attributes_after, body_of, sets_attributes
from ..driver import Ambiguous, Attempt, Body, Committed, Condition, Driver, Receipt, Record, Refused, Rejected, Reply
from . import retries, signals

__all__ = [
    "JSON",
    "attempt_of",
    "attributes_after",
    "body_of",
    "condition_in",
    "forced",
    "read",
    "send",
    "send_once",
    "send_patiently",
    "sets_attributes",
]

JSON = Attributes("application/json")

_TRIES = 7
# Apache's ETag is weak for a second after a write.
_WEAK_TRIES = 15
_WEAK_PAUSE = 0.2


def attempt_of(
    name: str,
    condition: Condition | None,
    body: bytes | None,
    base: Record | None = None,
    attributes: Attributes = JSON,
) -> Attempt:
    """A put, or with no body a delete, with no trail. It has the attributes of `base`, or else `attributes`.

    Its actor is the name, so that a ledger's entries can be found.
    """
    receipt = Receipt(name, os.urandom(16).hex(), os.urandom(16).hex())
    if body is None:
        return Attempt(name, condition, Delete(), None, receipt, base=base)
    return Attempt(name, condition, Put(body), Body(body), receipt, base.attributes if base else attributes, base=base)


def condition_in(record: Record | None) -> Condition | None:
    """None if the resource is missing or has no strong validator."""
    if record is None or record.token is None or not versions.is_strong(record.token):
        return None
    return Condition(record.token, record.instance)


def read(driver: Driver, resource: str, *, whole: bool = True, strong: bool = False) -> Record | None:
    """The driver's `read`, or its `head` unless `whole`, tried again after a failure that may pass.

    With `strong`, it waits a little for a strong validator.
    """
    fetch = partial(driver.read if whole else driver.head, resource)
    record = retries.retried(fetch, backs_off=driver.backs_off)
    for _ in range(_WEAK_TRIES if strong else 0):
        if record is None or condition_in(record):
            break
        time.sleep(_WEAK_PAUSE)
        record = retries.retried(fetch)
    return record


def send(driver: Driver, attempt: Attempt) -> Reply:
    """The driver's reply, or `NotWritten`. Any other failure may have come after the commit."""
    try:
        reply: object = driver.write(attempt)
    except Exception as error:
        signals.reraise(error)
        if isinstance(error, NotWritten):
            raise
        # Only the type: the text of an SDK's error can hold a signed URL.
        return Ambiguous(f"the connector raised {type(error).__name__}")
    return reply if isinstance(reply, Reply) else Ambiguous(f"the connector's `write` returned {type(reply).__name__}")


def send_once(driver: Driver, attempt: Attempt) -> Reply:
    """`send`, with `NotWritten` as a reply too."""
    try:
        return send(driver, attempt)
    except NotWritten as error:
        return Rejected(error.reason, error.detail, error.provider)


def send_patiently(driver: Driver, attempt: Attempt) -> Reply:
    """Send, and send again under the same condition for as long as the server asks to wait, within bounds."""
    for tries in range(1, _TRIES):
        reply = send_once(driver, attempt)
        if not isinstance(reply, Rejected) or reply.retry_after is None:
            return reply
        retries.pause(min(tries, 4), min(reply.retry_after, 2))
    return send_once(driver, attempt)


def forced(driver: Driver, attempt: Attempt) -> Reply:
    """Make the change whatever the resource holds, by putting a fresh token on it. For scratch resources only."""
    refused: list[Condition | None] = []
    while True:
        current = read(driver, attempt.resource, strong=True, whole=False)
        condition = condition_in(current)
        if current is None and attempt.body is None:
            return Committed()
        if current is not None and condition is None:
            return Rejected("unsupported", "the server gives no strong validator")
        reply = send_patiently(driver, replace(attempt, condition=condition, base=current))
        if not isinstance(reply, Refused) or refused.count(condition) == 2 or len(refused) == 100:
            return reply
        refused.append(condition)
