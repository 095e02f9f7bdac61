// Carries datagrams between the threads of one process, through memory.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "dataplane/base/unique_fd.h"
#include "dataplane/link/link.h"
#include "weft/status.h"

namespace weft {

// Each thread has one link of a group. A batch of bursts costs one lock, where a socket's costs one
// system call.
class SiblingLink final : public Link {
 public:
  using Group = std::vector<std::unique_ptr<SiblingLink>>;

  // The group must stay where it is.
  static Status OpenGroup(size_t count, Group& group);
  static LinkAddress AddressOf(size_t index);

  // Hands a sibling what came for it on another link. It is lost if that sibling has no room.
  void PassOn(size_t index, ConstBytes bytes, uint32_t datagram_size);
  static bool WasPassedOn(const IncomingBurst& burst) { return burst.from.flow != 0; }
  bool has_arrivals() const { return has_arrivals_.load(std::memory_order_relaxed); }

  void Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) override;
  std::span<const IncomingBurst> Receive() override;
  bool PrepareToSleep() override;
  int wait_descriptor() const override { return bell_.get(); }
  bool reliable() const override { return true; }
  size_t MaxDatagramSize(const LinkAddress& /*to*/) const override { return kDatagramBytes; }
  size_t receive_capacity() const override { return kMaxWaitingBytes; }
  const LinkCounters& counters() const override { return counters_; }

 private:
  static constexpr size_t kDatagramBytes = 16000;
  static constexpr size_t kMaxWaitingBytes = 2 * kMiB;

  // The bursts point into the bytes, which have their full room from the start.
  struct Batch {
    Batch() { bytes.reserve(kMaxWaitingBytes); }

    std::vector<std::byte> bytes;
    std::vector<IncomingBurst> bursts;
  };

  SiblingLink(const Group& group, UniqueFd bell) : group_(group), bell_(std::move(bell)) {}
  void Accept(std::span<OutgoingBurst> bursts, const LinkAddress& from);

  const Group& group_;
  const UniqueFd bell_;
  Batch taken_;
  LinkCounters counters_;

  alignas(kCacheLine) std::atomic<bool> has_arrivals_ = false;
  std::mutex mutex_;
  Batch waiting_;
  bool asleep_ = false;
  bool rung_ = false;
};

}  // namespace weft
