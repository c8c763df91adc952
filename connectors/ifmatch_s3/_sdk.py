"""What botocore has no public hook for: the connections of a client's pool, and how a checksum is sent.

The client keeps its own pool and settings. Outside `guarded()`, its pools act as before.
"""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from io import BytesIO
from typing import Any, NamedTuple, cast

from botocore import httpchecksum
from botocore.awsrequest import AWSHTTPConnection, AWSHTTPSConnection
from botocore.httpsession import URLLib3Session

from ifmatch import OpenFailed
from ifmatch.toolkit import forks, sending

ALGORITHMS = {name.upper() for name in getattr(httpchecksum, "_SUPPORTED_CHECKSUM_ALGORITHMS", ("sha1", "sha256"))}
"""The checksums that botocore can compute, which depends on its version and on whether awscrt is installed."""

_USED = ("_pool_classes_by_scheme", "_manager", "_proxy_managers", "_verify", "_socket_options")
_installing = forks.PerProcess(threading.Lock)


class _Request(NamedTuple):
    timeout: float | None
    hangs_up: bool


_request: ContextVar[_Request | None] = ContextVar("ifmatch_s3_request", default=None)


@contextmanager
def guarded(*, write: bool, timeout: float | None, hangs_up: bool) -> Iterator[sending.Guard]:
    """Around one request. With `hangs_up`, the connection is not used again after a refusal."""
    token = _request.set(_Request(timeout, hangs_up))
    try:
        with sending.guarded(write=write) as guard:
            yield guard
    finally:
        _request.reset(token)


class Connections:
    """A client's connections. Raises `OpenFailed` if they cannot be guarded."""

    def __init__(self, client: Any) -> None:
        self._session = cast(Any, getattr(getattr(client, "_endpoint", None), "http_session", None))
        if not _is_known(self._session):
            raise OpenFailed(
                "This client does not send as botocore does, so a reply that is cut short could pass for a whole one. "
                "Use what boto3.client('s3') returns. In a test, put botocore's Stubber or moto's mock_aws on that."
            )
        self._client = client
        self._inherited: list[object] = []
        with _installing.get():
            makers = self._session._pool_classes_by_scheme
            if not isinstance(makers["https"], _GuardedMaker):
                makers.update({scheme: _GuardedMaker(_guarded_pool, make) for scheme, make in makers.items()})
                self._session.close()  # drops idle connections only, and later ones come from guarded pools
        forks.watch(self)

    @property
    def verify(self) -> Any:
        """A CA bundle's path, or whether certificates are checked at all."""
        return self._session._verify

    def forget_threads(self) -> None:
        # A thread of the parent may have held a pool's lock. To collect that pool would wait for the lock too.
        for manager in (self._session._manager, *self._session._proxy_managers.values()):
            self._inherited.append(manager.pools)
            manager.pools = type(manager.pools)()

    def client_behind(self, proxy: str, ca_file: str | None) -> Any:
        """The same client, with connections of its own that go through a proxy."""
        config = self._client.meta.config
        twin: Any = object.__new__(type(self._client))
        vars(twin).update(vars(self._client), _endpoint=copy.copy(self._client._endpoint))
        twin._endpoint.http_session = URLLib3Session(
            verify=ca_file or self.verify,  # type: ignore[arg-type]
            proxies={"http": proxy, "https": proxy},
            timeout=(config.connect_timeout, config.read_timeout),  # type: ignore[arg-type]
            max_pool_connections=config.max_pool_connections,
            socket_options=self._session._socket_options,
            client_cert=config.client_cert,
        )
        return twin


def checksum_in_header(context: dict[str, Any]) -> None:
    """Over TLS botocore would send it after the body, under a Content-Encoding that some servers store."""
    if isinstance(algorithm := context.get("checksum", {}).get("request_algorithm"), dict):
        algorithm["in"] = "header"


def drop_default_checksum(context: dict[str, Any]) -> None:
    """One that a hook of the caller's has asked for stays."""
    if context.get("checksum", {}).pop("request_algorithm_header", None):
        context["checksum"].pop("request_algorithm", None)


def sign_with(context: dict[str, Any], credentials: object) -> None:
    context.setdefault("signing", {})["request_credentials"] = credentials


def _is_known(session: object) -> bool:
    named = all(hasattr(session, name) for name in _USED)
    return isinstance(session, URLLib3Session) and named and hasattr(AWSHTTPConnection(""), "_original_response_cls")


class _GuardedMaker(partial[Any]):
    """A type of its own, by which a client that is given twice is known."""


def _guarded_pool(make: Any, *arguments: Any, **options: Any) -> Any:
    pool = make(*arguments, **options)
    sending.guard_pool(pool)
    pool.__class__ = _with_methods(_Pool, pool.__class__)
    return pool


@cache
def _with_methods(ours: type, base: type) -> type:
    return type(base.__name__, (ours, base), {})


class _Pool:
    def urlopen(self, *arguments: Any, **options: Any) -> Any:
        request = _request.get()
        if request and request.timeout:
            options["timeout"] = request.timeout
        response = super().urlopen(*arguments, **options)  # type: ignore[misc]
        if request and request.hangs_up and response.status >= 300:
            _take_socket(getattr(response, "connection", None))
        return response

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection = super()._get_conn(timeout)  # type: ignore[misc]
        if _request.get() and (reader := getattr(connection, "response_class", None)):
            if isinstance(reader, partial):  # left by an early reply to `Expect`, until the connection is closed
                connection.close()
                self._put_conn(connection)  # type: ignore[attr-defined]
                return self._get_conn(timeout)
            # botocore goes back to this class for each request, and the guard's reader of replies would be lost.
            connection._original_response_cls = reader
            if type(connection) in (AWSHTTPConnection, AWSHTTPSConnection):
                connection.__class__ = _with_methods(_Connection, connection.__class__)
        return connection


class _Connection:
    """botocore sends a small body in one packet with its headers, but urllib3 2 no longer hands it the two together."""

    _small_body: bytes | None = None

    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **options: Any) -> None:
        small = _request.get() and isinstance(body, BytesIO) and "Content-Length" in headers and "Expect" not in headers
        self._small_body = body.read() if small else None
        super().request(method, url, None if small else body, headers, **options)  # type: ignore[misc]

    def endheaders(self, message_body: Any = None, **options: Any) -> None:
        body, self._small_body = self._small_body or message_body, None
        super().endheaders(body, **options)  # type: ignore[misc]


def _take_socket(connection: Any) -> None:
    """Before the end of a reply returns its connection to the pool. The reply keeps the socket until it is read."""
    if getattr(connection, "sock", None) is not None:
        connection.sock.close()
        connection.sock = None
