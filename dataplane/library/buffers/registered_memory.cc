#include "dataplane/library/buffers/registered_memory.h"

#include <sched.h>

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/formats/uplink_layout.h"

namespace weft {

void RegisteredMemory::Close() {
  uses_.fetch_or(kClosed);
  while (uses_.load(std::memory_order_acquire) != kClosed) sched_yield();
}

Result<std::shared_ptr<RegisteredMemory>> RegistrationTable::Add(
    MutableBytes bytes, const RegistrationOptions& options) {
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const uint64_t base = options.base.value_or(options.key ? 0 : address);
  if (address == 0 && !bytes.empty()) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat("the memory is null but has a size of ", bytes.size(), " bytes"));
  }
  if (!RangeFits(std::max(address, base), bytes.size(), UINT64_MAX)) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat(bytes.size(), " bytes reach past the last address"));
  }
  if (options.access > Access::kReadWrite) {
    return Status(ErrorCode::kInvalidArgument, "the access is not a value of weft::Access");
  }
  if (options.key > kMaxChosenKey) {
    return Status(ErrorCode::kInvalidArgument,
                  Concat("the key ", *options.key, " is above the largest, ", kMaxChosenKey));
  }
  auto memory = std::make_shared<RegisteredMemory>();
  memory->bytes = bytes;
  memory->base = base;
  memory->access = options.access;

  const std::lock_guard lock(mutex_);
  // With 62 random bits, a stale key meets no newer one, in this process or its successor.
  memory->key = options.key ? *options.key : (random_.Next() & ~kGrantKeyBits) + kMaxChosenKey + 1;
  if (!by_key_.emplace(memory->key, memory).second) {
    return Status(ErrorCode::kAlreadyExists,
                  Concat("another registration has the key ", memory->key));
  }
  return memory;
}

void RegistrationTable::Remove(RegisteredMemory& memory) {
  memory.Close();
  const std::lock_guard lock(mutex_);
  by_key_.erase(memory.key);
}

std::shared_ptr<RegisteredMemory> RegistrationTable::Find(uint64_t key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second;
}

const std::shared_ptr<RegisteredMemory>& RegistrationFinder::Find(uint64_t key) {
  const auto known = known_.find(key);
  if (known != known_.end() && !known->second->closed()) return known->second;
  std::shared_ptr<RegisteredMemory> memory = table_.Find(key);
  if (memory == nullptr) return none_;
  if (known_.size() >= sweep_at_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second->closed(); });
    sweep_at_ = 2 * known_.size() + 16;
  }
  return known_[key] = std::move(memory);
}

}  // namespace weft
