#include "dataplane/library/buffers/region_handle.h"

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft {
namespace {

// The first entry that starts above `address`.
template <typename Entries>
auto Above(Entries& entries, uintptr_t address) {
  return std::partition_point(entries.begin(), entries.end(),
                              [&](const auto& entry) { return entry.start <= address; });
}

}  // namespace

Status RegionHandle::Check(Access wanted, uint64_t offset, uint64_t length) const {
  if (!Includes(access, wanted)) {
    return {ErrorCode::kPermissionDenied, Concat(name, " is open for reading only")};
  }
  if (!RangeFits(offset, length, size)) {
    return {ErrorCode::kOutOfRange, Concat(length, " bytes at offset ", offset, " lie outside ",
                                           name, ", which has ", size)};
  }
  return {};
}

Status RegionNotWhole() {
  return {ErrorCode::kDataLoss,
          "the region was being filled meanwhile, is only partly filled, or has lost its memory"};
}

void RegionDirectory::Add(const std::shared_ptr<const RegionHandle>& region) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const Entry& entry) { return entry.region.expired(); });
  const auto start = reinterpret_cast<uintptr_t>(region->memory.bytes().data());
  entries_.insert(Above(entries_, start), {start, region->size, region});
  version_.fetch_add(1, std::memory_order_release);
}

std::shared_ptr<const RegionHandle> RegionFinder::Find(ConstBytes bytes) {
  if (version_ != directory_.version_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(directory_.mutex_);
    entries_ = directory_.entries_;
    version_ = directory_.version_.load(std::memory_order_relaxed);
  }
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  auto entry = Above(entries_, address);
  if (entry == entries_.begin()) return nullptr;
  --entry;
  if (!RangeFits(address - entry->start, bytes.size(), entry->size)) return nullptr;
  std::shared_ptr<const RegionHandle> region = entry->region.lock();
  return region != nullptr && region->memory.IsLive(region->key) ? region : nullptr;
}

}  // namespace weft
