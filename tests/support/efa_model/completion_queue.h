// Completion queues, and the channels through which they wake a program.
#pragma once

#include <memory>

#include "tests/support/efa_model/device.h"
#include "tests/support/efa_model/device_memory.h"
#include "tests/support/efa_model/layouts.h"

namespace weft::efa_model {

// A pipe, in which an event is the program's own handle for the queue.
class Channel {
 public:
  // Null if the process has no descriptors left.
  static std::shared_ptr<Channel> Create();
  Channel(int read_end, int write_end) : read_end_(read_end), write_end_(write_end) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  int read_end() const { return read_end_; }
  void Signal(uint64_t handle) const;
  // Removes the events of one queue that the program has not read, and counts them.
  uint32_t Withdraw(uint64_t handle) const;

 private:
  int read_end_;
  int write_end_;
};

class CompletionQueue {
 public:
  struct Shape {
    uint32_t entries = 0;
    uint32_t entry_bytes = 0;
    bool names_senders = false;
    std::shared_ptr<Channel> channel;
    uint64_t program_handle = 0;
    bool checks_room = true;
  };

  CompletionQueue(const Device& device, DeviceMemory& memory, Shape shape);

  const Pages& ring() const { return ring_; }
  const Pages& doorbell() const { return doorbell_; }
  bool names_senders() const { return shape_.names_senders; }

  void Push(CompletionEntry entry);
  // Withdraws the events that the program has not read, and returns how many it has.
  uint32_t EndEvents();

 private:
  const Shape shape_;
  const Usage usage_;
  const Usage interrupts_;
  const Pages ring_;
  const Pages doorbell_;
  uint64_t pushed_ = 0;
  uint32_t events_ = 0;
};

}  // namespace weft::efa_model
