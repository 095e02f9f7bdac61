"""Opens and closes many endpoints quickly, each of which claims to have sent a few bytes."""

import os
import struct
from collections import deque

from .attach_client import COUNTERS_OFFSET, AttachClient

BYTES_OF_EACH = 3


def churn(client: AttachClient, count: int, most_open: int) -> deque[int]:
    """Closes the oldest to stay within `most_open`. Returns those that are still open."""
    uplink, doorbell = client.memory(), client.doorbell()
    os.pwrite(uplink, struct.pack("<QQ", 1, BYTES_OF_EACH), COUNTERS_OFFSET)
    still_open: deque[int] = deque()
    for _ in range(count):
        if len(still_open) == most_open:
            client.close_endpoint(still_open.popleft()).ok()
        reply = client.try_open(fds=[uplink, doorbell]).ok()
        reply.take_string()
        still_open.append(reply.take("Q")[0])
    return still_open
