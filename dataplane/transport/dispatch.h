// Sorts what a link received by connection.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "dataplane/link/link.h"
#include "dataplane/transport/connection_types.h"
#include "dataplane/transport/wire.h"

namespace weft {

// Neighbouring datagrams of a burst that are for one connection.
struct PacketRun {
  // The shard number that it is for.
  uint8_t shard() const {
    return is_reset ? OtherShardOf(connection_id) : OwnShardOf(connection_id);
  }

  // The connection's local_id; but if `is_reset`, its remote_id.
  ConnectionId connection_id = 0;
  bool is_reset = false;
  ConstBytes bytes;
  uint32_t datagram_size = 0;
  bool is_trial = false;  // For a PathTrial, and not for the connection itself.
};

// Takes the next run off `burst`, skipping datagrams that are not Weft's. Nothing once it is empty.
inline std::optional<PacketRun> TakeRun(IncomingBurst& burst) {
  const auto next_datagram = [&burst] {
    return burst.bytes.first(std::min<size_t>(burst.datagram_size, burst.bytes.size()));
  };
  // What the datagram is sorted by, or nothing if it is not Weft's.
  const auto sort = [&burst](ConstBytes datagram) -> std::optional<PacketRun> {
    wire::PacketHeader header{};
    if (ConstBytes rest = datagram; !wire::Get(rest, header) || header.version() != kWireVersion) {
      return std::nullopt;
    }
    return PacketRun{header.connection_id, header.kind() == wire::PacketKind::kReset, datagram,
                     burst.datagram_size, header.kind() == wire::PacketKind::kTrial};
  };
  while (!next_datagram().empty()) {
    std::optional<PacketRun> run = sort(next_datagram());
    burst.bytes = burst.bytes.subspan(next_datagram().size());
    if (!run) continue;
    while (!burst.bytes.empty()) {
      const std::optional<PacketRun> next = sort(next_datagram());
      if (!next || next->connection_id != run->connection_id || next->is_reset != run->is_reset ||
          next->is_trial != run->is_trial) {
        break;
      }
      run->bytes = {run->bytes.data(), run->bytes.size() + next->bytes.size()};
      burst.bytes = burst.bytes.subspan(next->bytes.size());
    }
    return run;
  }
  return std::nullopt;
}

// Tells the sender of `run` that its connection is unknown here, unless `run` is a reset, a
// goodbye or a trial. The answer is smaller than what caused it. Do not call it for an id whose
// handshake is under way: the peer may finish first.
void SendReset(const PacketRun& run, Link& link, const LinkAddress& to);

}  // namespace weft
