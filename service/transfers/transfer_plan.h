#pragma once

#include <cstdint>
#include <memory>

#include "dataplane/gateway/node.h"
#include "service/transfers/transfer_end.h"

namespace weft::transfers {

// All that is settled before a transfer's first byte moves.
struct TransferPlan {
  std::unique_ptr<TransferEnd> source;
  std::unique_ptr<TransferEnd> destination;
  RegionKey source_key = 0;
  RegionKey destination_key = 0;
  // The copy is refused once either region has moved on from these.
  uint64_t source_generation = 0;
  uint64_t destination_generation = 0;
  uint64_t size = 0;
  uint64_t fill_id = 0;
  bool resumes = false;  // The destination may have the source's first bytes already.
  FabricId fabric = 0;
  IpPort peer;  // This is the gateway of the other end, or this one if both ends are here.
  RegionCopy::Direction direction = RegionCopy::Direction::kPull;
  Transport transport = Transport::kNone;
  Duration peer_timeout{};
};

}  // namespace weft::transfers
