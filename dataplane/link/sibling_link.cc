#include "dataplane/link/sibling_link.h"

#include <sys/eventfd.h>

#include <utility>

#include "dataplane/base/system_error.h"

namespace weft {

Status SiblingLink::OpenGroup(size_t count, Group& group) {
  while (group.size() < count) {
    UniqueFd bell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!bell.valid()) return SystemError("creating the eventfd between pollers");
    group.emplace_back(new SiblingLink(group, std::move(bell)));
  }
  return {};
}

LinkAddress SiblingLink::AddressOf(size_t index) { return {{static_cast<std::byte>(index)}}; }

void SiblingLink::PassOn(size_t index, ConstBytes bytes, uint32_t datagram_size) {
  OutgoingBurst burst{bytes, datagram_size};
  group_[index]->Accept({&burst, 1}, {.flow = 1});
}

void SiblingLink::Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) {
  group_[static_cast<size_t>(to.opaque[0])]->Accept(bursts, {});
}

void SiblingLink::Accept(std::span<OutgoingBurst> bursts, const LinkAddress& from) {
  const std::lock_guard lock(mutex_);
  std::vector<std::byte>& bytes = waiting_.bytes;
  bool has_room = true;
  for (OutgoingBurst& burst : bursts) {
    has_room &= bytes.size() + burst.bytes.size() <= kMaxWaitingBytes;
    burst.outcome = has_room ? SendOutcome::kSent : SendOutcome::kBlocked;
    if (!has_room) continue;
    bytes.insert(bytes.end(), burst.bytes.begin(), burst.bytes.end());
    waiting_.bursts.push_back(
        {std::span(bytes).last(burst.bytes.size()), burst.datagram_size, from});
  }
  has_arrivals_.store(true, std::memory_order_relaxed);
  if (!std::exchange(asleep_, false)) return;
  rung_ = true;
  eventfd_write(bell_.get(), 1);
}

std::span<const IncomingBurst> SiblingLink::Receive() {
  taken_.bytes.clear();
  taken_.bursts.clear();
  const std::lock_guard lock(mutex_);
  std::swap(taken_, waiting_);
  has_arrivals_.store(false, std::memory_order_relaxed);
  return taken_.bursts;
}

bool SiblingLink::PrepareToSleep() {
  const std::lock_guard lock(mutex_);
  if (eventfd_t count = 0; std::exchange(rung_, false)) eventfd_read(bell_.get(), &count);
  return asleep_ = waiting_.bursts.empty();
}

}  // namespace weft
