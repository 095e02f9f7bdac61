// The kernel's own sockets between the two sides, on loopback or across a network path.
#pragma once

#include <array>

namespace weft::bench {

// Two sockets of SOCK_STREAM or SOCK_DGRAM that are connected to each other: the active side's, and
// the passive side's, which is in that side's network namespace. Call it before making the Side.
std::array<int, 2> ConnectedSockets(int type);

void SetOption(int socket, int level, int name, int value);

}  // namespace weft::bench
