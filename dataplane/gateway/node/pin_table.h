// The ranges that are registered with RDMA devices, for all shards. A job registers each, and
// nobody waits for it: bulk goes by sends until the pin is ready.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "dataplane/base/fair_share.h"
#include "dataplane/base/job_group.h"
#include "dataplane/base/log_limiter.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/link/rdma/rdma_fabric.h"

namespace weft::gateway {

// A report that must wait. Whatever it waits for keeps a copy, and it is made when the last goes.
using Pending = std::shared_ptr<const void>;
inline Pending WhenReleased(std::function<void()> report) {
  return {nullptr, [report = std::move(report)](const void*) { report(); }};
}

// Any thread may use its public members. Holding one keeps it from expiring, but not from being
// revoked.
class Pin {
 public:
  enum class State : uint8_t { kRegistering, kReady, kFailed, kRevoked };
  using Key = std::tuple<const RdmaFabric*, const std::byte*, size_t, bool, RailMask>;
  struct Terms {
    Key key() const { return {fabric.get(), memory.data(), memory.size(), for_peers, rails}; }

    std::shared_ptr<RdmaFabric> fabric;
    FabricId fabric_id = 0;
    const Mapping* mapping = nullptr;  // It is only compared, and `memory` lies in it.
    MutableBytes memory;
    RailMask rails = 0;
    bool for_peers = false;  // Peers may read it. Otherwise our reads may land in it.
    bool brief = false;      // Peers may read it only while it is lent or granted.
  };

  Pin(Terms pin_terms, std::shared_ptr<const Mapping> mapping, Instant now)
      : terms(std::move(pin_terms)), last_used_(now), mapping_(std::move(mapping)) {}

  bool Holds(const std::byte* at) const {
    return static_cast<size_t>(at - terms.memory.data()) < terms.memory.size();
  }
  State state() const { return state_.load(std::memory_order_acquire); }
  // Null unless it is ready. The devices keep the memory for as long as this is held.
  std::shared_ptr<const RdmaRegistration> registration() const {
    return state() == State::kReady ? published_.lock() : nullptr;
  }
  // Notes that it is in use, though perhaps nobody holds it. That does not prolong a failure.
  void Touch(Instant now) {
    if (state() != State::kFailed) last_used_.store(now, std::memory_order_relaxed);
  }
  // Whether it waits behind all that is being registered ahead of use.
  bool is_queued_ahead() const { return queued_ahead_.load(std::memory_order_relaxed); }

  const Terms terms;

 private:
  friend class PinTable;

  std::atomic<State> state_ = State::kRegistering;
  std::atomic<Instant> last_used_;
  std::atomic<bool> queued_ahead_ = false;
  std::weak_ptr<const RdmaRegistration> published_;
  // The table's lock guards the rest.
  std::shared_ptr<const Mapping> mapping_;  // Null once the devices have let go of the memory.
  std::shared_ptr<const RdmaRegistration> registration_;
  bool at_the_devices_ = false;  // A job is registering it.
  FabricId evicted_for_ = 0;
  std::vector<Pending> until_gone_;
};

// Any thread may call it. A Pending is released by a job.
class PinTable {
 public:
  using Handle = std::shared_ptr<Pin>;

  // Fabrics share this many pins by the rule of fair_share.h.
  static constexpr size_t kMaxPins = 8192;

  PinTable(Events& events, std::optional<uint64_t> memlock_limit)
      : events_(events), memlock_limit_(memlock_limit) {}
  // Waits for its jobs, and starts no more.
  void Close();

  // Finds or begins a pin. When the fabric's share is used up, the pin that has been idle longest
  // makes way. If none can, this warns and returns null.
  Handle Acquire(Instant now, const std::string& fabric_name, const Pin::Terms& terms,
                 const std::shared_ptr<const Mapping>& mapping);
  // Begins a pin that nobody needs yet. False if there is no room to spare for it.
  bool Prepare(Instant now, const std::string& fabric_name, const Pin::Terms& terms,
               const std::shared_ptr<const Mapping>& mapping);

  // These two begin to deregister at once, and keep `pending` until that is done.
  void Revoke(const Handle& pin, const Pending& pending);
  void RevokeWhere(const std::function<bool(const Pin::Terms&)>& matches, const Pending& pending);
  // Revokes those that have been idle for too long. False if none is left that ever would be.
  bool Sweep(Instant now);

  // It rises after each revocation.
  uint64_t revocations() const { return revocations_.load(std::memory_order_acquire); }
  uint64_t registered_bytes() const { return registered_bytes_; }
  // Counts the failures both to register memory and to deregister it.
  uint64_t failures() const { return failures_; }

 private:
  struct Account {
    std::string fabric_name;
    size_t evictions = 0;  // The pins that are still making way for this fabric.
    LogLimiter fallback_lines{std::chrono::seconds(30), 1};
    LogLimiter refusal_lines{std::chrono::seconds(30), 1};
  };

  // The callers of these hold the lock.
  Account& AccountOf(FabricId fabric, const std::string& name);
  void CloseAccountIfUnused(FabricId fabric);
  bool Evict(FabricId wanted_by);
  Handle Add(Instant now, const Pin::Terms& terms, const std::shared_ptr<const Mapping>& mapping);
  bool HasRoomToSpare(uint64_t bytes, uint64_t pinned_bytes) const;
  void PostRegistration(JobGroup& jobs, const Handle& pin, bool is_retry);
  bool MakeRoom(const Pin& wanted, const Status& refusal);
  void ReportFallback(FabricId fabric, std::string_view cause);
  void BeginRevoking(const Handle& pin);
  void Deregister(const Handle& pin);
  template <typename Matches>
  bool RevokeIdle(Matches matches);

  // Jobs run these.
  void Register(const Handle& pin, bool is_retry);
  void PostOutcome(const Handle& pin, const Status& status);
  void OnGone(const Handle& pin);
  void OnRefused(const Pin& pin, const Status& refusal);

  Events& events_;
  const std::optional<uint64_t> memlock_limit_;
  std::atomic<uint64_t> registered_bytes_ = 0;
  std::atomic<uint64_t> revocations_ = 0;
  std::atomic<uint64_t> failures_ = 0;

  std::mutex mutex_;
  std::map<Pin::Key, Handle> live_;  // Those that are not revoked.
  uint64_t live_bytes_ = 0;
  uint64_t live_pinned_bytes_ = 0;  // A byte counts once for each device.
  std::set<Handle> dying_;          // Those that are revoked, until the devices have let go.
  FairShare places_{kMaxPins, FairShare::Bound::kElastic};
  std::map<FabricId, Account> accounts_;
  // A fabric has one registration of each group under way, which takes all devices side by side.
  JobGroup jobs_;
  JobGroup jobs_ahead_;
};

}  // namespace weft::gateway
