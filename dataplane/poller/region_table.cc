#include "dataplane/poller/region_table.h"

namespace weft::poller {
namespace {

void ReadByte(const std::byte* at) {
  [[maybe_unused]] const uint8_t byte = *reinterpret_cast<const volatile uint8_t*>(at);
}

}  // namespace

Status RegionTable::Add(const RegionConfig& config) {
  for (const RegionKey key : {config.read_key, config.write_key}) {
    const auto found = by_key_.find(key);
    if (found != by_key_.end() && found->second->config.mapping != nullptr) {
      return {ErrorCode::kAlreadyExists, "another region has this key"};
    }
  }
  Remove(config.write_key);
  const auto entry = std::make_shared<RegionEntry>(RegionEntry{.config = config});
  by_key_[config.read_key] = entry;
  by_key_[config.write_key] = entry;
  return {};
}

const RegionEntry* RegionTable::SetReadable(RegionKey write_key, bool readable) {
  const auto found = by_key_.find(write_key);
  if (found == by_key_.end()) return nullptr;
  found->second->config.readable = readable;
  return found->second.get();
}

std::shared_ptr<RegionEntry> RegionTable::Remove(RegionKey write_key) {
  const auto found = by_key_.find(write_key);
  if (found == by_key_.end()) return nullptr;
  std::shared_ptr<RegionEntry> entry = found->second;
  for (const RegionKey key : {entry->config.read_key, entry->config.write_key}) {
    if (const auto at = by_key_.find(key); at != by_key_.end() && at->second == entry) {
      by_key_.erase(at);
    }
  }
  return entry;
}

Memory RegionTable::Find(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length,
                         Access access) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end() || found->second->config.fabric != fabric) {
    return {ErrorCode::kInvalidKey};
  }
  RegionEntry& region = *found->second;
  const RegionConfig& config = region.config;
  if (config.mapping == nullptr) return {ErrorCode::kTryAgain};
  if (access == Access::kReadWrite && key != config.write_key) {
    return {ErrorCode::kPermissionDenied};
  }
  if (!RangeFits(offset, length, config.size)) return {ErrorCode::kOutOfRange};
  if (region.faulted || (access == Access::kRead && !config.readable)) {
    return {ErrorCode::kDataLoss};
  }
  return {.data = config.mapping->data() + offset, .region = &region};
}

Memory RegionTable::ForReading(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length) {
  const Memory memory = Find(fabric, key, offset, length, Access::kRead);
  const ErrorCode error = CheckPresent(memory, length);
  return error == ErrorCode::kOk ? memory : Memory{error};
}

// Neither the kernel nor a device raises a signal. A truncated file loses its end first.
ErrorCode RegionTable::CheckPresent(const Memory& memory, uint64_t length) {
  if (!memory.guarded() || length == 0) return ErrorCode::kOk;
  return Touch(memory, [&] { ReadByte(memory.data + length - 1); });
}

Memory RegionTable::ForWriting(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length) {
  return Find(fabric, key, offset, length, Access::kReadWrite);
}

Memory RegionTable::InStaging(const UplinkLayout& uplink, uint64_t offset, uint64_t length) {
  const MutableBytes staging = uplink.staging();
  if (!RangeFits(offset, length, staging.size())) return {ErrorCode::kOutOfRange};
  return {.data = staging.data() + offset};
}

Memory RegionTable::InOffer(FabricId fabric, const UplinkLayout& uplink, uint64_t key,
                            uint64_t offset, uint64_t length) {
  const Offer& offer = uplink.offer(key);
  if (key == 0 || offer.key.load(std::memory_order_acquire) != key) return {ErrorCode::kInvalidKey};
  const RegionKey region = offer.region.load(std::memory_order_acquire);
  const uint64_t offer_offset = offer.offset.load(std::memory_order_acquire);
  const uint64_t offer_length = offer.length.load(std::memory_order_acquire);
  if (offer.key.load(std::memory_order_relaxed) != key) return {ErrorCode::kInvalidKey};

  if (!RangeFits(offset, length, offer_length) ||
      !RangeFits(offer_offset, offer_length, kMaxRegionBytes)) {
    return {ErrorCode::kOutOfRange};
  }
  if (region == kStagingKey) return InStaging(uplink, offer_offset + offset, length);
  Memory memory = ForReading(fabric, region, offer_offset + offset, length);
  if (memory.ok()) {
    memory.offered = {memory.data - offset,
                      std::min(offer_length, memory.region->config.size - offer_offset)};
  }
  return memory;
}

ErrorCode RegionTable::Copy(const Memory& to, const Memory& from, uint64_t offset, size_t size) {
  const auto copy = [&] { std::memmove(to.data + offset, from.data + offset, size); };
  if (!from.guarded()) return Touch(to, copy);
  if (!to.guarded()) return Touch(from, copy);
  if (GuardAgainstSigbus(copy)) return ErrorCode::kOk;

  // One of the two faulted. It was the destination if every page of the source can be read.
  const ErrorCode source_error = Touch(from, [&] {
    constexpr size_t kSmallestPage = 4 * kKiB;
    for (size_t at = 0; at < size; at += kSmallestPage) ReadByte(from.data + offset + at);
    ReadByte(from.data + offset + size - 1);
  });
  return source_error != ErrorCode::kOk ? source_error : Fault(*to.region);
}

ErrorCode RegionTable::Fault(RegionEntry& region) {
  if (!std::exchange(region.faulted, true)) events_.RegionFaulted(region.config.write_key);
  return ErrorCode::kDataLoss;
}

}  // namespace weft::poller
