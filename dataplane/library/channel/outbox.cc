#include "dataplane/library/channel/outbox.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "dataplane/base/memory.h"

namespace weft {
namespace {

constexpr size_t kBlockBytes = OutboxLayout::kBlockBytes;
// Enough for a first window and the longest record.
constexpr size_t kBlocksOfShortChain = 14;
// Pages are allocated as they are needed, this many blocks or slots at a time.
constexpr size_t kBlocksPerStep = 32;
constexpr size_t kSlotsPerStep = 64;

uint16_t TakeLast(std::vector<uint16_t>& numbers) {
  const uint16_t number = numbers.back();
  numbers.pop_back();
  return number;
}

// The blocks start out inaccessible, so that mlockall does not fill them.
bool MakeAccessible(std::byte* start, size_t size) {
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % getpagesize();
  return mprotect(start - into_page, into_page + size, PROT_READ | PROT_WRITE) == 0;
}

}  // namespace

bool Outbox::HasRoom(const Chain& chain, size_t size) {
  const size_t needed = (sizeof(OutboxRecord) + size) / kBlockBytes + 2;
  const size_t in_use = links_.size() - free_blocks_.size();
  if (frozen_ ||
      (chain.blocks + needed > kBlocksOfShortChain && in_use >= OutboxLayout::kBlocks / 2)) {
    return false;
  }
  return (free_blocks_.size() >= needed || AddBlocks()) &&
         (chain.blocks != 0 || !free_slots_.empty() || AddSlots());
}

[[gnu::noinline]] bool Outbox::AddBlocks() {
  const size_t first = links_.size();
  const auto allocate = [&](size_t start, size_t each) {
    return AllocatePages(fd_, offset_ + start + first * each, kBlocksPerStep * each).ok();
  };
  if (first == OutboxLayout::kBlocks || !allocate(0, sizeof(uint16_t)) ||
      !allocate(OutboxLayout::kBlocksOffset, kBlockBytes) ||
      !MakeAccessible(layout_.rest_of_block(first * kBlockBytes).data(),
                      kBlocksPerStep * kBlockBytes)) {
    return false;
  }
  links_.resize(first + kBlocksPerStep);
  free_blocks_.reserve(links_.capacity());
  for (size_t block = links_.size(); block-- > first;) free_blocks_.push_back(block);
  return true;
}

[[gnu::noinline]] bool Outbox::AddSlots() {
  const uint64_t start = offset_ + OutboxLayout::kSlotsOffset + slots_ * sizeof(OutboxSlot);
  if (slots_ == OutboxLayout::kSlots ||
      !AllocatePages(fd_, start, kSlotsPerStep * sizeof(OutboxSlot)).ok()) {
    return false;
  }
  slots_ += kSlotsPerStep;
  free_slots_.reserve(slots_);
  for (size_t i = 1; i <= kSlotsPerStep; ++i) free_slots_.push_back(slots_ - i);
  layout_.state().slots_used.store(slots_, std::memory_order_release);
  return true;
}

OutboxPosition Outbox::Append(Chain& chain, uint32_t sequence, const OutboxRecord& record,
                              ConstBytes head, ConstBytes rest) {
  const bool first = chain.blocks == 0;
  if (first) {
    chain.slot = TakeLast(free_slots_);
    chain.front = chain.back = TakeLast(free_blocks_) * kBlockBytes;
    chain.blocks = 1;
  }
  const OutboxPosition start = chain.back;
  for (const ConstBytes part : {AsBytes(record), head, rest}) Write(chain, part);
  OutboxSlot& slot = layout_.slot(chain.slot);
  slot.back.store(chain.back, std::memory_order_release);
  if (first) {
    slot.gateway = chain.gateway;
    slot.front.store({start, sequence}, std::memory_order_relaxed);
    slot.peer.store(chain.peer, std::memory_order_release);
  }
  layout_.state().appended.store(++appended_, std::memory_order_release);
  return start;
}

// A block that fills gets its successor at once, so that `back` always lies in the chain.
void Outbox::Write(Chain& chain, ConstBytes bytes) {
  for (;;) {
    const MutableBytes room = layout_.rest_of_block(chain.back);
    if (bytes.size() < room.size()) [[likely]] {
      CopyBytes(room.data(), bytes.data(), bytes.size());
      chain.back += bytes.size();
      return;
    }
    CopyBytes(room.data(), bytes.data(), room.size());
    bytes = bytes.subspan(room.size());
    const size_t full = chain.back / kBlockBytes;
    links_[full] = TakeLast(free_blocks_);
    layout_.link(full).store(links_[full], std::memory_order_relaxed);
    chain.back = links_[full] * kBlockBytes;
    ++chain.blocks;
  }
}

OutboxPosition Outbox::Advance(OutboxPosition at, size_t bytes) const {
  size_t block = at / kBlockBytes;
  for (bytes += at % kBlockBytes; bytes >= kBlockBytes; bytes -= kBlockBytes) block = links_[block];
  return block * kBlockBytes + bytes;
}

ConstBytes Outbox::Read(OutboxPosition at, size_t size) {
  at = Advance(at, sizeof(OutboxRecord));
  if (const ConstBytes rest = layout_.rest_of_block(at); size <= rest.size()) [[likely]] {
    return rest.first(size);
  }
  if (gathered_.size() < size) gathered_.resize(size);
  for (size_t done = 0; done < size;) {
    const ConstBytes rest = layout_.rest_of_block(at);
    const size_t piece = std::min(rest.size(), size - done);
    CopyBytes(&gathered_[done], rest.data(), piece);
    done += piece;
    at = Advance(at, piece);
  }
  return {gathered_.data(), size};
}

void Outbox::Release(Chain& chain, OutboxFront front) {
  size_t block = std::exchange(chain.front, front.position) / kBlockBytes;
  if (frozen_ || chain.blocks == 0) return;
  OutboxSlot& slot = layout_.slot(chain.slot);
  const bool all = front.position == chain.back;
  if (all) {
    slot.peer.store(0, std::memory_order_relaxed);
    free_slots_.push_back(chain.slot);
  } else {
    slot.front.store(front, std::memory_order_relaxed);
  }
  // A gateway that sees these blocks being used again must also see that they were freed.
  std::atomic_thread_fence(std::memory_order_release);
  for (; block != front.position / kBlockBytes; block = links_[block], --chain.blocks) {
    free_blocks_.push_back(block);
  }
  if (!all) return;
  free_blocks_.push_back(block);
  chain.blocks = 0;
}

bool Outbox::abandoned() const {
  // Either we see that the gateway has begun its copy, or that copy has our last record.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return layout_.state().taken.load() != 0;
}

}  // namespace weft
