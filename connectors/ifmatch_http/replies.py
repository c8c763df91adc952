"""What a server's replies say about a resource, and what they prove about a write."""

from __future__ import annotations

import re
from base64 import b64decode
from contextlib import suppress
from typing import NamedTuple

import httpx

from ifmatch import Attributes, Delete, Provider, ReadFailed
from ifmatch.driver import Ambiguous, Attempt, Committed, Record, Refused, Rejected, Reply
from ifmatch.replies import failed_read, failed_write
from ifmatch.toolkit import formats, sending, signals
from ifmatch.toolkit.masking import excerpt, redact_url

from . import protocol

CARRIED = ("content-language", "content-disposition")
"""The headers, besides Content-Type, that describe a resource and that a PUT would drop."""
MISSING = (404, 410)
OPENING = 2**16
"""How much is read of a body that is not the resource's."""

# Many APIs leave the quotes off, and want the tag back as they gave it. A list or a wildcard would match other states.
_STRONG = re.compile(r'"[ !#-~\x80-\xff]+"|(?![Ww]/)[!#-)+\--~]+')
_WEAK = re.compile(r'W/"[ !#-~\x80-\xff]+"')
_ENFORCED = "enforced "
_REQUEST_IDS = ("x-request-id", "request-id", "x-correlation-id")
_NO_SECRET = re.compile(r"host|connection|user-agent|cache-control|idempotency-key|(accept|content-|if-|ifmatch-).*")
# Not 202, which promises nothing; 203, a proxy's own; or 207, which WebDAV sends when part of the work failed.
_DONE = (200, 201, 204)
_MARKUP = re.compile(rb"<[A-Za-z!]")
_KEY_REUSED = re.compile(rb"(?=.*idempoten).*(re-?use|already|differ|another|mismatch)", re.IGNORECASE | re.DOTALL)


class ShortReply(NamedTuple):
    """A response that is not the resource, with the start of its body."""

    status: int
    headers: httpx.Headers
    opening: bytes | None
    """None if it broke off."""
    request: httpx.Request

    @property
    def provider(self) -> Provider:
        found = next((self.headers[name] for name in _REQUEST_IDS if name in self.headers), None)
        return Provider(self.status, None, found and excerpt(found, 200))

    @property
    def words(self) -> str:
        """The status and the server's explanation, less any credential that it repeats."""
        said = (self.opening or b"").decode(errors="replace")
        if 300 <= self.status < 400 and "location" in self.headers:
            place = self.headers["location"]
            said = f"a redirect to {redact_url(place) if '://' in place else re.split('[?#;]', place)[0]}, not followed"
        for secret in sorted(_secrets(self.request), key=len, reverse=True):
            said = said.replace(secret, "***")
        line = f"the server answered {self.status} {httpx.codes.get_reason_phrase(self.status)}".strip()
        return f"{line}: {excerpt(said)}" if said.strip() else line


def short(response: httpx.Response) -> ShortReply:
    """Reads no more than the start of the body. To finish a short one also keeps the connection."""
    opening = None
    # After a 421 the request needs another connection, and one whose reply is left unread is not used again.
    if response.status_code != 421:
        try:
            opening = _opening(response)
        except (httpx.HTTPError, httpx.StreamError, ReadFailed) as error:
            signals.reraise(error)
    return ShortReply(response.status_code, response.headers, opening, response.request)


def is_strong(tag: str) -> bool:
    return _STRONG.fullmatch(tag) is not None


def token(headers: httpx.Headers, *, weak: bool = False) -> str | None:
    """With `weak`, a weak tag counts too. Its token does not begin with W/, which `Store` takes for no version."""
    tag: str = headers.get("etag", "")
    if weak and _WEAK.fullmatch(tag):
        return _ENFORCED + tag
    return tag if is_strong(tag) else None


def tag_in(token: str, *, weak: bool) -> str | None:
    """The entity tag to send for a token, or None if the token names no one state."""
    if weak and token.startswith(_ENFORCED) and _WEAK.fullmatch(tag := token.removeprefix(_ENFORCED)):
        return tag
    return token if is_strong(token) else None


