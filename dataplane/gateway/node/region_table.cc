#include "dataplane/gateway/node/region_table.h"

#include <algorithm>
#include <cstring>

namespace weft::gateway {
namespace {

void ReadByte(const std::byte* at) {
  [[maybe_unused]] const uint8_t byte = *reinterpret_cast<const volatile uint8_t*>(at);
}

}  // namespace

Status RegionTable::Add(const RegionConfig& config, FaultFlag faulted) {
  for (const RegionKey key : {config.read_key, config.write_key}) {
    const auto found = by_key_.find(key);
    if (found != by_key_.end() && found->second->memory.mapped()) {
      return {ErrorCode::kAlreadyExists, "another region has this key"};
    }
  }
  Remove(config.write_key);
  const auto region =
      std::make_shared<ServedRegion>(ServedRegion{.config = config, .faulted = std::move(faulted)});
  if (config.mapping != nullptr) {
    region->memory = MemoryObject(config.guarded ? MemoryKind::kFile : MemoryKind::kSealed,
                                  config.mapping->bytes().first(config.size), config.mapping);
    region->share = shares_.OfDomain(config.fabric, config.domain);
  }
  by_key_[config.read_key] = region;
  by_key_[config.write_key] = region;
  return {};
}

const ServedRegion* RegionTable::SetReadable(RegionKey write_key, bool readable) {
  const auto found = by_key_.find(write_key);
  if (found == by_key_.end()) return nullptr;
  found->second->config.readable = readable;
  return found->second.get();
}

std::shared_ptr<ServedRegion> RegionTable::Remove(RegionKey write_key) {
  const auto found = by_key_.find(write_key);
  if (found == by_key_.end()) return nullptr;
  std::shared_ptr<ServedRegion> region = found->second;
  for (const RegionKey key : {region->config.read_key, region->config.write_key}) {
    if (const auto at = by_key_.find(key); at != by_key_.end() && at->second == region) {
      by_key_.erase(at);
      if (*region->faulted) lost_keys_.emplace_back(region->config.fabric, key);
    }
  }
  while (lost_keys_.size() > kMostLostKeys) lost_keys_.pop_front();
  return region;
}

CheckedRange RegionTable::Resolve(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length,
                                  Access access) {
  CheckedRange range = Find(fabric, key, offset, length, access);
  // The kernel or a device may do the reading, and neither raises a signal for a lost page.
  if (range.ok() && access == Access::kRead) range.error = CheckPresent(range, length);
  return range;
}

CheckedRange RegionTable::Find(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length,
                               Access access) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end() || found->second->config.fabric != fabric) {
    const bool lost = std::ranges::find(lost_keys_, std::pair(fabric, key)) != lost_keys_.end();
    return {lost ? ErrorCode::kDataLoss : ErrorCode::kInvalidKey};
  }
  ServedRegion& region = *found->second;
  const RegionConfig& config = region.config;
  if (!region.memory.mapped()) return {ErrorCode::kTryAgain};
  if (Includes(access, Access::kWrite) && key != config.write_key) {
    return {ErrorCode::kPermissionDenied};
  }
  std::atomic<uint64_t>& generation = config.fills->generation;
  if (offset == RegionOffset::kOfGeneration && length == sizeof generation &&
      access == Access::kRead) {
    if (*region.faulted || !config.readable) return {ErrorCode::kDataLoss};
    region.told_generation = generation.load();
    auto* const word = reinterpret_cast<std::byte*>(&region.told_generation);
    return {.data = word, .object = &region.memory, .region = &region};
  }
  const uint64_t start = RegionOffset::Plain(offset);
  const MutableBytes bytes = region.memory.bytes();
  if (!RangeFits(start, length, bytes.size())) return {ErrorCode::kOutOfRange};
  const bool names_generation = RegionOffset::NamesGeneration(offset);
  if (*region.faulted || (names_generation && !RegionOffset::IsIn(generation.load(), offset))) {
    return {ErrorCode::kDataLoss};
  }
  if (!config.readable) {
    // The region is being filled. Only that fill knows the new generation, so only it may write.
    if (access != Access::kWrite || !names_generation) return {ErrorCode::kDataLoss};
    config.fills->written.store(true, std::memory_order_relaxed);
  } else if (Includes(access, Access::kWrite)) {
    config.fills->other_writes.fetch_add(1, std::memory_order_relaxed);
  }
  return {.data = bytes.data() + start, .object = &region.memory, .region = &region};
}

// A file that is cut short loses its end first, so the last byte stands for all of them.
ErrorCode RegionTable::CheckPresent(const CheckedRange& range, uint64_t length) {
  if (!range.object->may_fault() || length == 0) return ErrorCode::kOk;
  return Touch(range, [&] { ReadByte(range.data + length - 1); });
}

ErrorCode RegionTable::CopyBetween(const CheckedRange& to, const CheckedRange& from,
                                   uint64_t offset, size_t size) {
  const auto copy = [&] { std::memmove(to.data + offset, from.data + offset, size); };
  if (!from.object->may_fault()) return Touch(to, copy);
  if (!to.object->may_fault()) return Touch(from, copy);
  if (to.object->Touch(copy)) return ErrorCode::kOk;

  // One of the two faulted. It was the destination if every page of the source can be read.
  const ErrorCode source_error = Touch(from, [&] {
    constexpr size_t kSmallestPage = 4 * kKiB;
    for (size_t at = 0; at < size; at += kSmallestPage) ReadByte(from.data + offset + at);
    ReadByte(from.data + offset + size - 1);
  });
  return source_error != ErrorCode::kOk ? source_error : Fault(*to.region);
}

ErrorCode RegionTable::Fault(ServedRegion& region) {
  if (!region.faulted->exchange(true)) events_.RegionFaulted(region.config.write_key);
  return ErrorCode::kDataLoss;
}

}  // namespace weft::gateway
