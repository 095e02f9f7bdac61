// Reads an endpoint's outbox. The library may change it at any moment, or fill it with nonsense.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/formats/outbox_layout.h"
#include "dataplane/formats/uplink_records.h"

namespace weft::gateway {

struct UnacknowledgedRecord {
  OutboxRecord head;
  ConstBytes bytes;
};

// A copy of the records that one channel's receiver has yet to acknowledge.
struct UnacknowledgedRecords {
  OutboxPlace front() const { return {0, first}; }
  OutboxPlace back() const { return {static_cast<OutboxPosition>(bytes.size()), end}; }
  // Returns the record at that place and steps past it, or nothing if it is malformed.
  std::optional<UnacknowledgedRecord> Read(OutboxPlace& at) const;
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

// Reads one channel's records where they lie, as UnacknowledgedRecords does in a copy.
class OutboxReader {
 public:
  using Buffer = std::array<std::byte, kMaxChannelPayload>;

  OutboxReader(const OutboxLayout& outbox, const OutboxChannel& channel, Buffer& buffer)
      : outbox_(outbox), channel_(channel), buffer_(buffer) {}

  OutboxPlace front() const { return outbox_.slot(channel_.slot).front.load(); }
  OutboxPlace back() const { return outbox_.slot(channel_.slot).back.load(); }
  // Copies the record to the buffer. Returns nothing too if the library has freed it.
  std::optional<UnacknowledgedRecord> Read(OutboxPlace& at) const;

 private:
  const OutboxLayout outbox_;
  const OutboxChannel channel_;
  Buffer& buffer_;
};

// Lists the channels that have records.
std::vector<OutboxChannel> ListChannels(const OutboxLayout& outbox);
std::optional<OutboxChannel> FindChannel(const OutboxLayout& outbox, const IpPort& gateway,
                                         EndpointId peer);
// Returns nothing if the library freed records meanwhile, or has written nonsense. Either way it
// adds the bytes that it has read to `effort`.
std::optional<UnacknowledgedRecords> CopyUnacknowledged(const OutboxLayout& outbox,
                                                        const OutboxChannel& channel,
                                                        size_t& effort);

}  // namespace weft::gateway
