"""Checks that Weft carries a row's traffic rightly, before the row is timed."""

import functools

from .rig import Rig, RunError
from .rows import MIB, Row
from .runs import WINDOW


def verify_weft(rig: Rig, row: Row) -> None:
    """Runs the row's kind of traffic untimed, checking every byte and the transport."""
    if row.program or row.depth or row.page_size or row.loop == "tail":
        return  # The system tests check the programs, and lists.cc checks its own bytes.
    amount = (8 if row.path.round_trip_ms else 32) * MIB
    active, passive = rig.gateways(row)
    start = functools.partial(rig.testbed.exercise, host=rig.host(row))
    name = f"{row.id}-{row.size}-{row.shared}"
    flags = {
        "min_size": row.size,
        "max_size": row.size,
        "shared": row.shared,
        "count": max(2, min(1000, amount // row.size)),
        "window": max(2, min(WINDOW, amount // row.size)),
    }
    if row.loop == "write":
        owner = start(passive, "hold", region=name, region_size=row.size)
        owner.expect("ready")
        start(active, "rma", region=name, **flags).result()
        owner.stop()
        return
    modes = ("ping", "pong") if row.loop == "pingpong" else ("send", "receive")
    peer = f"{passive.address}/default/default/{name}" if row.remote else name
    with rig.conditions(row):
        listener = start(passive, modes[1], name=name, **flags)
        transport = start(active, modes[0], peer=peer, **flags).result()["transport"]
        listener.result()
    if transport != ("udp" if row.remote else "shm"):
        raise RunError(f"{row.id} went over {transport}")
    if row.remote and active.metrics().value("weft_peer_sealed") != row.sealed:
        raise RunError(f"{row.id} went {'un' if row.sealed else ''}sealed")
