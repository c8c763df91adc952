"""A loopback relay that knows no protocol, and so can stand in front of any server.

It sees a call as *steps*: what the client sends before the server answers is one, the answer is the next, and so on.

    with TCPRelay("127.0.0.1", 5432) as relay:
        client = connect(port=relay.port)
        relay.at_step(2, Flight.drop)       # the first answer is lost, and the connection ends
"""

from __future__ import annotations

import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

_READ_SIZE = 64 * 1024
_CONNECT_SECONDS = 10
# A client that has been silent this long has sent all of its request.
_QUIET_SECONDS = 0.01
# How long a server gets to finish with a connection that has ended.
_ENDING_SECONDS = 2


class Flight:
    """The bytes of one step, stopped on their way. Unless they are forwarded, the client's connection then ends."""

    def __init__(self, client: socket.socket, server: socket.socket, data: bytes, *, to_server: bool) -> None:
        self.to_server = to_server
        self.forwarded = self.held = False
        self._client, self._server, self.data = client, server, data

    def forward(self) -> None:
        self.forwarded = True
        self._pass(self.data)

    def ask(self, request: bytes) -> bytes:
        """The server's short answer to a request in the client's session. The client sees neither."""
        with contextlib.suppress(OSError):
            self._server.sendall(request)
        return _receive(self._server, _ENDING_SECONDS)

    def replace(self, request: bytes) -> None:
        """Lose the bytes, and send the server this request. The client gets its answer."""
        self.forwarded = True
        with contextlib.suppress(OSError):
            self._server.sendall(request)

    def drop(self, *, half: bool = False) -> None:
        """Lose the bytes, or their second half. On return the server is done with the connection."""
        self._gather()
        self._pass(self.data[: len(self.data) // 2] if half else b"")
        self._end_server()

    def hold(self) -> None:
        """Keep a request, and the server's end of the connection, for `deliver`."""
        self._gather()
        self.held = True

    def deliver(self) -> None:
        with self._server:
            self._pass(self.data)
            _receive(self._server, _ENDING_SECONDS)
            self._end_server()

    def _gather(self) -> None:
        while self.to_server and (more := _receive(self._client, _QUIET_SECONDS)):
            self.data += more

    def _pass(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            (self._server if self.to_server else self._client).sendall(data)

    def _end_server(self) -> None:
        _shut(self._server, socket.SHUT_WR)
        while _receive(self._server, _ENDING_SECONDS):
            pass


class TCPRelay:
    """Listens on 127.0.0.1 inside a `with` block, and forwards to one server alone."""

    def __init__(self, host: str, port: int) -> None:
        self.port = 0
        self.steps = 0
        """How many steps have been seen, on all connections, since `at_step`."""
        self.rewrite: Callable[[bytes], bytes] = bytes
        """Applied to each piece that a client sends."""
        self._upstream = host, port
        self._order: tuple[int, Callable[[Flight], object]] | None = None
        self._direction: dict[socket.socket, bool] = {}
        self._clients: set[socket.socket] = set()
        self._last_seen = 0.0
        self._acceptor: threading.Thread | None = None
        self._lock = threading.Lock()
        self._switching = threading.Lock()

    @property
    def connections(self) -> int:
        return len(self._clients)

    def at_step(self, number: int, act: Callable[[Flight], object] = Flight.forward) -> None:
        """Count steps afresh, and hand the one with this number to `act`, on a thread of the relay. 0 orders none."""
        with self._lock:
            self.steps, self._order = 0, (number, act)
            self._direction.clear()

    def cancel(self) -> bool:
        """Withdraw the order, and say whether its step had come."""
        with self._lock:
            order, self._order = self._order, None
            return order is not None and 0 < order[0] <= self.steps

    def settle(self) -> None:
        """Wait, for up to a second, until nothing moves. A pool may be opening connections in the background."""
        give_up = time.monotonic() + 1
        while (wait := min(self._last_seen + _QUIET_SECONDS, give_up) - time.monotonic()) > 0:
            time.sleep(wait)

    def admit_none(self) -> None:
        """Refuse new connections, until `come_up`."""
        with self._switching:
            if acceptor := self._acceptor:
                self._acceptor = None
                # Closing a listener does not wake `accept` on every system; a connection does.
                socket.create_connection(("127.0.0.1", self.port)).close()
                acceptor.join()
                self._listener.close()
                self._bind()

    def go_down(self, spare: Flight | None = None) -> None:
        """Refuse new connections, and end all others than that of `spare`."""
        self.admit_none()
        for client in list(self._clients):
            if spare is None or client is not spare._client:
                _shut(client)

    def come_up(self) -> None:
        with self._switching:
            if self._acceptor is None:
                self._listener.listen(128)
                self._acceptor = threading.Thread(target=self._accept, name="relay", daemon=True)
                self._acceptor.start()

    def __enter__(self) -> Self:
        self._bind()
        self.come_up()
        return self

    def __exit__(self, *_: object) -> None:
        self.go_down()
        self._listener.close()

    def _bind(self) -> None:
        """While the relay is down this keeps its port, so that no client reaches another program there."""
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind(("127.0.0.1", self.port))
        self.port = self._listener.getsockname()[1]

    def _accept(self) -> None:
        while True:
            client = self._listener.accept()[0]
            if self._acceptor is None:
                client.close()
                return
            self._last_seen = time.monotonic()
            self._clients.add(client)
            threading.Thread(target=self._serve, args=[client], name="relay connection", daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(self._clients.discard, client)
            server = socket.create_connection(self._upstream, _CONNECT_SECONDS)
            last = None
            try:
                last = self._carry(client, server)
            finally:
                if not (last and last.held):
                    server.close()

    def _carry(self, client: socket.socket, server: socket.socket) -> Flight | None:
        """Until either side hangs up, or a flight is not forwarded, which is then returned."""
        with selectors.DefaultSelector() as selector:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(end, selectors.EVENT_READ, end)
            while True:
                for key, _ in selector.select():
                    if not (data := key.data.recv(_READ_SIZE)):
                        return None
                    to_server = key.data is client
                    flight = Flight(client, server, self.rewrite(data) if to_server else data, to_server=to_server)
                    self._act_for(client, flight)(flight)
                    if not flight.forwarded:
                        return flight

    def _act_for(self, client: socket.socket, flight: Flight) -> Callable[[Flight], object]:
        with self._lock:
            self._last_seen = time.monotonic()
            if self._direction.get(client) is not flight.to_server:
                self._direction[client] = flight.to_server
                self.steps += 1
                if self._order and self._order[0] == self.steps:
                    return self._order[1]
        return Flight.forward


def _receive(end: socket.socket, seconds: float) -> bytes:
    """Empty after silence, as after the end."""
    try:
        end.settimeout(seconds)
        return end.recv(_READ_SIZE)
    except OSError:
        return b""


def _shut(end: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(how)
