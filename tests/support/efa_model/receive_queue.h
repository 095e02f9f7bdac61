// The owner's end of a QP's mailbox. It turns the packets that senders leave into completions.
#pragma once

#include "tests/support/efa_model/completion_queue.h"
#include "tests/support/efa_model/mailbox.h"

namespace weft::efa_model {

class ReceiveQueue {
 public:
  ReceiveQueue(Device& device, Mailbox& mailbox, CompletionQueue& completions)
      : device_(device), mailbox_(mailbox), completions_(completions) {}

  // Completes the receives whose packets have arrived. False if there were none.
  bool Collect();
  // Takes back the receives that no sender has taken, and completes them as flushed.
  void Flush();
  // Starts again with an empty ring, and no completion for what was posted.
  void Reset();

 private:
  void Complete(const Packet& packet);
  uint32_t Scatter(const Packet& packet) const;

  Device& device_;
  Mailbox& mailbox_;
  CompletionQueue& completions_;
  uint64_t arrivals_seen_ = 0;
};

}  // namespace weft::efa_model
