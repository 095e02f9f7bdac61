"""Verified traffic of every kind between two places."""

import itertools
from dataclasses import dataclass
from typing import Any

from .exercise import Event, Exercise
from .gateway import Gateway
from .process import Host
from .testbed import Testbed

MIB = 1 << 20
DEFAULT_DOMAIN = "default/default"

# Each kind's active mode, its passive mode, and the flags of both. Sizes vary from 0 to max_size.
KINDS: dict[str, tuple[str, str, dict[str, object]]] = {
    "small": ("send", "receive", {"max_size": 256, "window": 64}),
    "untagged": ("send", "receive", {"max_size": 64 << 10, "tagged": False}),
    "large": ("send", "receive", {"max_size": 4 * MIB, "window": 4}),
    "shared": ("send", "receive", {"max_size": 4 * MIB, "window": 4, "shared": True}),
    "ping-pong": ("ping", "pong", {"max_size": 64 << 10}),
    "rma": ("rma", "hold", {"max_size": 2 * MIB}),
}
# With a kind that does every access to every kind of memory, where "rma" uses only a region.
EVERY_KIND = KINDS | {"lent": ("borrow", "lend", {"max_size": MIB})}

_numbers = itertools.count(1)


def name_from(source: Gateway, target: Gateway, name: str, domain: str | None = None) -> str:
    """What a client of `source` calls an endpoint or a region of `target`."""
    if source is target:
        return f"{domain}/{name}" if domain else name
    return f"{target.address}/{domain or DEFAULT_DOMAIN}/{name}"


@dataclass(frozen=True)
class Traffic:
    """Two programs at work. Their endpoints are called NAME-active and NAME-passive."""

    name: str
    active: Exercise
    passive: Exercise
    passive_ends_itself: bool

    def result(self) -> Event:
        """Waits for both sides to end well, and returns the active side's report."""
        done = self.active.result()
        if not self.passive_ends_itself:
            self.passive.stop()
            return done
        received = self.passive.result()
        if any(received[key] != done[key] for key in ("operations", "bytes")):
            raise RuntimeError(f"{self.name}: one side reports {done}, the other {received}")
        return done

    def stop(self) -> Event:
        self.active.stop()
        return self.result()


def start_traffic(
    testbed: Testbed,
    kind: str,
    source: Gateway,
    target: Gateway,
    seed: int,
    count: int = 0,
    hosts: tuple[Host | None, Host | None] = (None, None),
    domains: tuple[str, str] = (DEFAULT_DOMAIN, DEFAULT_DOMAIN),
    **active_flags: Any,
) -> Traffic:
    """Starts `count` operations, or by default as many as fit before Traffic.stop."""
    active_mode, passive_mode, kind_flags = EVERY_KIND[kind]
    name = f"{kind}-{next(_numbers)}"
    flags: dict[str, Any] = {"seed": seed, "count": count, **kind_flags}
    held: dict[str, Any] = {"domain": domains[1]}
    aim: dict[str, Any] = {"domain": domains[0], **active_flags}
    if kind == "rma":
        held |= {"region": name, "region_size": 8 * MIB}
        aim["region"] = name_from(source, target, name, domains[1])
    else:
        aim["peer"] = name_from(source, target, f"{name}-passive", domains[1])
    passive = testbed.exercise(
        target, passive_mode, host=hosts[1], name=f"{name}-passive", **flags, **held
    )
    passive.expect("ready")
    active = testbed.exercise(
        source, active_mode, host=hosts[0], name=f"{name}-active", **flags, **aim
    )
    return Traffic(name, active, passive, passive_ends_itself=passive_mode not in ("hold", "lend"))
