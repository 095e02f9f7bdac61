// An endpoint's counters, in its uplink's memory. Its library alone writes them, so a tenant can
// falsify its own.
#pragma once

#include <cstddef>

#include "dataplane/base/counter.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

// The arrays have room for values of their enums that later releases add.
struct EndpointCounters {
  static constexpr size_t kOperationSlots = 16;
  static constexpr size_t kTransportSlots = 4;
  static constexpr size_t kErrorSlots = 32;

  struct Traffic {
    Counter operations;
    Counter bytes;
  };

  Traffic traffic[kTransportSlots][kOperationSlots];  // Successes, by Transport and Operation.
  Counter errors[kErrorSlots];                        // Refusals and failures, by ErrorCode.
  Counter refused_queue_full;                         // Calls that returned kTryAgain.
  Counter stalled_on_peer;   // Times that a channel had to wait for room or credit.
  Counter unexpected_total;  // Messages that arrived before their receive.

  // Levels, refreshed while the program polls.
  Counter send_queue_depth;  // Unfinished sends, reads, writes and atomics.
  Counter receive_queue_depth;
  Counter completion_queue_depth;
  Counter unexpected_messages;
  Counter unexpected_bytes;
  Counter peers;
  Counter stalled_peers;  // Live peers that now hold sends back.
};
static_assert(kOperationCount <= EndpointCounters::kOperationSlots);
static_assert(kErrorCodeCount <= EndpointCounters::kErrorSlots);

}  // namespace weft
