"""Error replies (RFC 9457). A 4xx promises that nothing was written, so whatever leaves doubt is a 5xx."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from http.client import responses

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from ifmatch import NotWritten, ReadFailed
from ifmatch.driver import Reason

log = logging.getLogger("ifmatch.http.server")

_STATUSES: dict[Reason, int] = {
    "forbidden": 403,
    "too_large": 413,
    "invalid": 422,
    "busy": 423,
    "throttled": 429,
    "unsupported": 501,
    "unenforced": 501,
    "unreachable": 503,
}

# The one cause that speaks only of the client's request and the document. Any other may name a table, a path or a host.
_BAD_PATCH = ("the patch cannot be applied", "the patch nests")
# Only a read shows that a name does not fit a table's key. The SQLSTATEs are PostgreSQL's for a bad number or date.
_BAD_KEY = ("the name of that row is written", "a row's name has")
_BAD_KEY_STATES = ("22003", "22007", "22008", "22P02")
_NO_FILE = ("is a directory", "is not a regular file")
_CLOSED = "its id is now closed; use a new id"


def reply(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    problem = {"detail": detail, "title": responses.get(status, "Error"), "status": status}
    return JSONResponse(problem, status, headers, "application/problem+json")


def reply_to(error: HTTPException | ReadFailed) -> Response:
    problem = read_failed(error) if isinstance(error, ReadFailed) else error
    return reply(problem.status_code, problem.detail, problem.headers)


class KeyReused(HTTPException):
    def __init__(self) -> None:
        super().__init__(422, "This Idempotency-Key was already used for another request. Nothing was written.")


def key_closed() -> HTTPException:
    # The connector knows a spent key by the word "already".
    cause = "This Idempotency-Key is already closed, as its request was refused or given up"
    return HTTPException(422, f"{cause}. Nothing was written. Send a new key.")


def not_written(error: NotWritten) -> HTTPException:
    if error.reason == "operation_id_reused":
        return KeyReused()
    if error.detail.endswith(_CLOSED):
        return key_closed()
    if error.detail.startswith(_BAD_PATCH):
        return HTTPException(_STATUSES[error.reason], str(error))
    return _withheld(error, _STATUSES[error.reason], "Nothing was written")


def read_failed(error: ReadFailed) -> HTTPException:
    is_bad_key = error.detail.startswith(_BAD_KEY) or error.provider.code in _BAD_KEY_STATES
    if error.reason == "invalid" and (is_bad_key or error.detail.endswith(_NO_FILE)):
        return _withheld(error, 400, "This is no resource's name")
    status = 502 if error.reason in ("invalid", "too_large") else _STATUSES.get(error.reason, 502)
    return _withheld(error, status, "The read failed")


def _withheld(error: NotWritten | ReadFailed, status: int, what: str) -> HTTPException:
    """The detail describes the backend, which is the operator's business and not the client's."""
    log.warning("%s", error)
    return HTTPException(status, f"{what} ({error.reason}). The server's log has the cause.")
