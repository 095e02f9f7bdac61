#include "dataplane/library/mover/bounce_buffer.h"

#include <utility>

namespace weft {

std::optional<BounceBuffer::Ticket> BounceBuffer::Lend() {
  for (uint32_t slot = 0; slot < slots_.count; ++slot) {
    std::atomic<uint32_t>& holder = slots_.holders[slot];
    if (holder.load(std::memory_order_acquire) != 0) continue;
    if (++last_number_ == 0) ++last_number_;
    holder.store(last_number_, std::memory_order_relaxed);
    watch_.NoteUse();
    return Ticket{&holder, last_number_, slot};
  }
  return std::nullopt;
}

bool BounceBuffer::Trim() const {
  size_t free = 0;
  size_t run = 0;
  for (size_t slot = 0; slot <= slots_.count; ++slot) {
    if (slot < slots_.count && slots_.holders[slot].load(std::memory_order_acquire) == 0) {
      ++run;
      continue;
    }
    DiscardPages({slots_.At(slot - run), run * BounceSlots::kSlotBytes});
    free += std::exchange(run, 0);
  }
  return free == slots_.count;
}

BounceBuffer* SharedBounceBuffer::Get() {
  if (buffer_) return &*buffer_;
  if (fd_ < 0 || RoughlyNow() < next_attempt_) return nullptr;
  next_attempt_ = RoughlyNow() + std::chrono::seconds(1);
  Result<Mapping> memory = Mapping::MapSparse(fd_, SharedBounceLayout::kFileBytes);
  if (!memory.ok()) return nullptr;
  memory_ = *std::move(memory);
  return &buffer_.emplace(trimmer_, SharedBounceLayout::Slots(memory_.data()));
}

}  // namespace weft
