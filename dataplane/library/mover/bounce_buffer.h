#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "dataplane/base/clock.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/pair_layout.h"
#include "dataplane/library/channel/trimmer.h"

namespace weft {

// The sender's side of some bounce slots. It lends the lowest that is free, so that only as many
// pages exist as have been in flight at once, and gives those back when it is idle.
class BounceBuffer {
 public:
  // One lending of one slot.
  struct Ticket {
    bool returned() const { return holder->load(std::memory_order_acquire) != number; }
    // Frees the slot in place of a receiver that will never read it.
    void TakeBack() const {
      if (!returned()) holder->store(0, std::memory_order_release);
    }

    std::atomic<uint32_t>* holder = nullptr;
    uint32_t number = 0;
    uint32_t slot = 0;
  };

  BounceBuffer(Trimmer* trimmer, BounceSlots slots)
      : slots_(slots), watch_(trimmer, [this] { return Trim(); }) {}

  std::optional<Ticket> Lend();
  std::byte* At(const Ticket& ticket) const { return slots_.At(ticket.slot); }

 private:
  bool Trim() const;

  const BounceSlots slots_;
  uint32_t last_number_ = 0;
  Trimmer::Watch watch_;
};

// The bounce buffer that an endpoint shares among the local peers of its own domain. It is mapped
// when it is first needed.
class SharedBounceBuffer {
 public:
  // `fd` is -1 if the endpoint has none.
  SharedBounceBuffer(Trimmer* trimmer, int fd) : trimmer_(trimmer), fd_(fd) {}

  // Returns null while there is no room to map it.
  BounceBuffer* Get();

 private:
  Trimmer* const trimmer_;
  const int fd_;
  Instant next_attempt_;
  Mapping memory_;
  std::optional<BounceBuffer> buffer_;
};

}  // namespace weft
