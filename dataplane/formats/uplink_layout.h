// The memory that an endpoint shares with its gateway. The library makes it, and hands the same
// memory to each gateway process that it attaches to. uplink_records.h says what the rings carry.
#pragma once

#include <atomic>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/endpoint_counters.h"
#include "dataplane/formats/outbox_layout.h"
#include "dataplane/formats/region_layout.h"
#include "dataplane/formats/stall_report.h"
#include "dataplane/ring/doorbell.h"
#include "dataplane/ring/ring.h"

namespace weft {

// In place of a region's key, this names the endpoint's own staging area.
inline constexpr RegionKey kStagingKey = 0;

// A range that the endpoint lets other gateways read, while it sends or writes from it. Loans
// live here so that they outlast the gateway process, and so that sending from a region does not
// give its key away.
struct LoanSlot {
  // The key is random, but for the top two bits, which are 0, and the low bits, which are the
  // slot's index. It is 0 while the slot is free. The library stores it last, and the gateway loads
  // it before and after it copies the other fields, each time that it is about to read the range.
  std::atomic<uint64_t> key;
  std::atomic<RegionKey> region;  // A key of the endpoint's fabric on this node, or kStagingKey.
  std::atomic<uint64_t> offset;
  std::atomic<uint64_t> length;
  // The gateway keeps the key here while a peer has a lease on the loan. A library that finds it
  // there after it has freed the slot must fence before it reuses the memory.
  std::atomic<uint64_t> leased;
};

// Of the keys that peers use with an endpoint's address, grants have both top bits set.
inline constexpr uint64_t kGrantKeyBits = uint64_t{3} << 62;
constexpr bool IsGrantKey(uint64_t key) { return (key & kGrantKeyBits) == kGrantKeyBits; }

// A range of a region that whoever has the key may use, through the gateway. It is published and
// checked as a LoanSlot is, before each piece, and allows no more than `region` itself does.
struct GrantSlot {
  std::atomic<uint64_t> key;
  std::atomic<RegionKey> region;
  std::atomic<uint64_t> offset;
  std::atomic<uint64_t> length;
  std::atomic<int64_t> expiry;  // In nanoseconds of the library's monotonic clock.
  std::atomic<Access> access;
};

// Says that the endpoint may have heard of a write by an EarlyNotice, and so may be using that
// memory again. The writer repeats a push whose result was lost, and no gateway then writes it
// twice.
struct NoticeSlot {
  bool Names(uint64_t writer_id, uint64_t notice_id) const {
    return writer.load(std::memory_order_acquire) == writer_id &&
           id.load(std::memory_order_relaxed) == notice_id;
  }

  // The gateway fills a slot only while this is 0, and stores it last. The library frees the slot.
  std::atomic<uint64_t> writer;
  std::atomic<uint64_t> id;
};

struct UplinkHeader {
  RingCursor up_cursor;
  RingCursor down_cursor;
  // The library rings the gateway after it writes the up ring or releases the down ring, and the
  // gateway rings the library likewise.
  SleepFlag library_sleep_flag;
  SleepFlag gateway_sleep_flag;
  StallReport stall;
  // Nanoseconds by which the gateway's monotonic clock is ahead of the library's. The library
  // stores it before it presents the uplink to a gateway, or makes its first grant.
  std::atomic<int64_t> gateway_clock_lead;
  // A gateway sets this before it may register the staging area with a device, and nobody clears
  // it. From then on the library must not give those pages back.
  std::atomic<bool> staging_may_be_pinned;
  OutboxState outbox;
};

// A view of the mapped memory. Its layout is that of the attach protocol's version.
class UplinkLayout {
 public:
  static constexpr size_t kLoans = 4096;
  static constexpr size_t kGrants = 32768;
  static constexpr size_t kNotices = 256;
  static constexpr size_t kUpRingBytes = 256 * kKiB;
  static constexpr size_t kDownRingBytes = 1 * kMiB;
  static constexpr size_t kStagingChunkBytes = 256 * kKiB;
  static constexpr size_t kStagingChunks = 1024;  // Only the chunks in use have pages.

  // The header takes the first half of a page, and endpoint_profile.h the second.
  static constexpr size_t kCountersOffset = 4 * kKiB;
  static constexpr size_t kLoansOffset = 8 * kKiB;
  static constexpr size_t kNoticesOffset = kLoansOffset + kLoans * sizeof(LoanSlot);
  static constexpr size_t kUpRingOffset = kNoticesOffset + kNotices * sizeof(NoticeSlot);
  static constexpr size_t kDownRingOffset = kUpRingOffset + kUpRingBytes;
  static constexpr size_t kGrantsOffset = kDownRingOffset + kDownRingBytes;
  static constexpr size_t kOutboxOffset = 3 * kMiB;
  static constexpr size_t kStagingOffset = 12 * kMiB;
  // Both sides map this much at once, and the rest through a StagingMap as it is needed.
  static constexpr size_t kMappedBytes = kStagingOffset + 4 * kStagingChunkBytes;
  // The file may end anywhere from kMappedBytes on, and then has fewer chunks.
  static constexpr size_t kFileBytes = kStagingOffset + kStagingChunks * kStagingChunkBytes;
  static_assert(kGrantsOffset + kGrants * sizeof(GrantSlot) <= kOutboxOffset);
  static_assert(kOutboxOffset + OutboxLayout::kBytes <= kStagingOffset);
  static_assert(sizeof(EndpointCounters) <= kLoansOffset - kCountersOffset);

  explicit UplinkLayout(const Mapping& mapping) : base_(mapping.data()), size_(mapping.size()) {}

  UplinkHeader& header() const { return *reinterpret_cast<UplinkHeader*>(base_); }
  EndpointCounters& counters() const {
    return *reinterpret_cast<EndpointCounters*>(base_ + kCountersOffset);
  }
  LoanSlot& loan(uint64_t key) const {
    return reinterpret_cast<LoanSlot*>(base_ + kLoansOffset)[key % kLoans];
  }
  GrantSlot& grant(uint64_t key) const {
    return reinterpret_cast<GrantSlot*>(base_ + kGrantsOffset)[key % kGrants];
  }
  NoticeSlot& notice(uint64_t writer, uint64_t id) const {
    return reinterpret_cast<NoticeSlot*>(base_ + kNoticesOffset)[(writer + id) % kNotices];
  }
  OutboxLayout outbox() const { return {header().outbox, base_ + kOutboxOffset}; }
  RingMemory up_ring() const { return {base_ + kUpRingOffset, kUpRingBytes, &header().up_cursor}; }
  RingMemory down_ring() const {
    return {base_ + kDownRingOffset, kDownRingBytes, &header().down_cursor};
  }
  // The part of the staging area that the mapping covers.
  MutableBytes staging() const { return {base_ + kStagingOffset, size_ - kStagingOffset}; }

 private:
  std::byte* base_;
  size_t size_;
};

}  // namespace weft
