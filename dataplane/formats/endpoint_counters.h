// An endpoint's counters, in its uplink's memory. Its library alone writes them, so a tenant can
// falsify its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "dataplane/base/statistic.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

// The arrays have room for values of their enums that later releases add.
struct EndpointCounters {
  static constexpr size_t kOperationSlots = 16;
  static constexpr size_t kTransportSlots = 4;
  static constexpr size_t kErrorSlots = 32;

  // The operations whose latency is sampled. Atomics count together, fetching or not.
  enum LatencyKind : uint8_t { kSend, kRead, kWrite, kAtomic, kLatencyKinds };
  // Bucket i ends at 1 us * 4^i, which it includes. The last has no end.
  static constexpr size_t kLatencyBuckets = 13;
  static constexpr uint64_t LatencyBoundNs(size_t bucket) { return uint64_t{1000} << 2 * bucket; }

  struct Latency {
    Statistic buckets[kLatencyBuckets];  // Each counts only its own span.
    Statistic sum_ns;
  };

  struct Traffic {
    Statistic operations;
    Statistic bytes;
  };

  // Successes are counted by Transport and Operation, and refusals and failures by ErrorCode.
  Traffic traffic[kTransportSlots][kOperationSlots];
  Statistic errors[kErrorSlots];
  Statistic refused_queue_full;  // Calls that returned kTryAgain.
  Statistic stalled_on_peer;     // Times that a channel had to wait for room or credit.
  Statistic unexpected_total;    // Messages that arrived before their receive.

  // These are levels, which are refreshed only while the program polls.
  Statistic send_queue_depth;  // Unfinished sends, reads, writes and atomics.
  Statistic receive_queue_depth;
  Statistic completion_queue_depth;
  Statistic unexpected_messages;
  Statistic unexpected_bytes;
  Statistic peers;
  Statistic stalled_peers;  // Live peers that now hold sends back.
  Statistic parked_peers;   // Local peers whose rings are not polled until they set a wake hint.

  // Latency runs from the call until its success is known. At most one operation of each kind is
  // sampled in 10 ms.
  Latency latency[kTransportSlots][kLatencyKinds];
};
static_assert(kOperationCount <= EndpointCounters::kOperationSlots);
static_assert(kErrorCodeCount <= EndpointCounters::kErrorSlots);

}  // namespace weft
