// Who may touch which memory, and touching it safely.
#pragma once

#include <deque>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/bus_guard.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/memory/staging_map.h"

namespace weft::gateway {

struct RegionEntry {
  RegionConfig config;  // Without a mapping while the region is only reserved.
  SharePtr share;       // Its domain's, unless it is only reserved.
  bool faulted = false;
  uint64_t told_generation = 0;  // What a read at RegionOffset::kOfGeneration is served from.
};

// A checked range, or why there is none. Good until the pass ends.
struct Memory {
  ErrorCode error = ErrorCode::kOk;
  std::byte* data = nullptr;
  RegionEntry* region = nullptr;  // Null for staging.
  MutableBytes offered;           // All of the offer or grant that it is read from, if in a region.
  const MemoryObject* staging = nullptr;

  bool ok() const { return error == ErrorCode::kOk; }
  bool guarded() const { return region != nullptr && region->config.guarded; }
};

class RegionTable {
 public:
  RegionTable(Events& events, ShareTable& shares) : events_(events), shares_(shares) {}

  // Takes over a reservation. A config without a mapping makes one.
  Status Add(const RegionConfig& config);
  // Each returns the region, or null.
  const RegionEntry* SetReadable(RegionKey write_key, bool readable);
  std::shared_ptr<RegionEntry> Remove(RegionKey write_key);

  Memory ForReading(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length);
  Memory For(Access access, FabricId fabric, RegionKey key, uint64_t offset, uint64_t length);
  static Memory InStaging(StagingMap& staging, uint64_t offset, uint64_t length);
  // `offset` counts from the start of the offer, or of the grant.
  Memory InLoan(FabricId fabric, const UplinkLayout& uplink, StagingMap& staging, uint64_t key,
                uint64_t offset, uint64_t length);
  Memory InGrant(Access access, FabricId fabric, const UplinkLayout& uplink, uint64_t key,
                 uint64_t offset, uint64_t length);

  // Runs `touch`, which reaches no guarded memory but `memory`. kDataLoss if that faults.
  template <typename Function>
  ErrorCode Touch(const Memory& memory, Function touch) {
    if (!memory.guarded()) {
      touch();
    } else if (!GuardAgainstSigbus(touch)) {
      return Fault(*memory.region);
    }
    return ErrorCode::kOk;
  }
  // kDataLoss if the file no longer reaches to the end of `length` bytes.
  ErrorCode CheckPresent(const Memory& memory, uint64_t length);
  // Copies `size` bytes, `offset` into both. They may overlap.
  ErrorCode Copy(const Memory& to, const Memory& from, uint64_t offset, size_t size);

 private:
  static constexpr size_t kMostLostKeys = 128;

  Memory Find(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length, Access access);
  ErrorCode Fault(RegionEntry& region);

  Events& events_;
  ShareTable& shares_;
  absl::flat_hash_map<RegionKey, std::shared_ptr<RegionEntry>> by_key_;
  // The latest keys of regions that faulted and were then removed. The fault leads to new keys at
  // once, and an access that comes a moment later must still learn that the bytes were lost.
  std::deque<std::pair<FabricId, RegionKey>> lost_keys_;
};

}  // namespace weft::gateway
