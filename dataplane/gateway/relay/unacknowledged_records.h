// Reads an endpoint's outbox. The library may change it at any moment, or fill it with nonsense.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/formats/outbox_layout.h"
#include "dataplane/formats/uplink_records.h"

namespace weft::gateway {

// A copy of the records that one channel's receiver has yet to acknowledge.
struct UnacknowledgedRecords {
  // Calls visit(sequence, record, bytes) for as long as it returns true. Returns false if it
  // stopped early, or the records are malformed.
  template <typename Visit>
  bool ForEach(Visit visit) const {
    ConstBytes rest = bytes;
    for (uint32_t sequence = first; !rest.empty(); ++sequence) {
      OutboxRecord record;
      if (!Take(rest, record) || record.size > rest.size() || record.size > kMaxChannelPayload ||
          !visit(sequence, record, rest.first(record.size))) {
        return false;
      }
      rest = rest.subspan(record.size);
    }
    return true;
  }
  // Sets `end`. Returns false if there are no records, or they are malformed.
  bool Count();

  // The records are numbered from `first` up to, but without, `end`.
  uint32_t first = 0;
  uint32_t end = 0;
  std::vector<std::byte> bytes;  // Each record follows its OutboxRecord.
};

struct OutboxChannel {
  IpPort gateway;
  EndpointId peer = 0;
  uint32_t slot = 0;
};

// Lists the channels that have records.
std::vector<OutboxChannel> ListChannels(const OutboxLayout& outbox);
std::optional<OutboxChannel> FindChannel(const OutboxLayout& outbox, const IpPort& gateway,
                                         EndpointId peer);
// Returns nothing if the library freed records meanwhile, or has written nonsense.
std::optional<UnacknowledgedRecords> CopyUnacknowledged(const OutboxLayout& outbox,
                                                        const OutboxChannel& channel);

}  // namespace weft::gateway
