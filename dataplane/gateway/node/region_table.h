// One shard's view of the node's regions: which key opens which bytes, and touching those safely.
#pragma once

#include <deque>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/clock.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/memory/memory_object.h"

namespace weft::gateway {

// Says that a region's file was found to be cut short. All shards have the same one.
using FaultFlag = std::shared_ptr<std::atomic<bool>>;

// While a region is only reserved for an owner who has yet to re-attach, it has no memory or share.
struct ServedRegion {
  RegionConfig config;
  MemoryObject memory;
  SharePtr share;  // That of its domain.
  FaultFlag faulted;
  uint64_t told_generation = 0;  // A read at RegionOffset::kOfGeneration is served from here.
};

// A range of a memory object that a key has been found to open, or the reason why it does not. It
// holds only until the poller's pass ends, as the object may be removed then.
struct CheckedRange {
  bool ok() const { return error == ErrorCode::kOk; }
  // Whether it is the word that tells a region's generation, which lies outside the object.
  bool is_generation() const {
    return region != nullptr && data == reinterpret_cast<std::byte*>(&region->told_generation);
  }

  ErrorCode error = ErrorCode::kOk;
  std::byte* data = nullptr;
  const MemoryObject* object = nullptr;
  ServedRegion* region = nullptr;  // Null for staging.
  // All that the key opens, if it is that of a loan or a grant through which a region is read.
  MutableBytes opened;
  Duration lifetime = Duration::max();  // How much longer the key lasts, if it is a grant's.
};

class RegionTable {
 public:
  RegionTable(Events& events, ShareTable& shares) : events_(events), shares_(shares) {}

  // Takes over a reservation. A config without a mapping makes one.
  Status Add(const RegionConfig& config, FaultFlag faulted = std::make_shared<std::atomic<bool>>());
  const ServedRegion* Find(RegionKey key) const {
    const auto found = by_key_.find(key);
    return found != by_key_.end() ? found->second.get() : nullptr;
  }
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const auto& [key, region] : by_key_) {
      if (key == region->config.write_key) visit(*region);
    }
  }
  // These two return the region, or null if there is none.
  const ServedRegion* SetReadable(RegionKey write_key, bool readable);
  std::shared_ptr<ServedRegion> Remove(RegionKey write_key);

  // `offset` may name a generation, as RegionOffset describes.
  CheckedRange Resolve(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length,
                       Access access);

  // Runs `touch`, which reaches no memory that may fault but `range`. kDataLoss if that does.
  template <typename Function>
  ErrorCode Touch(const CheckedRange& range, Function touch) {
    return range.object->Touch(touch) ? ErrorCode::kOk : Fault(*range.region);
  }
  // kDataLoss if the file no longer reaches to the end of the range's first `length` bytes.
  ErrorCode CheckPresent(const CheckedRange& range, uint64_t length);
  // Copies the `size` bytes that lie `offset` bytes into both ranges, which may overlap.
  ErrorCode CopyBetween(const CheckedRange& to, const CheckedRange& from, uint64_t offset,
                        size_t size);

 private:
  static constexpr size_t kMostLostKeys = 128;

  CheckedRange Find(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length,
                    Access access);
  ErrorCode Fault(ServedRegion& region);

  Events& events_;
  ShareTable& shares_;
  absl::flat_hash_map<RegionKey, std::shared_ptr<ServedRegion>> by_key_;
  // The latest keys of regions that faulted and were then removed. The fault leads to new keys at
  // once, and an access that comes a moment later must still learn that the bytes were lost.
  std::deque<std::pair<FabricId, RegionKey>> lost_keys_;
};

}  // namespace weft::gateway
