"""The gateway's threads: their number is fixed, and no tenant waits behind another's trouble."""

import os
import random
import select
import signal
import sys
from pathlib import Path

import grpc
import pytest

from support import LOCAL, TIMEOUT, wait_until
from support.attach_client import Code, Type, string
from support.efa_nodes import check_region, fill_region

COPIES = 48
WATCHES = 120
LOOK_UPS_OF_A_PROGRAM = 8
# gRPC's own pools start a few of their threads only when they are first needed.
LATE_THREADS = 2 * os.cpu_count() + 4


def launch_with_thread_limit(gateway, limit):
    """Only the gateway's own threads count against the limit."""
    host = LOCAL.within("unshare", "--user", "--map-current-user")
    if os.geteuid() == 0:
        # The limit does not bind root. This user may still run the programs wherever they lie.
        home = gateway.state_dir.parent
        if home.stat().st_uid == 0:
            os.chown(home, random.SystemRandom().randrange(40_000, 60_000), -1)
        powers = ("--inh-caps=+dac_override", "--ambient-caps=+dac_override")
        host = LOCAL.within("setpriv", f"--reuid={home.stat().st_uid}", *powers)
    gateway.host = host.within("prlimit", f"--nproc={limit}")
    gateway.launch()
    gateway.host = LOCAL


def threads_of(gateway):
    return len(list(Path(f"/proc/{gateway.process.pid}/task").iterdir()))


def add_fabric(testbed, name, *gateways):
    (secret := testbed.directory / f"{name}.secret").write_text(f"the secret of {name}")
    for gateway in gateways:
        gateway.ctl("create", "fabric", name, "--secret-file", secret)
        gateway.ctl("create", "domain", f"{name}/default")


def begin_look_ups(programs, name):
    """name(n) is what the nth look-up asks for."""
    for index, program in enumerate(programs):
        for each in range(LOOK_UPS_OF_A_PROGRAM):
            program.send(Type.RESOLVE, string(name(index * LOOK_UPS_OF_A_PROGRAM + each)))


def any_answered(programs):
    return bool(select.select([program.socket for program in programs], [], [], 0)[0])


def await_failures(programs):
    for program in programs:
        for _ in range(LOOK_UPS_OF_A_PROGRAM):
            assert program.receive().code == Code.PEER_UNREACHABLE


def overtakes(programs, name, look_up):
    """Whether `look_up` succeeds while all the look-ups that the programs began before it wait."""
    # They give up after 3 s, which a loaded machine can take for anything.
    for _ in range(3):
        begin_look_ups(programs, name)
        # The gateway reads a program's requests one by one, and everybody's in turn.
        if all(look_up().code == Code.OK for _ in range(20)) and not any_answered(programs):
            return True
        await_failures(programs)
    return False


def transfer_states(gateway):
    return [transfer["state"] for transfer in gateway.ctl_json("list", "transfers")]


def test_copies_watches_and_look_ups_need_no_threads(testbed, remote, connect, seed):
    gateway = testbed.gateway(start=False)
    launch_with_thread_limit(gateway, 100)
    gateway.await_ready()
    stopped = testbed.gateway()
    stopped.process.send_signal(signal.SIGSTOP)
    fill_region(testbed, gateway, "r", 1 << 20, seed, "--retain")
    gateway.ctl("ping", remote.address)
    gateway.ctl("update", "fabric", "default", "--max-rate", "64KiB")
    at_rest = threads_of(gateway)

    for number in range(COPIES):
        destination = f"{remote.address}/default/default/r{number}"
        gateway.ctl("copy", "default/default/r", destination, "--no-wait")
    with grpc.insecure_channel(gateway.address, [("grpc.enable_http_proxy", 0)]) as channel:
        watch = channel.unary_stream("/weft.v1.GatewayService/WatchFabrics")
        watches = [watch(b"\x0a\x09fabrics/-", timeout=TIMEOUT) for _ in range(WATCHES)]
        for each in watches:
            next(each)
        programs = [connect(gateway) for _ in range(16)]
        begin_look_ups(programs, lambda n: f"{stopped.address}/default/default/e{n}")
        await_failures(programs)
        assert threads_of(gateway) <= at_rest + LATE_THREADS
    assert transfer_states(gateway).count("running") > COPIES / 2

    gateway.stop(signal.SIGKILL)
    launch_with_thread_limit(gateway, 100)
    gateway.await_ready()
    gateway.ctl("update", "fabric", "default", "--max-rate", "0")
    wait_until(lambda: "running" not in transfer_states(gateway), "the copies to end")
    assert transfer_states(gateway) == ["succeeded"] * COPIES
    check_region(testbed, remote, f"r{COPIES - 1}", seed)


