#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "dataplane/base/bytes.h"
#include "dataplane/link/link.h"
#include "dataplane/transport/loss_recovery.h"
#include "dataplane/transport/transport_resources.h"

namespace weft {

// The bursts of one Link::Send(). Each is laid out whole, headers and all, because the kernel takes
// longer over two pieces for each datagram than we take to join them.
class TransmitBatch {
 public:
  static constexpr size_t kMaxBursts = 16;

  explicit TransmitBatch(TransportResources& resources)
      : next_(resources.send_buffer().data()),
        last_start_(next_ + resources.send_buffer().size() - 3 * kLargestFootprint) {}

  // Whether the largest burst would fit, and two lone datagrams after it.
  bool has_room() const { return count_ + 3 <= kMaxBursts && next_ <= last_start_; }
  size_t size() const { return count_; }
  uint64_t weight() const { return weight_; }

  // Write a burst here, and pass its end to EndBurst(). The room holds other connections' bytes, so
  // every byte of the burst must be written.
  std::byte* space() { return next_; }

  // Also fills in the sizes of the burst's record.
  void EndBurst(const SentBurst& planned, const std::byte* end, size_t datagram_size) {
    const size_t size = end - next_;
    SentBurst& record = *std::construct_at(&records_.values[count_], planned);
    record.size = size;
    record.datagram_size = std::min(datagram_size, size);
    std::construct_at(&bursts_.values[count_++],
                      OutgoingBurst{{next_, size}, record.datagram_size});
    weight_ += record.weight();
    next_ += RoundUp(size, kCacheLine);
  }

  std::span<OutgoingBurst> bursts() { return {bursts_.values, count_}; }
  const SentBurst& record(size_t index) const { return records_.values[index]; }

 private:
  static constexpr size_t kLargestFootprint = RoundUp(kMaxBurstBytes, kCacheLine);
  static_assert(3 * kLargestFootprint <= TransportResources::kSendBufferSize);

  // Setting up every entry would cost a lone message more than all the rest of the batch.
  template <typename T>
  union Unset {
    Unset() {}
    T values[kMaxBursts];
  };

  std::byte* next_;
  const std::byte* const last_start_;
  size_t count_ = 0;
  uint64_t weight_ = 0;
  Unset<OutgoingBurst> bursts_;
  Unset<SentBurst> records_;
};

}  // namespace weft
