"""Publishes named arrays on one gateway, and pulls slices of them from another.

weights.py publish NAME FILE.npz
weights.py pull HOST:PORT/F/D/NAME FILE.npz ARRAY[:START:STOP[,START:STOP]...]...
"""

import contextlib
import json
import struct
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import weft

# The region holds a header, an index in JSON, and then the arrays.
HEADER = struct.Struct("<QQ")  # The format's version, and the index's length.
VERSION = 1
ALIGNMENT = 64

Arrays = Mapping[str, NDArray[Any]]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def publish(domain: weft.Domain, name: str, arrays: Arrays) -> weft.Region:
    offsets, size = {}, 0
    for key, array in arrays.items():
        offsets[key] = size
        size += aligned(array.nbytes)
    index = json.dumps({key: (offsets[key], it.dtype.str, it.shape) for key, it in arrays.items()})
    start = aligned(HEADER.size + len(index))

    region = domain.create_region(start + size, name, fabric_access=weft.Access.READ)
    for key, array in arrays.items():
        region.array(array.dtype, array.shape, offset=start + offsets[key])[...] = array
    region.view()[HEADER.size : HEADER.size + len(index)] = index.encode()
    # Last, so that whoever finds the header finds the rest.
    HEADER.pack_into(region.view(), 0, VERSION, len(index))
    return region


def pull(domain: weft.Domain, name: str, wanted: Mapping[str, tuple[slice, ...]]) -> Arrays:
    """Reads only the wanted slices. The publisher takes no part."""
    with domain.open_region(name) as region, domain.create_endpoint() as endpoint:
        header = bytearray(HEADER.size)
        endpoint.read(region, header)
        version, index_size = HEADER.unpack(header)
        if version != VERSION or index_size > region.size:
            raise ValueError(f"{name} holds no published arrays")
        encoded = bytearray(index_size)
        endpoint.read(region, encoded, offset=HEADER.size)
        index, start = json.loads(encoded), aligned(HEADER.size + index_size)

        arrays, reads = {}, []
        for key, slices in wanted.items():
            if key not in index:
                raise ValueError(f"{name} has no array {key}, only {', '.join(index)}")
            offset, dtype, shape = index[key]
            part = weft.shaped(region, dtype, shape, offset=start + offset)[slices]
            arrays[key] = np.empty(np.broadcast_to(0, shape)[slices].shape, dtype)
            reads.append(endpoint.post_read(part, arrays[key]))
        for read in reads:
            read.wait()
        return arrays


def parse_slices(word: str) -> tuple[str, tuple[slice, ...]]:
    key, _, axes = word.partition(":")
    ends = [axis.partition(":")[::2] for axis in axes.split(",") if axes]
    return key, tuple(slice(*(int(end) if end else None for end in pair)) for pair in ends)


def main() -> None:
    match sys.argv[1:]:
        case ["publish", name, path]:
            with (
                contextlib.suppress(KeyboardInterrupt),
                weft.attach() as domain,
                publish(domain, name, dict(np.load(path))) as region,
            ):
                print(f"Serving {region.name} until Ctrl-C", flush=True)
                while True:
                    time.sleep(1)
        case ["pull", name, path, *words] if words:
            with weft.attach() as domain:
                arrays = pull(domain, name, dict(map(parse_slices, words)))
            np.savez(path, **arrays)
            print(f"Pulled {sum(array.nbytes for array in arrays.values())} bytes")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main()
    except (weft.Error, OSError, ValueError) as error:
        sys.exit(str(error))
