"""A program's attachment to its node's gateway."""

import contextlib
import os
import threading
import weakref
from typing import SupportsIndex, TypeVar

from . import _native
from ._arguments import nanoseconds, optional_unsigned, text, unsigned
from ._blocking import Closing, interruptibly
from ._endpoint import Endpoint
from ._memory import Access, Buffer, Region, Registration
from .errors import BusyError, ClosedError

Child = TypeVar("Child", Endpoint, Region, Registration)

_QUEUE_SIZE = 1024


class Domain(Closing):
    """Makes endpoints, regions and registrations. From attach()."""

    def __init__(self, native: _native.Domain) -> None:
        self._native = native
        self._children: weakref.WeakSet[Endpoint | Region | Registration] = weakref.WeakSet()
        self._children_lock = threading.RLock()
        self.name = native.name()
        """F/D."""

    @property
    def closed(self) -> bool:
        return self._native.closed()

    def create_endpoint(
        self,
        name: str = "",
        *,
        send_queue_size: int = _QUEUE_SIZE,
        receive_queue_size: int = _QUEUE_SIZE,
        ordered: bool = False,
    ) -> Endpoint:
        """Makes an endpoint that is gone when it closes. By default the gateway names it.

        If it is `ordered`, its reads, writes and atomics take effect in the order posted to a peer.
        """
        sends = unsigned("send_queue_size", send_queue_size, bits=32)
        receives = unsigned("receive_queue_size", receive_queue_size, bits=32)
        return self._endpoint(name, False, sends, receives, ordered)

    def open_endpoint(self, name: str, *, ordered: bool = False) -> Endpoint:
        """Attaches to an endpoint that was provisioned in this domain."""
        return self._endpoint(name, True, _QUEUE_SIZE, _QUEUE_SIZE, ordered)

    def create_region(
        self,
        size: SupportsIndex,
        name: str = "",
        *,
        domain_access: Access = Access.READ_WRITE,
        fabric_access: Access = Access.READ_WRITE,
    ) -> Region:
        """Makes a zeroed region of `size` bytes that is gone when it closes.

        `domain_access` is for this domain's other programs, `fabric_access` for everyone else.
        """
        return self._region(name, unsigned("size", size), domain_access, fabric_access)

    def draft_region(
        self,
        size: SupportsIndex,
        name: str = "",
        *,
        retain: bool = False,
        domain_access: Access = Access.READ_WRITE,
        fabric_access: Access = Access.READ_WRITE,
    ) -> Region:
        """Makes a zeroed region that nobody else sees until its commit().

        Nothing is left if it closes or the program ends before that. With `retain`, the committed
        region stays until it is deleted.
        """
        accesses = Access(domain_access).value, Access(fabric_access).value
        arguments = text("name", name), unsigned("size", size), *accesses, bool(retain)
        return self._adopt(interruptibly(lambda: Region(self._native, *arguments)))

    def open_region(self, name: str) -> Region:
        """Opens R in this domain, F/D/R on this node or HOST:PORT/F/D/R on another."""
        return self._region(name, None, Access.NONE, Access.NONE)

    def register(
        self, buffer: Buffer, access: Access = Access.READ_WRITE, *, key: int | None = None
    ) -> Registration:
        """Opens a buffer to peers, through any endpoint of this domain. Offsets count from 0."""
        chosen = optional_unsigned("key", key)
        native = _native.Registration(self._native, buffer, Access(access).value, chosen)
        return self._adopt(Registration(native))

    def close(self, *, force: bool = False) -> None:
        """Detaches. Raises BusyError while something that it made is open.

        With `force`, as at the end of a `with` block, it closes those first.
        """
        if self.closed:
            return
        with self._children_lock:
            # Detaches only once its last child has closed, but makes no more of them.
            children = list(self._children)
            if not force and (count := sum(not child.closed for child in children)):
                raise BusyError(
                    f"{self.name} still has {count} endpoints, regions or registrations open; "
                    "close them first, or pass force=True"
                )
            self._native.close()
        with contextlib.ExitStack() as stack:
            # Endpoints close first, since their operations keep regions open.
            for child in sorted(children, key=lambda child: isinstance(child, Endpoint)):
                stack.push(child)

    def _leave(self) -> None:
        self.close(force=True)

    def __repr__(self) -> str:
        return f"<weft.Domain {self.name}>"

    def _endpoint(
        self, name: str, provisioned: bool, sends: int, receives: int, ordered: bool
    ) -> Endpoint:
        arguments = self._native, text("name", name), provisioned, sends, receives, bool(ordered)
        return self._adopt(interruptibly(lambda: Endpoint(_native.Endpoint(*arguments))))

    def _region(self, name: str, size: int | None, domain: Access, fabric: Access) -> Region:
        arguments = text("name", name), size, Access(domain).value, Access(fabric).value
        return self._adopt(interruptibly(lambda: Region(self._native, *arguments)))

    def _adopt(self, child: Child) -> Child:
        with self._children_lock:
            if not self.closed:
                self._children.add(child)
                return child
        child.close()
        raise ClosedError("this domain is closed")


def attach(
    domain: str | None = None,
    *,
    socket: str | os.PathLike[str] | None = None,
    token_file: str | os.PathLike[str] | None = None,
    provider: str = "weft",
    timeout: float | None = 10,
) -> Domain:
    """Attaches to the domain F/D of this node's gateway.

    The defaults are $WEFT_DOMAIN or default/default, $WEFT_SOCKET or /run/weft/weft.sock, and
    $WEFT_TOKEN_FILE. `provider` may name a transport that the fabric must allow, such as "efa".
    This call, and each later one that needs the gateway, waits `timeout` seconds for it.
    """
    arguments = (
        os.fsencode(socket or ""),
        text("domain", domain or ""),
        os.fsencode(token_file or ""),
        text("provider", provider),
        nanoseconds("timeout", timeout),
    )
    return interruptibly(lambda: Domain(_native.Domain(*arguments)))
