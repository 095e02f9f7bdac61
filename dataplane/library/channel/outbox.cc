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
// Enough for a first window, and the longest record that has no other way to travel.
constexpr size_t kBlocksOfShortChain = 14;
constexpr size_t kBlocksOfLongChains = OutboxLayout::kBlocks / 4 * 3;
// Pages are allocated as they are needed, in multiples of this many blocks or slots.
constexpr size_t kBlocksPerStep = 32;
constexpr size_t kSlotsPerStep = 64;
// An idle outbox keeps the pages of this many.
constexpr size_t kLastingBlocks = 8 * kBlocksPerStep;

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

Outbox::Outbox(OutboxLayout layout, int fd, uint64_t offset, Trimmer* trimmer)
    : layout_(layout), fd_(fd), offset_(offset), spare_(trimmer, [layout](size_t bytes) {
        DiscardPages({layout.rest_of_block(kLastingBlocks * kBlockBytes).data(), bytes});
        return true;
      }) {}

bool Outbox::HasRoom(const Chain& chain, size_t size) {
  const size_t needed = (sizeof(OutboxRecord) + size) / kBlockBytes + 2;
  const size_t in_use = links_.size() - free_blocks_.size();
  if (frozen_ ||
      (chain.blocks + needed > kBlocksOfShortChain && in_use + needed > kBlocksOfLongChains)) {
    return false;
  }
  return (free_blocks_.size() >= needed || AddBlocks(needed)) &&
         (chain.blocks != 0 || !free_slots_.empty() || AddSlots());
}

[[gnu::noinline]] bool Outbox::AddBlocks(size_t needed) {
  const size_t first = links_.size();
  const size_t end = first + RoundUp(needed - free_blocks_.size(), kBlocksPerStep);
  size_t paged = lasting_blocks_;
  if (end > kLastingBlocks) paged += spare_.Use() / kBlockBytes;
  if (end > paged && !MakePages(paged, end)) return false;
  links_.resize(end);
  free_blocks_.reserve(links_.capacity());
  for (size_t block = links_.size(); block-- > first;) free_blocks_.push_back(block);
  return true;
}

bool Outbox::MakePages(size_t first, size_t end) {
  const size_t count = end - first;
  const auto allocate = [&](size_t start, size_t each) {
    return AllocatePages(fd_, offset_ + start + first * each, count * each).ok();
  };
  if (end > OutboxLayout::kBlocks || !allocate(0, sizeof(uint16_t)) ||
      !allocate(OutboxLayout::kBlocksOffset, kBlockBytes) ||
      !MakeAccessible(layout_.rest_of_block(first * kBlockBytes).data(), count * kBlockBytes)) {
    return false;
  }
  lasting_blocks_ = std::min(end, kLastingBlocks);
  if (end > kLastingBlocks) spare_.GrewTo((end - kLastingBlocks) * kBlockBytes);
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
  slot.back.store({chain.back, sequence + 1}, std::memory_order_release);
  if (first) {
    slot.gateway = chain.gateway;
    slot.front.store({start, sequence}, std::memory_order_relaxed);
    slot.peer.store(chain.peer, std::memory_order_release);
  }
  layout_.state().appended.store(++appended_, std::memory_order_release);
  return start;
}

void Outbox::Write(Chain& chain, ConstBytes bytes) {
  const MutableBytes room = layout_.rest_of_block(chain.back);
  if (bytes.size() >= room.size()) [[unlikely]] {
    return WriteAcrossBlocks(chain, bytes);
  }
  CopyBytes(room.data(), bytes.data(), bytes.size());
  chain.back += bytes.size();
}

// A block that fills gets its successor at once, so that `back` always lies in the chain.
[[gnu::noinline]] void Outbox::WriteAcrossBlocks(Chain& chain, ConstBytes bytes) {
  const size_t filled = (chain.back % kBlockBytes + bytes.size()) / kBlockBytes;
  for (size_t i = 0, block = chain.back / kBlockBytes; i < filled; ++i, block = links_[block]) {
    links_[block] = TakeLast(free_blocks_);
    layout_.link(block).store(links_[block], std::memory_order_relaxed);
  }
  chain.blocks += filled;
  chain.back = Walk(chain.back, bytes.size(), [&](MutableBytes run) {
    CopyBytes(run.data(), bytes.data(), run.size());
    bytes = bytes.subspan(run.size());
  });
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
  std::byte* to = gathered_.data();
  Walk(at, size, [&](ConstBytes run) { to = std::copy_n(run.data(), run.size(), to); });
  return {gathered_.data(), size};
}

void Outbox::Release(Chain& chain, OutboxPlace front) {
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
  const auto known = static_cast<ptrdiff_t>(free_blocks_.size());
  for (; block != front.position / kBlockBytes; block = links_[block], --chain.blocks) {
    free_blocks_.push_back(block);
  }
  if (all) {
    free_blocks_.push_back(block);
    chain.blocks = 0;
  }
  if (links_.size() > kLastingBlocks && free_blocks_.size() == links_.size()) {
    // The next records start from the front again, so a light load leaves the spare pages alone.
    links_.clear();
    free_blocks_.clear();
    return spare_.Rest();
  }
  // They are taken again in the same order, so that neighbours stay neighbours.
  std::reverse(free_blocks_.begin() + known, free_blocks_.end());
}

bool Outbox::abandoned() const {
  // Either we see that the gateway has begun its copy, or that copy has our last record.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return layout_.state().taken.load() != 0;
}

}  // namespace weft
