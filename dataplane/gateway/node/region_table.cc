#include "dataplane/gateway/node/region_table.h"

#include <algorithm>

namespace weft::gateway {
namespace {

void ReadByte(const std::byte* at) {
  [[maybe_unused]] const uint8_t byte = *reinterpret_cast<const volatile uint8_t*>(at);
}

// Our own copy of the range that a loan or a grant opens.
struct Window {
  bool Holds(uint64_t start, uint64_t size) const {
    return RangeFits(start, size, length) &&
           RangeFits(RegionOffset::Plain(offset), length, kMaxRegionBytes);
  }
  // Notes in `memory`, which begins `start` bytes into the window, where the window lies.
  Memory Frame(Memory memory, uint64_t start) const {
    if (!memory.ok()) return memory;
    memory.offered = {memory.data - start,
                      std::min(length, memory.region->config.size - RegionOffset::Plain(offset))};
    return memory;
  }

  RegionKey region = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

template <typename Slot>
Window WindowOf(const Slot& slot) {
  return {slot.region.load(std::memory_order_acquire), slot.offset.load(std::memory_order_acquire),
          slot.length.load(std::memory_order_acquire)};
}

bool HasExpired(int64_t expiry, const UplinkLayout& uplink) {
  if (Instant(Duration(expiry)) == kNever) return false;
  // Unsigned, because the library chooses the lead.
  const uint64_t lead = uplink.header().gateway_clock_lead.load(std::memory_order_relaxed);
  const uint64_t now = Now().time_since_epoch().count();
  return static_cast<int64_t>(now - lead) >= expiry;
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
  if (config.mapping != nullptr) entry->share = shares_.OfDomain(config.fabric, config.domain);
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
      if (entry->faulted) lost_keys_.emplace_back(entry->config.fabric, key);
    }
  }
  while (lost_keys_.size() > kMostLostKeys) lost_keys_.pop_front();
  return entry;
}

Memory RegionTable::Find(FabricId fabric, RegionKey key, uint64_t offset, uint64_t length,
                         Access access) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end() || found->second->config.fabric != fabric) {
    const bool lost = std::ranges::find(lost_keys_, std::pair(fabric, key)) != lost_keys_.end();
    return {lost ? ErrorCode::kDataLoss : ErrorCode::kInvalidKey};
  }
  RegionEntry& region = *found->second;
  const RegionConfig& config = region.config;
  if (config.mapping == nullptr) return {ErrorCode::kTryAgain};
  if (Includes(access, Access::kWrite) && key != config.write_key) {
    return {ErrorCode::kPermissionDenied};
  }
  std::atomic<uint64_t>& generation = config.fills->generation;
  if (offset == RegionOffset::kOfGeneration && length == sizeof generation &&
      access == Access::kRead) {
    if (region.faulted || !config.readable) return {ErrorCode::kDataLoss};
    region.told_generation = generation.load();
    return {.data = reinterpret_cast<std::byte*>(&region.told_generation), .region = &region};
  }
  const uint64_t start = RegionOffset::Plain(offset);
  if (!RangeFits(start, length, config.size)) return {ErrorCode::kOutOfRange};
  const bool names_generation = RegionOffset::NamesGeneration(offset);
  if (region.faulted || (names_generation && !RegionOffset::IsIn(generation.load(), offset))) {
    return {ErrorCode::kDataLoss};
  }
  if (!config.readable) {
    // Only the fill that began this generation has been told of it.
    if (access != Access::kWrite || !names_generation) return {ErrorCode::kDataLoss};
    config.fills->written.store(true, std::memory_order_relaxed);
  }
  return {.data = config.mapping->data() + start, .region = &region};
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

Memory RegionTable::For(Access access, FabricId fabric, RegionKey key, uint64_t offset,
                        uint64_t length) {
  return access == Access::kRead ? ForReading(fabric, key, offset, length)
                                 : Find(fabric, key, offset, length, access);
}

Memory RegionTable::InStaging(StagingMap& staging, uint64_t offset, uint64_t length) {
  const Result<std::byte*> data = staging.Reach(offset, length);
  return data.ok() ? Memory{.data = *data, .staging = &staging.PartWith(offset, length)}
                   : Memory{data.status().code()};
}

Memory RegionTable::InLoan(FabricId fabric, const UplinkLayout& uplink, StagingMap& staging,
                           uint64_t key, uint64_t offset, uint64_t length) {
  const LoanSlot& loan = uplink.loan(key);
  if (key == 0 || loan.key.load(std::memory_order_acquire) != key) return {ErrorCode::kInvalidKey};
  const Window window = WindowOf(loan);
  if (loan.key.load(std::memory_order_relaxed) != key) return {ErrorCode::kInvalidKey};

  if (!window.Holds(offset, length)) return {ErrorCode::kOutOfRange};
  if (window.region == kStagingKey) return InStaging(staging, window.offset + offset, length);
  return window.Frame(ForReading(fabric, window.region, window.offset + offset, length), offset);
}

Memory RegionTable::InGrant(Access access, FabricId fabric, const UplinkLayout& uplink,
                            uint64_t key, uint64_t offset, uint64_t length) {
  const GrantSlot& grant = uplink.grant(key);
  if (grant.key.load(std::memory_order_acquire) != key) return {ErrorCode::kInvalidKey};
  const Window window = WindowOf(grant);
  const int64_t expiry = grant.expiry.load(std::memory_order_acquire);
  const Access rights = grant.access.load(std::memory_order_acquire);
  if (grant.key.load(std::memory_order_relaxed) != key || HasExpired(expiry, uplink)) {
    return {ErrorCode::kInvalidKey};
  }

  if (!Includes(rights, access)) return {ErrorCode::kPermissionDenied};
  if (!window.Holds(offset, length)) return {ErrorCode::kOutOfRange};
  const Memory memory = For(access, fabric, window.region, window.offset + offset, length);
  return access == Access::kRead ? window.Frame(memory, offset) : memory;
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

}  // namespace weft::gateway