def test_too_low_a_limit_on_threads_is_a_refusal_to_start(testbed):
    # Each limit lets the start get one thread further, until it is enough.
    for limit in range(1, 101):
        gateway = testbed.gateway(start=False)
        launch_with_thread_limit(gateway, limit)
        wait_until(
            lambda g=gateway: not g.running or g.http_get("/readyz")[0] == 200, "weftd to decide"
        )
        if gateway.running:
            break
        assert (gateway.process.wait(), "thread" in gateway.log()) == (1, True), gateway.log()
    assert limit > 1
    gateway.ctl("create", "region", "default/default/r", "--size", "1MiB")
    gateway.ctl("copy", "default/default/r", "default/default/s")
    assert gateway.stop() == 0


def test_look_ups_on_a_stopped_gateway_delay_no_other_fabric(testbed, gateway, remote, connect):
    add_fabric(testbed, "other", gateway, remote)
    connect(remote, "other/default").open("e")
    stopped = testbed.gateway()
    stopped.process.send_signal(signal.SIGSTOP)
    programs = [connect(gateway) for _ in range(192 // LOOK_UPS_OF_A_PROGRAM)]
    bystander = connect(gateway, "other/default")

    assert overtakes(
        programs,
        lambda n: f"{stopped.address}/default/default/e{n}",
        lambda: bystander.resolve(f"{remote.address}/other/default/e"),
    )


def test_one_fabric_cannot_take_the_last_watch(testbed, gateway):
    add_fabric(testbed, "other", gateway)
    with grpc.insecure_channel(gateway.address, [("grpc.enable_http_proxy", 0)]) as channel:
        watches = []

        def begin_watch(fabric):
            name = f"fabrics/{fabric}".encode()
            call = channel.unary_stream("/weft.v1.GatewayService/WatchFabrics")
            watches.append(call(bytes([0x0A, len(name)]) + name, timeout=TIMEOUT))
            next(watches[-1])

        with pytest.raises(grpc.RpcError) as refusal:
            for _ in range(500):
                begin_watch("default")

        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        begin_watch("other")
        assert "fabric default" in refusal.value.details()
        gateway.ctl("delete", "domain", "default/default")


SILENT_NAME_SERVER = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("listening", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("allowed", ["any", "127.0.0.0/8"])
def test_names_that_do_not_resolve_delay_no_other_fabric(testbed, network, connect, allowed):
    node = network.namespace()
    wait_until(testbed.spawn([sys.executable, "-c", SILENT_NAME_SERVER], host=node).log, "DNS")
    known = [f"known-{number}.test" for number in range(60)]
    files = {
        "resolv.conf": "nameserver 127.0.0.1\noptions timeout:30\n",
        "hosts": "".join(f"127.0.0.1 {name}\n::1 {name}\n" for name in known),
    }
    for name, text in files.items():
        (testbed.directory / name).write_text(text)
    script = (
        'for f in resolv.conf hosts; do mount --bind "$0/$f" "/etc/$f" || exit; done; exec "$@"'
    )
    resolving = node.within("unshare", "--mount", "sh", "-c", script, testbed.directory)
    gateway = testbed.gateway("--allow-peer", allowed, host=resolving)
    remote = testbed.gateway(host=node)
    add_fabric(testbed, "other", gateway, remote)
    connect(remote, "other/default").open("e")
    programs = [connect(gateway) for _ in range(192 // LOOK_UPS_OF_A_PROGRAM)]
    bystander = connect(gateway, "other/default")

    assert overtakes(
        programs,
        lambda n: f"unknown-{n}.test:{remote.port}/default/default/e",
        lambda: bystander.resolve(f"{known.pop()}:{remote.port}/other/default/e"),
    )
