"""A gateway in a pod, which its peers reach through a port of the node, by NAT."""

import signal

import pytest

from support.traffic import start_traffic

PORT = 7470


@pytest.fixture
def peer_and_node(network):
    peer, node = network.pair()
    node.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    rules = """
        add table ip pods
        add chain ip pods arriving { type nat hook prerouting priority dstnat; }
        add chain ip pods leaving { type nat hook postrouting priority srcnat; }
        add rule ip pods leaving oifname eth0 masquerade
    """
    if node.run("nft", "--file", "-", input=rules, check=False).returncode != 0:
        pytest.skip("the kernel has no NAT")
    return peer, node


def move_to_new_pod(gateway, network, node, number):
    """Starts the gateway at an address of its own, and points the node's port at it."""
    pod, link = network.namespace(), f"pod{number}"
    router, ip = (f"198.51.100.{4 * number + i}" for i in (1, 2))
    node.run("ip", "link", "add", link, "type", "veth", "peer", "eth0", "netns", pod.pid)
    for host, device, address in ((node, link, router), (pod, "eth0", ip)):
        host.run("ip", "address", "add", f"{address}/30", "dev", device)
        host.run("ip", "link", "set", device, "up")
    pod.run("ip", "route", "add", "default", "via", router)
    # New rules leave alone the flows that the kernel already tracks.
    rules = f"""
        flush chain ip pods arriving
        add rule ip pods arriving iifname eth0 th dport {PORT} dnat to {ip}
    """
    node.run("nft", "--file", "-", input=rules)
    gateway.host, gateway.address = pod, f"{ip}:{PORT}"
    gateway.start()
    return link


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_traffic_resumes_when_the_pod_is_replaced_and_conntrack_is_left_alone(
    testbed, network, peer_and_node, seed, ending
):
    peer, node = peer_and_node
    remote = testbed.gateway(host=peer, ip=peer.ipv4)
    gateway = testbed.gateway("--advertise", f"{node.ipv4}:{PORT}", ip=node.ipv4, start=False)
    link = move_to_new_pod(gateway, network, node, 0)
    traffic = start_traffic(testbed, "large", gateway, remote, seed)
    traffic.active.expect_progress()

    # The second time, the flows that got past the first stale entry are stale themselves.
    for number in (1, 2):
        gateway.stop(ending)
        node.run("ip", "link", "set", link, "down")
        link = move_to_new_pod(gateway, network, node, number)
        done = start_traffic(testbed, "ping-pong", gateway, remote, seed, 100).result()
        assert done["operations"] == 100

    traffic.active.expect_progress()
    traffic.stop()
