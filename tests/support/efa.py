"""The software model of EFA (efa_model/efa_model.h): profiles, faults and counters.

efa = EfaModel(testbed.directory / "efa", seed)
a, b = efa.instance(devices=4), efa.instance(devices=4)
source, target = testbed.gateway(host=a.host), testbed.gateway(host=b.host)
b.fail(device=2, after_bytes=64 << 20)
...
assert b.counters().region_read_bytes >= size
"""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from .process import BUILD_DIR, CACHE_DIR, LOCAL, Host

LIBRARY = BUILD_DIR / "tests/libweft-efa-model.so"
_CONTROL = BUILD_DIR / "tests/weft-efa-control"

Instance = Literal["c5n", "p4d", "p5", "p5en"]
INSTANCE_DEVICES: dict[Instance, int] = {"c5n": 1, "p4d": 4, "p5": 32, "p5en": 16}

Disturbance = Literal[
    "none", "refuse-deregistration", "stall-deregistration", "stall-large-registration"
]


@dataclass(frozen=True)
class RdmaCore:
    """An installation of libibverbs and libefa, with the programs and the libfabric beside it."""

    prefix: Path
    # Loaded first, these take the place of Debian's. None of the prefix's other libraries do.
    preloads: tuple[str, ...] = ()

    def program(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def libraries(self) -> list[Path]:
        return [self.prefix / "lib" / name for name in self.preloads]


DEBIAN_RDMA_CORE = RdmaCore(Path("/usr"))
NEWER_RDMA_CORE = RdmaCore(CACHE_DIR / "peers", ("libibverbs.so.1", "libefa.so.1"))


class Profile(TypedDict, total=False):
    """What kind of instance to model. efa_model/profile.h has the meanings and defaults."""

    rdma_core: RdmaCore
    instance: Instance
    devices: int
    other_devices: int
    numa_nodes: int
    zone: int
    part_id: int
    rdma: Literal["none", "read", "read-write"]
    rnr_retry: bool
    cq_events: bool
    source_gid: bool
    low_latency: bool
    inline_bytes: int
    deregistering: Literal["stops", "spares"]
    forgets_senders: bool
    checks_cq_room: bool
    stale_qkey: Literal["error", "drop"]
    local_errors: Literal["keep", "kill"]
    max_qp: int
    max_cq: int
    max_pd: int
    max_ah: int
    max_mr: int
    max_mr_size: int
    max_rdma_size: int
    max_pages: int
    memlock: int | Literal["rlimit"]
    command_us: int
    reorder_us: int
    timeout_ms: int
    error_ppm: int
    ud_loss_ppm: int
    region_paths: str


@dataclass(frozen=True)
class Counters:
    # Requests posted here that succeeded.
    send_wrs: int
    send_bytes: int
    inline_sends: int
    rdma_read_wrs: int
    rdma_read_bytes: int
    # Bytes sent out of a region's file, and reads with a region's file at both ends.
    region_send_bytes: int
    region_read_wrs: int
    region_read_bytes: int
    # Caused by others.
    recv_wrs: int
    recv_bytes: int
    rdma_read_resp_bytes: int
    rx_drops: int
    # Batches posted, attempts that found no receive, and requests that failed.
    doorbells: int
    rnrs: int
    errors: int
    # Firmware commands that ran, and those of them that registered memory.
    commands: int
    registrations: int
    # Firmware commands that were refused, and 200 a second for each that is stalled.
    disturbed_commands: int
    # Held now, by processes that are alive.
    pds: int
    cqs: int
    interrupt_cqs: int
    qps: int
    low_latency_qps: int
    ahs: int
    mrs: int
    remote_read_mrs: int
    pinned_bytes: int
    pages: int


class EfaInstance:
    """One machine's devices. Where a method's `device` is None, it acts on all of them.

    Faults belong to the devices: they can be set before a gateway starts, and outlast it.
    """

    def __init__(self, directory: Path, number: int, seed: int, profile: Profile, on: Host) -> None:
        self._directory = directory
        self._number = number
        self.devices = profile.get("devices", INSTANCE_DEVICES[profile.get("instance", "c5n")])
        settings = {"dir": directory, "host": number, "seed": seed, **profile}
        settings.pop("rdma_core", None)
        preloads = [LIBRARY, *profile.get("rdma_core", DEBIAN_RDMA_CORE).libraries()]
        self.env = {"LD_PRELOAD": ":".join(map(str, preloads))} | {
            f"WEFT_EFA_MODEL_{name.upper()}": str(int(value) if isinstance(value, bool) else value)
            for name, value in settings.items()
        }
        # Whatever runs on this host sees the devices.
        self.host = on.within("env", *(f"{name}={value}" for name, value in self.env.items()))

    def device_name(self, device: int = 0) -> str:
        return f"rdmap{79 + device}s0"

    def hw_counters(self, device: int = 0) -> Path:
        """The port's counter files, which lag by about 0.1 s. One that is removed stays so."""
        root = self._directory / f"host-{self._number}/class/infiniband"
        return root / self.device_name(device) / "ports/1/hw_counters"

    def counters(self, device: int | None = None) -> Counters:
        totals = {field.name: 0 for field in dataclasses.fields(Counters)}
        for pair in self._control(device, "counters").split():
            name, value = pair.split("=")
            if name in totals:
                totals[name] += int(value)
        return Counters(**totals)

    def fail(self, device: int | None = None, after_bytes: int = 0) -> None:
        """The rail goes silent both ways, once that many more bytes have crossed it."""
        self._control(device, "fail", after_bytes)

    def restore(self, device: int | None = None) -> None:
        self._control(device, "restore")

    def silence(self, towards: "EfaInstance", device: int | None = None) -> None:
        """Requests from here to there time out. Those from there to here still work."""
        self._control(device, "silence", towards._number)

    def unsilence(self, towards: "EfaInstance", device: int | None = None) -> None:
        self._control(device, "unsilence", towards._number)

    def inject_error(
        self,
        vendor_error: int,
        count: int = 1,
        into: Literal["all", "sends", "rdma"] = "all",
        device: int | None = None,
    ) -> None:
        """The next `count` requests on each device fail with that error."""
        self._control(device, "error", vendor_error, count, into)

    def disturb_commands(self, how: Disturbance, device: int | None = None) -> None:
        """Those commands fail, or wait, until this is called again. Large is 16 MiB or more."""
        self._control(device, "disturb", how)

    def allow_commands(self, count: int | None) -> None:
        """The devices run that many more firmware commands in all, and stall the rest."""
        self._control(0, "allow", "all" if count is None else count)

    def kill_qps(self, device: int | None = None) -> int:
        """Moves queue pairs to the error state, and returns how many there were."""
        return sum(map(int, self._control(device, "kill-qps").split()))

    def _control(self, device: int | None, *command: object) -> str:
        devices = (0, self.devices) if device is None else (device, 1)
        return str(LOCAL.run(_CONTROL, self._directory, self._number, *devices, *command).stdout)


class EfaModel:
    """A network of modelled instances, whose state is kept in `directory`."""

    def __init__(self, directory: Path, seed: int = 1) -> None:
        self._directory = directory
        self._seed = seed
        self._instances = 0

    def instance(self, on: Host = LOCAL, **profile: Unpack[Profile]) -> EfaInstance:
        self._instances += 1
        return EfaInstance(self._directory, self._instances - 1, self._seed, profile, on)


def with_memlock(limit: int) -> Host:
    """A host whose programs the limit binds, even when they are root's."""
    host = LOCAL.within("prlimit", f"--memlock={limit}")
    return host.within("setpriv", "--bounding-set=-ipc_lock") if os.geteuid() == 0 else host
