#pragma once

#include <cstdint>
#include <utility>

#include "dataplane/base/idler.h"

namespace weft {

// Idles for a program that spins in Poll. Where every core has such a program, the gateway shares a
// core with one of them, and each message would wait for the end of that program's time slice. So
// for a while after traffic with the gateway, polls that keep finding nothing yield. They never
// sleep: where a wait would, they only spin.
class PollIdler {
 public:
  // Call it after each few dozen polls, with two counts that change when there has been work.
  void OnPolls(uint64_t uplink_bytes, uint64_t local_messages) {
    const bool used_gateway = std::exchange(uplink_bytes_, uplink_bytes) != uplink_bytes;
    if (!used_gateway && !expects_gateway_) return;
    if (std::exchange(local_messages_, local_messages) != local_messages || used_gateway) {
      expects_gateway_ = true;
      idler_.OnWork();
    } else {
      expects_gateway_ = idler_.OnIdle();
    }
  }

 private:
  // An answer that takes longer finds the gateway rested, and the scheduler then favours it.
  static constexpr Duration kPatience = std::chrono::milliseconds(10);
  static constexpr uint32_t kSpinPasses = 16;

  Idler idler_{kPatience, kSpinPasses};
  uint64_t uplink_bytes_ = 0;
  uint64_t local_messages_ = 0;
  bool expects_gateway_ = false;
};

}  // namespace weft
