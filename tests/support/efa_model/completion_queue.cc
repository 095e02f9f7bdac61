#include "tests/support/efa_model/completion_queue.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <utility>
#include <vector>

namespace weft::efa_model {

std::shared_ptr<Channel> Channel::Create() {
  int ends[2];
  return pipe2(ends, O_CLOEXEC) == 0 ? std::make_shared<Channel>(ends[0], ends[1]) : nullptr;
}

Channel::~Channel() {
  close(read_end_);
  close(write_end_);
}

void Channel::Signal(uint64_t handle) const {
  if (write(write_end_, &handle, sizeof handle) < 0) Abort("cannot signal a channel");
}

uint32_t Channel::Withdraw(uint64_t handle) const {
  int bytes = 0;
  if (ioctl(read_end_, FIONREAD, &bytes) != 0 || bytes == 0) return 0;
  std::vector<uint64_t> events(bytes / sizeof handle);
  if (read(read_end_, events.data(), bytes) != bytes) Abort("a channel is read as its CQ goes");
  const size_t withdrawn = std::erase(events, handle);
  for (const uint64_t other : events) Signal(other);
  return withdrawn;
}

CompletionQueue::CompletionQueue(const Device& device, DeviceMemory& memory, Shape shape)
    : shape_(std::move(shape)),
      usage_(device, kCqs),
      interrupts_(device, kInterruptCqs, shape_.channel != nullptr ? 1 : 0),
      ring_(memory, size_t{shape_.entries} * shape_.entry_bytes),
      doorbell_(memory, sizeof(uint32_t)) {}

void CompletionQueue::Push(CompletionEntry entry) {
  auto& doorbell = doorbell_.As<std::atomic<uint32_t>>();
  if (shape_.checks_room && static_cast<uint16_t>(pushed_ - doorbell.load()) >= shape_.entries) {
    Abort("CQ overflow, which drops completions");
  }
  if (pushed_ / shape_.entries % 2 == 0) entry.flags |= CompletionEntry::kPhase;
  std::byte* const place = ring_.data() + pushed_++ % shape_.entries * shape_.entry_bytes;
  // The first word holds the phase, by which the program knows that the rest is there.
  uint32_t first = 0;
  std::memcpy(&first, &entry, sizeof first);
  std::memcpy(place + sizeof first, reinterpret_cast<std::byte*>(&entry) + sizeof first,
              shape_.entry_bytes - sizeof first);
  reinterpret_cast<std::atomic<uint32_t>*>(place)->store(first);

  if (shape_.channel == nullptr || (doorbell.fetch_and(~kArmedBit) & kArmedBit) == 0) return;
  ++events_;
  shape_.channel->Signal(shape_.program_handle);
}

uint32_t CompletionQueue::EndEvents() {
  return shape_.channel == nullptr ? 0 : events_ - shape_.channel->Withdraw(shape_.program_handle);
}

}  // namespace weft::efa_model
