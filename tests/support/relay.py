"""Stands on loopback between a gateway and its peers, where it sees, adds and loses datagrams."""

import contextlib
import select
import socket
import threading

from .gateway import Gateway, free_port

_LOOPBACK = "127.0.0.1"
_MAX_RECORDED = 100_000


class Relay:
    """Passes TCP and UDP on to a gateway, which from its next start advertises this instead."""

    def __init__(self, gateway: Gateway) -> None:
        port = free_port()
        self.address = f"{_LOOPBACK}:{port}"
        gateway.flags += ["--advertise", self.address]
        self.datagrams: list[bytes] = []  # Those on their way to the gateway, in order.
        self.calls = 0  # TCP connections so far. Each handshake makes one.
        self.lose_one_in = 0  # Of the datagrams for the gateway. 0 loses none.
        self._arrived = 0
        self._gateway = (_LOOPBACK, gateway.port)
        self._listener = socket.create_server((_LOOPBACK, port))
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._udp.bind((_LOOPBACK, port))
        self._sender: tuple[str, int] | None = None
        self._partners: dict[socket.socket, socket.socket] = {}
        self._closing, self._closed = socket.socketpair()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def inject(self, datagram: bytes) -> None:
        self._udp.sendto(datagram, self._gateway)

    def close(self) -> None:
        self._closing.close()
        self._thread.join()
        for each in (self._listener, self._udp, self._closed, *self._partners):
            each.close()

    def _run(self) -> None:
        while True:
            sources = [self._closed, self._listener, self._udp, *self._partners]
            for source in select.select(sources, [], [])[0]:
                if source is self._closed:
                    return
                if source is self._udp:
                    self._pass_datagram()
                elif source is self._listener:
                    self._accept()
                elif source in self._partners:
                    self._pass_stream(source)

    def _pass_datagram(self) -> None:
        datagram, sender = self._udp.recvfrom(1 << 16)
        if sender != self._gateway:
            self._sender = sender
            if len(self.datagrams) < _MAX_RECORDED:
                self.datagrams.append(datagram)
            self._arrived += 1
            if not self.lose_one_in or self._arrived % self.lose_one_in:
                self.inject(datagram)
        elif self._sender:  # A reset, which goes to where its cause came from.
            self._udp.sendto(datagram, self._sender)

    def _accept(self) -> None:
        caller = self._listener.accept()[0]
        self.calls += 1
        try:
            callee = socket.create_connection(self._gateway)
        except ConnectionError:
            caller.close()
            return
        self._partners |= {caller: callee, callee: caller}

    def _pass_stream(self, source: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            if data := source.recv(1 << 16):
                self._partners[source].sendall(data)
                return
        self._partners.pop(self._partners[source]).close()
        self._partners.pop(source).close()
