"""What PostgreSQL's errors mean."""

from __future__ import annotations

import re

import psycopg

from ifmatch.driver import Provider, Reason, Rejected
from ifmatch.toolkit.masking import Credentials, excerpt

STANDBY, OTHER_STORE = "IM001", "IM002"
"""The SQLSTATEs that ifmatch's own functions raise."""

_REASONS: dict[str, Reason] = {
    "08": "unreachable",  # connection
    "0A": "unsupported",
    "25006": "forbidden",  # read-only transaction
    "25P03": "unreachable",  # idle in a transaction for too long
    "25P04": "unreachable",  # in a transaction for too long
    "28": "forbidden",  # authorization
    "40": "busy",  # serialization failure, deadlock
    "40003": "unreachable",  # completion unknown
    "42501": "forbidden",  # privileges, row-level security
    "53": "throttled",  # out of memory or connections
    "53100": "too_large",  # disk full
    "54": "too_large",
    "55P03": "busy",  # lock_timeout
    "57": "unreachable",  # shutdown
    "57014": "busy",  # statement_timeout, or cancelled
    "58": "unreachable",  # the server's I/O
    "XX": "unreachable",
    STANDBY: "unreachable",
    OTHER_STORE: "unsupported",
}
"""By SQLSTATE, or else by its class. All others, such as constraints and a trigger's RAISE, are "invalid"."""

_MAY_FOLLOW_COMMIT = ("08", "40003", "57", "58", "XX")
"""A pooler reports a lost server as class 08, and a cancel or a shutdown can come after the commit."""

_ENDS_SESSION = ("08", "25P03", "25P04", "57P")

# libpq gives no SQLSTATE for a connection that failed.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password|pg_hba|permission denied|not permitted|role .* does not"
)
_TURNED_AWAY = re.compile(r"failed: FATAL:")
_NO_ROOM = re.compile(r"too many (clients|connections)|connection slots|no more connections")


def rejection(error: psycopg.Error, credentials: Credentials) -> Rejected:
    # Without the server's DETAIL, which quotes rows that this caller may not be meant to see.
    words = excerpt(credentials.mask(error.diag.message_primary or str(error)))
    if not (state := error.sqlstate):
        return Rejected(_reason_of_client(error), words)
    reason = _REASONS.get(state) or _REASONS.get(state[:2], "invalid")
    return Rejected(reason, words, Provider(code=state), retry_after=0 if state in ("40001", "40P01") else None)


def lost_connection(error: Exception) -> bool:
    """Whether a connection broke or could not be made. A server that turned it away would do so again."""
    if not isinstance(error, psycopg.Error):
        return False
    if error.sqlstate:
        return error.sqlstate.startswith(_ENDS_SESSION)
    return _reason_of_client(error) == "unreachable" and not _TURNED_AWAY.search(str(error))


def rolled_back(error: psycopg.Error) -> bool:
    """Whether an error in answer to a committing request shows that it did not commit."""
    if not error.sqlstate:
        return isinstance(error, psycopg.DataError)  # psycopg could not send a value
    return error.diag.severity_nonlocalized == "ERROR" and not error.sqlstate.startswith(_MAY_FOLLOW_COMMIT)


def _reason_of_client(error: psycopg.Error) -> Reason:
    if not isinstance(error, psycopg.OperationalError):
        return "invalid"
    if _REFUSED_LOGIN.search(str(error)):
        return "forbidden"
    return "throttled" if _NO_ROOM.search(str(error)) else "unreachable"
