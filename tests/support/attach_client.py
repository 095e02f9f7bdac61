"""The attach protocol by hand, for tests that must say what libweft never would.

The formats are those of dataplane/formats/attach_protocol.h.
"""

import contextlib
import enum
import fcntl
import itertools
import os
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .waiting import TIMEOUT

UPLINK_BYTES = 268 << 20
COUNTERS_OFFSET = 4096
UP_RING_OFFSET = 172 << 10
PAGE = 4096
SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


class Type(enum.IntEnum):
    HELLO = 1
    OPEN_ENDPOINT = 2
    CLOSE_ENDPOINT = 3
    RESOLVE = 4
    INTRODUCE = 5
    CREATE_REGION = 6
    CLOSE_REGION = 7
    OPEN_REGION = 8
    RESUMED = 9
    DECLINE = 12
    INTRODUCTION = 64
    RESTARTING = 65
    ENDPOINT_DELETED = 66
    DECLINED = 67


class Mode(enum.IntEnum):
    CREATE = 0
    PROVISIONED = 1
    RESUME = 2


class Code(enum.IntEnum):
    OK = 0
    TRY_AGAIN = 1
    INVALID_ARGUMENT = 3
    NOT_FOUND = 4
    ALREADY_EXISTS = 5
    PERMISSION_DENIED = 6
    RESOURCE_EXHAUSTED = 7
    BUSY = 8
    OUT_OF_RANGE = 11
    PEER_GONE = 13
    PEER_UNREACHABLE = 14
    PROTOCOL_ERROR = 16
    DATA_LOSS = 17
    INTERNAL = 19
    NOT_SUPPORTED = 22


def string(value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return struct.pack("<H", len(data)) + data


@dataclass
class Message:
    """A reply or an event. Its fields are taken from the front."""

    rest: bytes
    fds: list[int]
    type: int = 0
    number: int = 0
    code: Code = Code.OK
    text: str = ""

    def take(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(f"<{layout}", self.rest)
        self.rest = self.rest[struct.calcsize(f"<{layout}") :]
        return values

    def take_string(self) -> bytes:
        (size,) = self.take("H")
        value, self.rest = self.rest[:size], self.rest[size:]
        return value

    def ok(self) -> Self:
        assert self.code == Code.OK, f"{self.code.name}: {self.text}"
        return self


class AttachClient:
    """One connection. It owns every descriptor that it makes or receives."""

    def __init__(self, path: Path) -> None:
        self.events: list[Message] = []
        self.ticket = b""
        self._numbers = itertools.count(1)
        self._owned = contextlib.ExitStack()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._owned.enter_context(self.socket)
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(str(path))

    def close(self) -> None:
        """As the program's death would: the socket, the lock and all else."""
        self._owned.close()

    def own(self, fd: int) -> int:
        self._owned.callback(os.close, fd)
        return fd

    def memory(self, size: int = UPLINK_BYTES, seals: int = SEALS) -> int:
        fd = self.own(os.memfd_create("test", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING))
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
        return fd

    def doorbell(self, kind: int = socket.SOCK_SEQPACKET) -> int:
        ends = [self._owned.enter_context(end) for end in socket.socketpair(type=kind)]
        return ends[0].fileno()

    def send(self, kind: int, fields: bytes = b"", fds: Sequence[int] = ()) -> int:
        number = next(self._numbers)
        socket.send_fds(self.socket, [struct.pack("<HI", kind, number) + fields], fds)
        return number

    def receive(self) -> Message | None:
        """The next packet, or None once the gateway has hung up."""
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, 4096, 4)
        except ConnectionResetError:
            return self.receive()
        if not data:
            return None
        message = Message(data, [self.own(fd) for fd in fds])
        message.type, message.number = message.take("HI")
        if message.number != 0:
            message.code = Code(*message.take("B"))
            message.text = message.take_string().decode(errors="replace")
        return message

    def call(self, kind: int, fields: bytes = b"", fds: Sequence[int] = ()) -> Message:
        number = self.send(kind, fields, fds)
        while (message := self.receive()) and message.number == 0:
            self.events.append(message)
        assert message, "the gateway hung up"
        assert (message.type, message.number) == (kind, number)
        return message

    def event(self, kind: Type) -> Message:
        message = self.events.pop(0) if self.events else self.receive()
        assert message, "the gateway hung up"
        assert (message.type, message.number) == (kind, 0)
        return message

    def hello(
        self,
        domain: str = "default/default",
        ticket: bytes = b"",
        versions: Sequence[int] = (3, 3),
        token: str = "",
    ) -> Message:
        fields = struct.pack("<HH", *versions) + string(domain) + string(ticket) + string(token)
        reply = self.call(Type.HELLO, fields)
        if reply.code == Code.OK:
            self.ticket = Message(reply.rest[2:], []).take_string()
        return reply

    def try_open(
        self,
        name: str | bytes = "",
        fds: Sequence[int] | None = None,
        mode: int = Mode.CREATE,
        resume_id: int = 0,
        queue_size: int = 64,
        capabilities: int = 0xFFFFFFFF,
    ) -> Message:
        limits = struct.pack("<QIIII", resume_id, capabilities, queue_size, queue_size, 0)
        if fds is None:
            fds = [self.memory(), self.doorbell()]
        return self.call(Type.OPEN_ENDPOINT, bytes([mode]) + string(name) + limits, fds)

    def open(
        self, name: str = "", uplink: int | None = None, mode: int = Mode.CREATE, resume_id: int = 0
    ) -> int:
        """Opens an endpoint and returns its id."""
        fds = [self.memory() if uplink is None else uplink, self.doorbell()]
        reply = self.try_open(name, fds, mode, resume_id).ok()
        reply.take_string()
        return reply.take("Q")[0]

    def close_endpoint(self, endpoint: int) -> Message:
        return self.call(Type.CLOSE_ENDPOINT, struct.pack("<Q", endpoint))

    def resolve(self, name: str | bytes) -> Message:
        return self.call(Type.RESOLVE, string(name))

    def introduce(self, asker: int, *peers: int, heard: int = 2**64 - 1) -> Message:
        pairs = b"".join(struct.pack("<QQ", asker, peer) for peer in peers)
        return self.call(Type.INTRODUCE, struct.pack("<QH", heard, len(peers)) + pairs)

    def decline(self, own: int, peer: int) -> Message:
        return self.call(Type.DECLINE, struct.pack("<QQB", own, peer, 0))

    def create_region(
        self,
        name: str,
        size: int = PAGE,
        memory: int | None = None,
        access: int = 3,
        resume_key: int = 0,
    ) -> Message:
        fields = string(name) + struct.pack("<QBBQ", size, access, access, resume_key)
        fd = self.memory(size + PAGE) if memory is None else memory
        return self.call(Type.CREATE_REGION, fields, [fd])

    def open_region(self, name: str) -> Message:
        return self.call(Type.OPEN_REGION, string(name))
