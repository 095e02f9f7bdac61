"""Records the datagrams that reach a port, and later sends them again as their sender did.

Run it in a test's own network namespace, where it may open raw sockets:
  datagrams.py record FILE PORT COUNT
  datagrams.py replay FILE
"""

import json
import socket
import sys
from pathlib import Path


def record(raw: socket.socket, file: Path, port: int, count: int) -> None:
    recorded: list[tuple[str, str]] = []
    while len(recorded) < count:
        packet = raw.recv(1 << 16)
        datagram = packet[(packet[0] & 15) * 4 :]
        if int.from_bytes(datagram[2:4], "big") == port:
            # A veth device leaves the checksum unfinished. Zero says that there is none.
            unchecked = datagram[:6] + bytes(2) + datagram[8:]
            recorded.append((socket.inet_ntoa(packet[16:20]), unchecked.hex()))
    file.write_text(json.dumps(recorded))


def main() -> None:
    mode, file, *numbers = sys.argv[1:]
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP) as raw:
        if mode == "record":
            record(raw, Path(file), *map(int, numbers))
            return
        for destination, datagram in json.loads(Path(file).read_text()):
            raw.sendto(bytes.fromhex(datagram), (destination, 0))


if __name__ == "__main__":
    main()
