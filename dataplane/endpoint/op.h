#pragma once

#include <cstdint>
#include <memory>

#include "dataplane/base/list.h"
#include "dataplane/endpoint/region_handle.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

// An accepted operation that could not finish at once.
struct Op {
  enum class Stage : uint8_t {
    kPosted,     // A receive, in the matcher.
    kWaiting,    // A send, in its peer's queue.
    kAnnounced,  // A send whose envelope has gone.
    kStreaming,  // A send with pieces to lend, in its peer's queue.
    kMoving,     // A matched receive, a read or a write.
    kEnding,     // Completes once `loans` and `pins` are 0.
  };

  ListLinks<Op> links;
  uint64_t id = 0;
  Operation operation = Operation::kNone;
  Stage stage = Stage::kPosted;
  bool tagged = false;
  Transport transport = Transport::kNone;
  uint32_t loans = 0;  // Lent to the peer and not yet returned.
  uint32_t pins = 0;   // Commands during which the gateway may touch `buffer`.
  Peer peer;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  uint64_t order = 0;  // Among posted receives; 0 until the matcher indexes it.
  uint64_t context = 0;
  MutableBytes buffer;

  uint64_t message_size = 0;
  uint64_t length = 0;     // Bytes to move: the message, or as much of it as fits.
  uint64_t announced = 0;  // Bytes covered by loans so far.
  uint64_t moved = 0;
  uint64_t announced_key = 0;  // Of the loan in the envelope.
  uint64_t peer_op = 0;        // The id of the other half, or 0 while that is unknown.
  Status status;
  std::shared_ptr<const RegionHandle> region;  // Holds `buffer`, if any does.
  std::shared_ptr<const RegionHandle> target;  // Of a read or a write.
};

using OpList = List<Op, &Op::links>;

}  // namespace weft
