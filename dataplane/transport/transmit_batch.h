#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>

#include "dataplane/base/bytes.h"
#include "dataplane/link/link.h"
#include "dataplane/transport/loss_recovery.h"
#include "dataplane/transport/wire.h"

namespace weft {

// The bursts of one Link::Send(). It holds their headers, and only points to their payloads.
class TransmitBatch {
 public:
  static constexpr size_t kMaxBursts = 16;

  // Whether the largest burst would fit, and two lone datagrams after it.
  bool has_room() const { return count_ + 3 <= kMaxBursts && datagrams_ <= kDatagramBudget; }
  size_t size() const { return count_; }
  uint64_t weight() const { return weight_; }

  // Write a header here, and pass its end to AddHeader().
  std::byte* header_space() { return headers_ + headers_used_; }
  void AddHeader(const std::byte* end) {
    const ConstBytes header(header_space(), end);
    headers_used_ += header.size();
    AddPayload(header);
  }
  void AddPayload(ConstBytes bytes) {
    pieces_[pieces_used_++] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    burst_size_ += bytes.size();
  }

  // Closes the burst of all added since the last, and fills in the sizes of its record.
  void EndBurst(SentBurst record, size_t datagram_size) {
    record.size = burst_size_;
    record.datagram_size = std::min(datagram_size, burst_size_);
    bursts_[count_] = {
        {pieces_ + burst_start_, pieces_ + pieces_used_}, record.size, record.datagram_size};
    records_[count_++] = record;
    datagrams_ += record.packets;
    weight_ += record.Weight(0, record.packets);
    burst_start_ = pieces_used_;
    burst_size_ = 0;
  }

  std::span<OutgoingBurst> bursts() { return {bursts_, count_}; }
  const SentBurst& record(size_t index) const { return records_[index]; }

 private:
  static constexpr size_t kDatagramBudget = 256;
  static constexpr size_t kMaxDatagrams = kDatagramBudget + kMaxBurstDatagrams + 2;

  size_t count_ = 0;
  size_t datagrams_ = 0;
  uint64_t weight_ = 0;
  size_t headers_used_ = 0;
  size_t pieces_used_ = 0;
  size_t burst_start_ = 0;
  size_t burst_size_ = 0;
  OutgoingBurst bursts_[kMaxBursts];
  SentBurst records_[kMaxBursts];
  // A header and a payload for each datagram, and a burst may cross into three more blocks.
  iovec pieces_[2 * kMaxDatagrams + 3 * kMaxBursts];
  // Only a batch's first packet has an acknowledgement or a credit.
  std::byte headers_[wire::kMaxFramesOverhead + kMaxDatagrams * sizeof(wire::BulkHeader)];
};

}  // namespace weft
