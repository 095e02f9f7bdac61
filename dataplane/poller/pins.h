// Registrations with the RDMA devices: made on demand and off the poller, and dropped when idle.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "dataplane/link/rdma/rdma_fabric.h"
#include "dataplane/poller/call_queue.h"
#include "dataplane/poller/events.h"
#include "dataplane/poller/worker.h"

namespace weft::poller {

// A report that must wait. Whatever it waits for keeps a copy, and it is made, on the poller
// thread, when the last copy goes.
using Pending = std::shared_ptr<const void>;
inline Pending WhenReleased(std::function<void()> report) {
  return {nullptr, [report = std::move(report)](const void*) { report(); }};
}

// A checked range, with what registering it takes.
struct Exposure {
  ErrorCode error = ErrorCode::kOk;
  std::byte* data = nullptr;
  std::shared_ptr<const Mapping> mapping;
  MutableBytes extent;      // No registration may reach beyond this.
  bool is_staging = false;  // Sparse, so it is registered a slot at a time.
  bool lasting = false;     // It may stay registered long after its use.
  EndpointId endpoint = 0;  // Whose command, offer or grant it is, if anyone's.
};

class Pins {
 public:
  struct Pin {
    // From `at` to the pin's end.
    uint64_t BytesFrom(const std::byte* at) const { return memory.data() + memory.size() - at; }

    std::shared_ptr<RdmaFabric> fabric;
    FabricId fabric_id = 0;
    std::shared_ptr<const Mapping> mapping;  // Until it is deregistered.
    MutableBytes memory;
    bool for_peers = false;  // Peers may read it. Otherwise our reads may land in it.
    // Null until it is `settled`, if registering failed, and once it is `revoked`.
    std::shared_ptr<const RdmaRegistration> registration;
    bool settled = false;
    bool revoked = false;
    Duration linger{};
    Instant last_used;
    std::vector<std::function<void()>> on_settled;
    std::vector<Pending> until_gone;
  };
  // Holding one keeps the pin from expiring, but not from being revoked.
  using Handle = std::shared_ptr<Pin>;

  Pins(Worker& worker, CallQueue& calls, Events& events)
      : worker_(worker), calls_(calls), events_(events) {}

  // The pin that has the byte at `at`. Null past kMaxPins.
  Handle Acquire(const FabricConfig& config, const std::shared_ptr<RdmaFabric>& fabric,
                 const Exposure& exposure, std::byte* at, bool for_peers);

  // Each deregisters at once, and keeps `pending` until that is done.
  void Revoke(const Handle& pin, const Pending& pending);
  void RevokeWhere(const std::function<bool(const Pin&)>& matches, const Pending& pending);

  void Poll(Instant now) {
    if (now >= next_sweep_) Sweep(now);
  }
  Instant NextDeadline() const { return next_sweep_; }

  uint64_t registered_bytes() const { return registered_bytes_; }
  uint64_t failures() const { return failures_; }

 private:
  using Key = std::tuple<const RdmaFabric*, const std::byte*, size_t, bool>;
  static Key KeyOf(const Pin& pin) {
    return {pin.fabric.get(), pin.memory.data(), pin.memory.size(), pin.for_peers};
  }

  void Register(const Handle& pin, const std::string& fabric_name, bool may_retry);
  void OnRegistered(const Handle& pin, const std::string& fabric_name, bool may_retry,
                    Result<std::shared_ptr<const RdmaRegistration>> result);
  void Deregister(const Handle& pin);
  // Revokes those that nobody holds and that match. False if there were none.
  bool RevokeIdle(const std::function<bool(const Pin&)>& matches);
  void Sweep(Instant now);

  Worker& worker_;
  CallQueue& calls_;
  Events& events_;
  std::map<Key, Handle> live_;
  std::list<Handle> dying_;
  Instant next_sweep_ = kNever;
  Instant next_warning_;
  uint64_t registered_bytes_ = 0;
  uint64_t failures_ = 0;
};

}  // namespace weft::poller
