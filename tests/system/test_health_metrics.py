"""The metrics that say why something is slow: latency, stalls and lost peers."""

import signal

import pytest

from support import wait_until
from support.efa_nodes import set_policy
from support.traffic import name_from, start_traffic

DURATION = "weft_domain_operation_duration_seconds"
STALLED = "weft_endpoint_stalled_seconds"


@pytest.fixture(params=["shm", "udp"])
def path(request, testbed, gateway):
    """A transport, and the gateway that `gateway` reaches by it."""
    return request.param, gateway if request.param == "shm" else testbed.gateway()


def test_latency_is_sampled_for_every_kind_and_outlives_its_endpoints(testbed, gateway, path, seed):
    transport, target = path
    kinds = ("send", "read", "write", "atomic")

    def counts():
        metrics = gateway.metrics()
        return [metrics.total(f"{DURATION}_count", op=op, transport=transport) for op in kinds]

    flows = [start_traffic(testbed, kind, gateway, target, seed) for kind in ("ping-pong", "lent")]
    wait_until(lambda: min(counts()) >= 3, "samples of every kind")
    before = counts()
    for flow in flows:
        flow.stop()
    wait_until(lambda: gateway.metrics().value("weft_domain_endpoints") == 0, "the endpoints to go")

    metrics = gateway.metrics()
    for op, least in zip(kinds, before, strict=True):
        labels = {"op": op, "transport": transport}
        buckets = [sample.value for sample in metrics.select(f"{DURATION}_bucket", **labels)]
        assert buckets == sorted(buckets)
        assert buckets[-1] == metrics.value(f"{DURATION}_count", **labels) >= least
        counted_as = "fetch_atomic" if op == "atomic" else op
        assert buckets[-1] <= metrics.value("weft_domain_operations_total", op=counted_as)
        assert metrics.value(f"{DURATION}_sum", **labels) > 0


@pytest.mark.parametrize("kind", ["small", "large"])
def test_a_stall_names_its_receiver_and_ends_with_it(testbed, gateway, path, seed, kind):
    traffic = start_traffic(testbed, kind, gateway, path[1], seed)
    traffic.passive.expect_progress()

    traffic.passive.send_signal(signal.SIGSTOP)

    # It goes on rising though the sender sleeps.
    wait_until(lambda: gateway.metrics().total(STALLED) > 2, "the stall to show")
    (stall,) = gateway.metrics().select(STALLED)
    assert stall.labels["endpoint"] == f"{traffic.name}-active"
    assert stall.labels["receiver"].endswith(f"default/default/{traffic.name}-passive")
    traffic.passive.send_signal(signal.SIGCONT)
    wait_until(lambda: not gateway.metrics().select(STALLED), "the stall to end")
    traffic.stop()


def test_a_peer_is_unreachable_only_once_it_was_needed(testbed, gateway, remote, seed):
    def level(name):
        return gateway.metrics().value(f"weft_peer_{name}", peer=remote.address)

    gateway.ctl("update", "fabric", "default", "--peer-timeout", "2s")
    gateway.ctl("ping", remote.address, "--count", 1)
    remote.stop()
    wait_until(lambda: level("up") == 0, "the peer to be down")
    assert level("unreachable") == 0

    remote.start()
    testbed.exercise(remote, "hold", name="e").expect("ready")
    testbed.exercise(gateway, "pending", peer=name_from(gateway, remote, "e")).expect("posted")
    wait_until(lambda: level("up") == 1, "the peer to be up")
    remote.kill()
    wait_until(lambda: level("unreachable") == 1, "the gateway to give up")

    remote.start()
    gateway.ctl("ping", remote.address, "--count", 1)
    assert level("unreachable") == 0


def test_a_peer_that_never_connected_shows_as_unreachable(gateway, remote):
    set_policy(remote, "shm,efa")
    assert gateway.ctl("ping", remote.address, check=False).returncode != 0
    assert gateway.metrics().value("weft_peer_unreachable", peer=remote.address) == 1


def test_a_domain_has_every_cause_of_error_before_the_first(gateway):
    errors = gateway.metrics().select("weft_domain_errors_total")
    assert {"peer_gone", "truncated", "transfer_failed"} <= {s.labels["cause"] for s in errors}
    assert {sample.value for sample in errors} == {0}
