"""That the paths of the tests and the benchmark delay, queue and drop packets as they claim to."""

import sys

import pytest

from support import Shape, delay_line_unavailable, wait_until

UDP_SEGMENT, UDP_GRO = 103, 104
# Prints the size of each arrival, and answers a datagram of one byte.
RECEIVER = f"""
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_UDP, {UDP_GRO}, 1)
s.bind(("0.0.0.0", 9000))
print("bound", flush=True)
while True:
    data, sender = s.recvfrom(1 << 16)
    print(len(data), flush=True)
    if len(data) == 1:
        s.sendto(data, sender)
"""
# Sends one batch of 40 packets, and prints how long it is until a byte behind them is answered.
SENDER = f"""
import socket, sys, time
s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_UDP, {UDP_SEGMENT}, 1472)
s.connect((sys.argv[1], 9000))
start = time.monotonic()
s.send(bytes(40 * 1472))
s.send(b"x")
s.recv(1)
print(time.monotonic() - start)
"""


@pytest.fixture
def ends(testbed):
    if reason := delay_line_unavailable():
        pytest.skip(reason)
    return testbed.network.path


def send_batch(testbed, left, right):
    """The sizes that arrived, and the seconds until the answer."""
    receiver = testbed.spawn([sys.executable, "-c", RECEIVER], host=right)
    wait_until(receiver.log, "the receiver's socket")
    seconds = float(left.run(sys.executable, "-c", SENDER, right.ipv4).stdout)
    return [int(word) for word in receiver.log().split()[1:-1]], seconds


def test_a_batch_crosses_a_path_with_no_rate_whole_and_late(testbed, ends):
    sizes, seconds = send_batch(testbed, *ends(Shape(round_trip_ms=200)))

    assert sizes == [40 * 1472]
    assert seconds >= 0.2


def test_a_shaped_path_queues_some_packets_of_a_batch_and_drops_the_rest(testbed, ends):
    # A packet takes 40 ms, so that none leaves the queue while the batch is entering it.
    sizes, seconds = send_batch(testbed, *ends(Shape(megabits=0.3, queue_bytes=10 * 1500 + 500)))

    assert set(sizes) == {1472}
    assert 10 <= len(sizes) < 20
    assert seconds >= 0.4


def test_a_route_chooses_the_congestion_control_of_tcp(ends):
    left, _ = ends(Shape(round_trip_ms=1))
    program = """
import socket
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
for end in (client, server.accept()[0]):
    print(end.getsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\\0").decode())
"""
    for name in ("cubic", "reno"):
        left.use_congestion_control(name, "lo")

        assert left.run(sys.executable, "-c", program).stdout.split() == [name, name]
