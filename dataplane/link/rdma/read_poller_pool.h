// Shares the node's devices out among the read pollers, and lets the home poller sleep until one of
// them has finished a piece. With no thread to spare, the home poller runs the only one itself.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "dataplane/link/rdma/read_poller.h"

namespace weft {

class ReadPollerPool {
 public:
  Status Start(RdmaDevices devices, const RdmaReaderOptions& options);
  // Joins the threads. The pool is of no use afterwards.
  void Stop() { pollers_.clear(); }

  // What the home poller sleeps on.
  const std::shared_ptr<WakeSet>& wake() const { return home_.wake; }
  ReadPoller& PollerOf(const RdmaDevice& device) const;
  std::vector<ReadPollerLoad> loads() const;

  // Has the pollers post the pieces that were submitted to them.
  void Publish();
  // Passes each piece that has come back to `on_finished`, and returns the work done.
  template <typename OnFinished>
  uint32_t Collect(OnFinished on_finished) {
    home_.asleep.store(false, std::memory_order_relaxed);
    uint32_t work = own_ != nullptr ? own_->Poll() : 0;
    for (const auto& poller : pollers_) {
      for (ReadPiece* piece = nullptr; (piece = poller->TakeFinished()) != nullptr; ++work) {
        on_finished(*piece);
      }
    }
    return work;
  }
  // Arranges for wake() to ring at the next finished piece or at `deadline`. False if there is
  // work already.
  bool PrepareToSleep(Instant deadline);

 private:
  SleepFlag home_;
  std::vector<std::unique_ptr<ReadPoller>> pollers_;
  ReadPoller* own_ = nullptr;  // It is null unless the home poller runs the only one.
  std::unordered_map<const RdmaDevice*, ReadPoller*> poller_of_;
};

}  // namespace weft
