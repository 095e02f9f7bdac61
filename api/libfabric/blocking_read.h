#pragma once

#include <csignal>
#include <cstdint>
#include <optional>

#include "weft/completion.h"

namespace weft::fi {

// The waiting of one fi_cq_sread, which a POSIX signal ends. The library's waits go on after a
// handler has run, so this uses them only to spin, with signals held back, and sleeps by itself.
class BlockingRead {
 public:
  explicit BlockingRead(weft::CompletionQueue& queue) : queue_(queue) {}
  BlockingRead(const BlockingRead&) = delete;
  BlockingRead& operator=(const BlockingRead&) = delete;
  ~BlockingRead();

  // Waits for `timeout` at most, and may return sooner with nothing. Look at the queue, and at
  // whatever its Interrupt stands for, before each call.
  std::optional<Completion> Wait(Timeout timeout);
  // Whether a signal's handler has run.
  bool interrupted() const { return interrupted_; }

 private:
  enum class Step : uint8_t { kGlance, kSpin, kSleep };

  std::optional<Completion> Spin(Timeout timeout);
  // Blocks signals, and returns the mask from before.
  static sigset_t HoldSignals();
  void Sleep(Timeout timeout, const sigset_t& mask);

  weft::CompletionQueue& queue_;
  Step next_ = Step::kGlance;
  std::optional<sigset_t> callers_mask_;  // This is set while signals are held.
  bool interrupted_ = false;
};

}  // namespace weft::fi
