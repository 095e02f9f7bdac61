#include "tests/support/efa_model/receive_queue.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {

bool ReceiveQueue::Collect() {
  const uint64_t arrivals = mailbox_.arrivals;
  if (std::exchange(arrivals_seen_, arrivals) == arrivals) return false;
  std::vector<uint32_t> arrived;
  for (uint32_t i = 0; i < kMaxPackets && mailbox_.states[i] != PacketState::kNeverUsed; ++i) {
    if (mailbox_.states[i] == PacketState::kArrived) arrived.push_back(i);
  }
  if (device_.node.profile().reorder_us > 0) std::ranges::shuffle(arrived, device_.node.random());
  for (const uint32_t i : arrived) {
    Complete(mailbox_.packets[i]);
    mailbox_.states[i] = PacketState::kFree;
  }
  return true;
}

void ReceiveQueue::Flush() {
  for (PostedReceive receive; mailbox_.TakeReceive(0, receive) == kOk;) {
    completions_.Push({.id = receive.id,
                       .status = kFlushed,
                       .flags = CompletionEntry::kOfReceiveQueue,
                       .qpn = static_cast<uint16_t>(mailbox_.qpn)});
  }
}

void ReceiveQueue::Reset() {
  mailbox_.doorbell = 0;
  mailbox_.taken = 0;
  for (std::atomic<PacketState>& state : mailbox_.states) {
    PacketState arrived = PacketState::kArrived;
    state.compare_exchange_strong(arrived, PacketState::kFree);
  }
}

void ReceiveQueue::Complete(const Packet& packet) {
  const uint32_t length = packet.length + (mailbox_.srd ? 0 : kGrhBytes);
  CompletionEntry entry{.id = packet.receive.id,
                        .status = static_cast<uint8_t>(packet.from_write ? kOk : Scatter(packet)),
                        .flags = CompletionEntry::kOfReceiveQueue,
                        .qpn = static_cast<uint16_t>(mailbox_.qpn),
                        .length = static_cast<uint16_t>(length),
                        .ah = device_.FindAh(mailbox_.pd, packet.source_device),
                        .source_qpn = static_cast<uint16_t>(packet.source_qpn),
                        .immediate = packet.immediate};
  if (packet.has_immediate) entry.flags |= CompletionEntry::kHasImmediate;
  // Devices have been seen not to recognise a sender for which they have an AH.
  if (device_.node.profile().forgets_senders && device_.node.OneIn(16)) entry.ah = kNoAh;
  if (packet.from_write) {
    entry.flags |= CompletionEntry::FlagsOf(Operation::kWrite);
    const uint16_t upper_half = length >> 16;
    std::memcpy(entry.detail.data(), &upper_half, sizeof upper_half);
  } else if (entry.ah == kNoAh && completions_.names_senders()) {
    entry.detail = GidOf(packet.source_device);
  }
  completions_.Push(entry);
  if (entry.status != kOk && device_.node.profile().local_errors_kill) mailbox_.killed = true;
}

uint32_t ReceiveQueue::Scatter(const Packet& packet) const {
  std::span<const std::byte> rest(packet.payload.data(), packet.length);
  size_t prefix = mailbox_.srd ? 0 : kGrhBytes;
  for (const MemorySpan& span : std::span(packet.receive.spans).first(packet.receive.count)) {
    const auto range = device_.node.process().Resolve(mailbox_.pd, span, IBV_ACCESS_LOCAL_WRITE);
    if (!range) return kBadLocalKey;
    const size_t junk = std::min<size_t>(prefix, span.length);
    const size_t size = std::min<size_t>(rest.size(), span.length - junk);
    std::memset(AsPointer(range->address), 0xa5, junk);
    std::memcpy(AsPointer(range->address + junk), rest.data(), size);
    prefix -= junk;
    rest = rest.subspan(size);
  }
  return kOk;
}

}  // namespace weft::efa_model
