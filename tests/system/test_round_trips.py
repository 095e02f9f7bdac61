"""The metrics and the doctor show a tenant's long round trips, and who fills the link."""

from support import wait_until
from support.traffic import start_traffic

BUCKETS = "weft_domain_round_trip_seconds_bucket"
VICTIM, FLOODER = "default/default", "default/flooder"
SLOW_LINK = "tbf rate 300kbit burst 2k limit 64k"


def slow_samples(gateway, domain):
    """How many took over 32.768 ms."""
    buckets = gateway.metrics().select(BUCKETS, fabric="default", domain=domain.split("/")[1])
    counts = {float(each.labels["le"]): each.value for each in buckets}
    return counts[float("inf")] - counts[0.032768] if counts else 0


def finding(gateway, domain):
    checks = gateway.ctl_json("doctor")["checks"]
    found = (c for c in checks if c["name"] == "round-trips" and c["subject"] == domain)
    return next(found, {})


def await_warning(gateway, domain, filler):
    def warning():
        found = finding(gateway, domain)
        return found.get("result") == "warning" and f"filled by {filler} (" in found["detail"]

    wait_until(warning, f"the doctor to say that {filler} delays {domain}")


def test_a_queue_in_the_network_shows_with_the_name_of_who_fills_it(testbed, network, seed):
    near, far = (testbed.gateway(host=end, ip=end.ipv4) for end in network.pair())
    for gateway in (near, far):
        gateway.ctl("create", "domain", FLOODER)
    start_traffic(testbed, "small", near, far, seed, max_gap_us=100_000)
    wait_until(lambda: finding(near, VICTIM).get("result") == "ok", "short round trips")
    before = slow_samples(near, VICTIM)

    # On this link, even the few datagrams that a flood must keep in flight make a long queue.
    near.host.run("tc", "qdisc", "add", "dev", "eth0", "root", *SLOW_LINK.split())
    start_traffic(testbed, "small", near, far, seed, domains=(FLOODER, FLOODER))

    await_warning(near, VICTIM, FLOODER)
    assert slow_samples(near, VICTIM) > before
    metrics = near.metrics()
    assert 0 < metrics.value("weft_peer_min_rtt_seconds") < metrics.value("weft_peer_rtt_seconds")
    assert metrics.value("weft_peer_congestion_window_bytes") > 0
    await_warning(far, VICTIM, FLOODER)


def test_a_wait_in_the_gateway_shows_only_for_the_domain_that_has_it(
    testbed, gateway, remote, seed
):
    remote.ctl("create", "domain", FLOODER)
    gateway.ctl("create", "domain", FLOODER, "--max-rate", "64KiB")
    start_traffic(testbed, "small", gateway, remote, seed, max_gap_us=100_000)
    start_traffic(testbed, "small", gateway, remote, seed, domains=(FLOODER, FLOODER))

    wait_until(lambda: finding(gateway, FLOODER).get("result") == "warning", "a warning")

    assert slow_samples(gateway, FLOODER) > slow_samples(gateway, VICTIM)
    assert gateway.metrics().total("weft_domain_round_trip_seconds_count", domain="default") > 0
