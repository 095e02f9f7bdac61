// The ranges that are registered with RDMA devices. A pin is made on demand, by a job so that the
// poller does not wait for the device, and is dropped once it has been idle for a while.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "dataplane/base/fair_share.h"
#include "dataplane/base/job_group.h"
#include "dataplane/base/log_limiter.h"
#include "dataplane/gateway/node/call_queue.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/link/rdma/rdma_fabric.h"
#include "dataplane/memory/memory_object.h"

namespace weft::gateway {

// A report that must wait. Whatever it waits for keeps a copy, and it is made, on the poller
// thread, when the last copy goes.
using Pending = std::shared_ptr<const void>;
inline Pending WhenReleased(std::function<void()> report) {
  return {nullptr, [report = std::move(report)](const void*) { report(); }};
}

class Pins {
 public:
  // Fabrics share this many pins by the rule of fair_share.h.
  static constexpr size_t kMaxPins = 8192;

  enum class Use : uint8_t {
    kDestination,    // Our own reads land in it, and peers cannot reach it.
    kLastingSource,  // Peers read it, and may do so at any time.
    kBriefSource,    // Peers read it, but only while it is lent or granted.
  };
  struct Wanted {
    const MemoryObject& object;
    MutableBytes bounds;      // The pin must not reach beyond this range of the object.
    std::byte* at = nullptr;  // The pin must hold this byte.
    Use use = Use::kDestination;
  };

  struct Pin {
    bool Holds(const std::byte* at) const {
      return at >= memory.data() && at < memory.data() + memory.size();
    }
    // Counts the bytes from `at` to the pin's end.
    uint64_t BytesFrom(const std::byte* at) const { return memory.data() + memory.size() - at; }

    std::shared_ptr<RdmaFabric> fabric;
    FabricId fabric_id = 0;
    std::shared_ptr<const Mapping> mapping;  // Null once the devices have let go of the memory.
    MutableBytes memory;
    bool for_peers = false;  // Peers may read it. Otherwise our reads may land in it.
    // Null until it is `settled`, if registering failed, and once it is `revoked`.
    std::shared_ptr<const RdmaRegistration> registration;
    bool settled = false;  // Registering has succeeded, failed or been given up.
    bool revoked = false;
    Duration linger{};  // How long it may stay idle.
    Instant last_used;
    std::vector<std::function<void()>> on_settled;
    std::vector<Pending> until_gone;
    // Whichever comes first sets this: the job that registers the pin, or its revocation.
    std::atomic_flag claimed;
  };
  // Holding one keeps the pin from expiring, but not from being revoked.
  using Handle = std::shared_ptr<Pin>;

  Pins(JobGroup& jobs, CallQueue& calls, Events& events)
      : jobs_(jobs), calls_(calls), events_(events) {}

  // Finds or begins a pin. When the fabric's share is used up, the pin that has been idle longest
  // makes way. If none can, this warns and returns null.
  Handle Acquire(Instant now, const FabricConfig& config, const std::shared_ptr<RdmaFabric>& fabric,
                 const Wanted& wanted);

  // Notes that the pin is in use, though nobody here holds it.
  void Touch(Instant now, Pin& pin);

  // These two begin to deregister at once, and keep `pending` until that is done.
  void Revoke(const Handle& pin, const Pending& pending);
  void RevokeWhere(const std::function<bool(const Pin&)>& matches, const Pending& pending);

  void Poll(Instant now) {
    if (now >= next_sweep_) Sweep(now);
  }
  Instant NextDeadline() const { return next_sweep_; }

  // It rises whenever a pin is revoked.
  uint64_t revocations() const { return revocations_; }
  uint64_t registered_bytes() const { return registered_bytes_; }
  // Counts the failures both to register memory and to deregister it.
  uint64_t failures() const { return failures_; }

 private:
  using Key = std::tuple<const RdmaFabric*, const std::byte*, size_t, bool>;
  static Key KeyOf(const Pin& pin) {
    return {pin.fabric.get(), pin.memory.data(), pin.memory.size(), pin.for_peers};
  }

  struct Account {
    std::string fabric_name;
    size_t evictions = 0;  // The pins that are still making way for this fabric.
    LogLimiter fallback_lines{std::chrono::seconds(30), 1};
    LogLimiter refusal_lines{std::chrono::seconds(30), 1};
  };

  bool TakePlace(const FabricConfig& config);
  void Register(const Handle& pin, bool is_retry);
  RegistrationOwner OwnerOf(const Handle& pin);
  void OnRegistered(const Handle& pin, bool is_retry,
                    Result<std::shared_ptr<const RdmaRegistration>> result);
  void ReportFallback(FabricId fabric, std::string_view cause);
  void Deregister(const Handle& pin);
  // Tells the poller thread, from any, how an attempt to deregister went.
  void PostOutcome(const Handle& pin, const Status& status);
  std::shared_ptr<const Mapping> OnGone(const Handle& pin);
  void OnRefused(const Pin& pin, const Status& refusal);
  // Revokes those that nobody holds and that match. False if there were none.
  bool RevokeIdle(const std::function<bool(const Pin&)>& matches);
  void Sweep(Instant now);

  JobGroup& jobs_;
  CallQueue& calls_;
  Events& events_;
  std::list<Handle> by_use_;  // Those that are not revoked, the least recently used first.
  std::map<Key, std::list<Handle>::iterator> live_;
  FairShare places_{kMaxPins, FairShare::Bound::kElastic};
  std::map<FabricId, Account> accounts_;
  std::set<Handle> dying_;  // Those that are revoked, until the devices have let go.
  Instant next_sweep_ = kNever;
  uint64_t registered_bytes_ = 0;
  uint64_t revocations_ = 0;
  uint64_t failures_ = 0;
};

}  // namespace weft::gateway