def record(response: httpx.Response, *, whole: bool, weak: bool = False) -> Record | None:
    """The state in the reply to a GET or a HEAD, decoded. A redirect gives none: its validator is another URL's."""
    headers, status = response.headers, response.status_code
    if status not in (200, 204, *MISSING):
        raise failure(response)
    # An Age says that the origin did not see this request (RFC 9111, 5.1). Some caches put "Age: 0" on a miss.
    if headers.get("age", "").strip("0"):
        detail = "a cache answered in spite of 'Cache-Control: no-cache'; use a URL that reaches the origin"
        raise ReadFailed("invalid", detail, Provider(status))
    if status in MISSING:
        short(response)
        return None
    if not whole and (response.request.method == "HEAD" or 0 <= _length(response) <= OPENING):
        short(response)
    attributes = Attributes(headers.get("content-type"), extra={n: headers[n] for n in CARRIED if n in headers})
    return Record(token(headers, weak=weak), _content(response) if whole else None, attributes=attributes)


def failure(response: httpx.Response) -> ReadFailed:
    found = short(response)
    return failed_read(found.provider, found.words, found.headers.get("retry-after"))


def of_write(attempt: Attempt, answer: ShortReply, *, keyed: bool, weak: bool = False) -> Reply:
    status, provider = answer.status, answer.provider
    if status == 200 and _is_a_page(attempt, answer):
        return Ambiguous("the server answered 200 with a web page, as a login screen would", provider)
    if status in _DONE:
        deletes = isinstance(attempt.change, Delete)
        tag = None if deletes else token(answer.headers, weak=weak)
        return Committed(
            Record(tag) if tag else None,
            provider,
            replayed=keyed and answer.headers.get(protocol.REPLAYED) == "true",
            terminating=answer.headers.get(protocol.TERMINATING) == "true",
            erased=deletes,
        )
    if status == 412 or (status in MISSING and attempt.condition is not None):
        return Refused(provider)
    if keyed and status == 409:
        return Ambiguous(f"an earlier attempt may still be running; {answer.words}", provider)
    # 422 is also how an API says that a body does not fit its schema.
    if keyed and status == 422 and _KEY_REUSED.match(answer.opening or b""):
        return Rejected("operation_id_reused", answer.words, provider)
    return failed_write(provider, answer.words, answer.headers.get("retry-after"))


def _is_a_page(attempt: Attempt, answer: ShortReply) -> bool:
    # The type alone does not tell: Flask and Express label a bare "OK" as HTML.
    if protocol.media_type(answer.headers.get("content-type")) not in ("text/html", "application/xhtml+xml"):
        return False
    if answer.opening is None:
        return True
    sent = attempt.body.data if attempt.body else None
    return _MARKUP.search(answer.opening) is not None and answer.opening != (sent or b"")[:OPENING]


def _length(response: httpx.Response) -> int:
    stated = response.headers.get("content-length", "")
    return int(stated) if stated.isdecimal() else -1


def _content(response: httpx.Response) -> bytes:
    """The whole body, decoded."""
    with suppress(httpx.ResponseNotRead):  # a hook or an auth flow of the client may have read it
        return response.content
    length = None if "transfer-encoding" in response.headers else response.headers.get("content-length")
    return formats.decode_body(sending.read_body(response.iter_raw(), length), response.headers.get("content-encoding"))


def _opening(response: httpx.Response) -> bytes:
    with suppress(httpx.ResponseNotRead):
        return response.content[:OPENING]
    raw = bytearray()
    for chunk in response.iter_raw():
        raw += chunk
        if len(raw) > OPENING:
            break
    return formats.decode_body(bytes(raw), response.headers.get("content-encoding"))[:OPENING]


def _secrets(request: httpx.Request) -> set[str]:
    values = [value for name, value in request.headers.multi_items() if not _NO_SECRET.fullmatch(name)]
    values += [value for _, value in request.url.params.multi_items()]
    values += [pair.partition("=")[2] for pair in request.url.query.decode().split("&")]
    parts = [part for value in values for part in re.split(r'[\s;,="]+', value)]
    scheme, _, pair = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            values += b64decode(pair).decode().split(":", 1)
    return {value for value in values if len(value) >= 4} | {part for part in parts if len(part) >= 8}
