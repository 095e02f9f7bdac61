// Sorts what a link received by connection.
#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/link/link.h"
#include "dataplane/transport/connection_types.h"

namespace weft {

// Neighbouring datagrams of a burst that are for one connection.
struct PacketRun {
  // The connection's local_id; but if `is_reset`, its remote_id.
  ConnectionId connection_id = 0;
  bool is_reset = false;
  ConstBytes bytes;
  uint32_t datagram_size = 0;
  bool is_trial = false;  // For a PathTrial, and not for the connection itself.
};

// Takes the next run off `burst`, skipping datagrams that are not Weft's. Nothing once it is empty.
std::optional<PacketRun> TakeRun(IncomingBurst& burst);

// Tells the sender of `run` that its connection is unknown here, unless `run` is a reset, a
// goodbye or a trial. The answer is smaller than what caused it. Do not call it for an id whose
// handshake is under way: the peer may finish first.
void SendReset(const PacketRun& run, Link& link, const LinkAddress& to);

}  // namespace weft
