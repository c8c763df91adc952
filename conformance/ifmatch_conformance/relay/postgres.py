"""PostgreSQL at a step of the TCP relay: what its session is set to, and the errors that it can be made to answer.

A statement that raises an error takes the step's place, so the session is as it would be after a real one. Under TLS no
step can be read, and each is left alone.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from .tcp import Flight

# After four bytes of length: a request for TLS, for GSSAPI, or for version 3 of the protocol.
_GREETING = re.compile(rb"\0\0..(\x04\xd2\x16[\x2f\x30]|\0\x03\0)", re.DOTALL)
_READY = re.compile(rb"Z\0\0\0\x05[ITE]\Z")
_WORK = re.compile(rb"\b(SELECT|INSERT|UPDATE|DELETE|MERGE|CALL)\b", re.IGNORECASE)
_COMMIT = re.compile(rb"\0.?(COMMIT|END)\b", re.IGNORECASE | re.DOTALL)
_CANNOT_FAIL = re.compile(rb"\0.?(BEGIN|START|ROLLBACK|DEALLOCATE|RELEASE)\b", re.IGNORECASE | re.DOTALL)
# A time limit may be what is left of a deadline, so only whether there is one counts.
_SETTINGS = """
SELECT '<' || name || ' ' || CASE WHEN unit IS NULL THEN setting WHEN setting = '0' THEN 'off' ELSE 'on' END || '>'
FROM pg_settings WHERE name IN ('lock_timeout', 'statement_timeout', 'synchronous_commit', 'transaction_isolation')
"""


@dataclass(frozen=True, slots=True)
class ServerError:
    words: str
    sqlstate: str
    passing: bool
    """It may be gone at the next try."""


SHUTDOWN = ServerError("terminating connection due to administrator command", "57P01", passing=True)
"""It ends the session, and can follow a commit."""
ERRORS = (
    SHUTDOWN,
    ServerError("canceling statement due to lock timeout", "55P03", passing=True),
    ServerError("deadlock detected", "40P01", passing=True),
    ServerError("canceling statement due to statement timeout", "57014", passing=True),
    ServerError("could not extend file: No space left on device", "53100", passing=False),
    ServerError("permission denied", "42501", passing=False),
    ServerError("cannot execute this in a read-only transaction", "25006", passing=False),
)


def is_greeting(data: bytes) -> bool:
    return _GREETING.match(data) is not None


def in_schema(schema: str, data: bytes) -> bytes:
    """A start-up message, with this schema as the session's whole search path. Other bytes stay as they are."""
    if data[4:7] != b"\0\x03\0" or int.from_bytes(data[:4]) != len(data):
        return data
    message = data[4:-1] + f'search_path\0"{schema}"\0\0'.encode()
    return (len(message) + 4).to_bytes(4) + message


def answer_with(error: ServerError, flight: Flight) -> bool:
    """Have the server raise the error, if it could at this step. Otherwise forward the step, and return False."""
    data, kinds = flight.data, _kinds_in(flight.data) if flight.to_server else b""
    # The client waits for one answer to each Query and each Sync.
    is_request = re.fullmatch(rb"[PBDEC]*[QS]", kinds) is not None
    commits = _COMMIT.search(data) and not _WORK.search(data)
    runs = b"E" in kinds or (b"Q" in kinds and (commits or _WORK.search(data)))
    if error is SHUTDOWN and (is_request or (not flight.to_server and _READY.search(data))):
        statement = "DO $$BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(1); END$$"
    elif is_request and runs and not _CANNOT_FAIL.search(data):
        statement = f"DO $$BEGIN RAISE '{error.words}' USING ERRCODE = '{error.sqlstate}'; END$$"
    else:
        flight.forward()
        return False
    if commits and is_request:
        flight.ask(_query("ROLLBACK"))  # a commit that fails ends its transaction
    flight.replace(_query(statement))
    return True


def settings_at(flight: Flight) -> set[str]:
    """Those under which a request would run, if it stands between two statements. The step cannot go on after this."""
    return {each.decode() for each in re.findall(rb"<([a-z_ ]+)>", flight.ask(_query(_SETTINGS)))}


def _query(statement: str) -> bytes:
    return b"Q" + (len(statement) + 5).to_bytes(4) + statement.encode() + b"\0"


def _kinds_in(data: bytes) -> bytes:
    """The type of each message, or nothing unless these bytes are whole messages."""
    kinds, place = b"", 0
    while place + 5 <= len(data):
        kinds += data[place : place + 1]
        place += 1 + int.from_bytes(data[place + 1 : place + 5])
    return kinds if place == len(data) else b""
