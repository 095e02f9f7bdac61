#pragma once

#include <cstdint>

#include "weft/core_sharing.h"

namespace weft::fi {

// libfabric programs wait by polling. With more of them than cores, the one that polls may be
// keeping the one that it waits for off the processor. So a run of empty polls ends in a yield, and
// the runs are short while other threads want this core.
class Idleness {
 public:
  // A domain that threads share has one for each thread.
  static Idleness& OfThisThread();

  void NoteWork() { empty_polls_ = 0; }
  void NoteEmptyPoll() {
    if (++empty_polls_ >= patience_) Yield();
  }

 private:
  static constexpr uint32_t kPollsAlone = 512;
  static constexpr uint32_t kPollsInCompany = 4;

  void Yield();

  uint32_t empty_polls_ = 0;
  uint32_t patience_ = kPollsAlone;
  internal::CoreSharing core_;
};

}  // namespace weft::fi
