// A page of shared memory is charged to whoever touches it first, and an uplink's rings should be
// their program's to pay for. Allocating them at once would make every idle endpoint large. So the
// library allocates only their start until it first hears of another node, and until then the
// gateway treats the down ring as that short.
#pragma once

#include <atomic>
#include <cstddef>

#include "dataplane/base/bytes.h"
#include "dataplane/base/check.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/endpoint_profile.h"
#include "dataplane/formats/uplink_layout.h"

namespace weft {

// A view of one flag in the uplink's first page, and the two steps in which the library allocates.
class RingPages {
 public:
  // What the gateway may leave unread in a down ring that is short.
  static constexpr size_t kShortRingBytes = 64 * kKiB;

  explicit RingPages(const UplinkLayout& layout)
      : is_short_(*reinterpret_cast<std::atomic<bool>*>(
            reinterpret_cast<std::byte*>(&layout.header()) + kOffset)) {}

  bool is_short() const { return is_short_.load(std::memory_order_acquire); }

  // The library calls this before a gateway sees the uplink, whose file is `fd`.
  Status AllocateStart(int fd) const {
    is_short_.store(true);
    WEFT_RETURN_IF_ERROR(AllocatePages(fd, UplinkLayout::kUpRingOffset, kCacheLine));
    return AllocatePages(fd, UplinkLayout::kDownRingOffset, kShortRingBytes + kSlackBytes);
  }

  void AllocateRest(int fd) const {
    // If this fails, the first touch tries again.
    AllocatePages(fd, UplinkLayout::kUpRingOffset,
                  UplinkLayout::kUpRingBytes + UplinkLayout::kDownRingBytes)
        .IgnoreError();
    is_short_.store(false, std::memory_order_release);
  }

 private:
  static constexpr size_t kOffset = EndpointProfile::kOffset - kCacheLine;
  static_assert(sizeof(UplinkHeader) <= kOffset);
  // This leaves room for the gateway's notices, and the lines that a writer claims ahead of its
  // records.
  static constexpr size_t kSlackBytes = 8 * kKiB;

  std::atomic<bool>& is_short_;
};

}  // namespace weft
