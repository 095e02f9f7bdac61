#pragma once

#include <cstdint>

namespace weft::fi {

// libfabric programs wait by polling. With more of them than cores, the one that polls may be
// keeping the one that it waits for off the processor. So a run of empty polls ends in a yield, and
// the next run is shorter if another thread took the offer.
class Idleness {
 public:
  // For a domain that threads share.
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
};

}  // namespace weft::fi
