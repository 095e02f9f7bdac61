#include "dataplane/gateway/node/pin_table.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

using std::chrono::seconds;

// A device may deregister more slowly than a fabric asks for new pins, so that backlog is bounded.
constexpr size_t kMaxEvictionsPerFabric = 1024;
// Up to this much, and half of the memlock limit, stays pinned without being used. A device has
// been seen to run out of 4 KiB pages at three times as much.
constexpr uint64_t kMostSpareBytes = uint64_t{32} << 30;
// Beyond that, memory that is likely to be used again stays pinned for this long.
constexpr Duration kLastingLinger = seconds(60);
// Memory that peers may read only while it is being sent from still stays pinned for a moment,
// because registering for every message would cost more than the copy that it saves.
constexpr Duration kBriefLinger = seconds(1);
// For this long after a failure, pulls of that memory use sends without asking the device again.
constexpr Duration kFailureLinger = seconds(5);

uint64_t PinnedBytesOf(const Pin::Terms& terms) {
  return terms.memory.size() * std::popcount(terms.rails);
}

}  // namespace

void PinTable::Close() {
  jobs_ahead_.Close();
  jobs_.Close();
}

PinTable::Handle PinTable::Acquire(Instant now, const std::string& fabric_name,
                                   const Pin::Terms& terms,
                                   const std::shared_ptr<const Mapping>& mapping) {
  const std::lock_guard lock(mutex_);
  if (const auto found = live_.find(terms.key()); found != live_.end()) {
    const Handle& pin = found->second;
    pin->Touch(now);
    if (pin->queued_ahead_.exchange(false)) PostRegistration(jobs_, pin, /*is_retry=*/false);
    return pin;
  }
  AccountOf(terms.fabric_id, fabric_name);
  if (!places_.TryTake(terms.fabric_id) && !Evict(terms.fabric_id)) return nullptr;
  Handle pin = Add(now, terms, mapping);
  PostRegistration(jobs_, pin, /*is_retry=*/false);
  return pin;
}

bool PinTable::Prepare(Instant now, const std::string& fabric_name, const Pin::Terms& terms,
                       const std::shared_ptr<const Mapping>& mapping) {
  const std::lock_guard lock(mutex_);
  if (live_.contains(terms.key())) return true;
  if (live_.size() >= kMaxPins / 2 || !HasRoomToSpare(terms.memory.size(), PinnedBytesOf(terms))) {
    return false;
  }
  AccountOf(terms.fabric_id, fabric_name);
  if (!places_.TryTake(terms.fabric_id)) return false;
  const Handle pin = Add(now, terms, mapping);
  pin->queued_ahead_ = true;
  PostRegistration(jobs_ahead_, pin, /*is_retry=*/false);
  return true;
}

bool PinTable::HasRoomToSpare(uint64_t bytes, uint64_t pinned_bytes) const {
  return live_bytes_ + bytes <= kMostSpareBytes &&
         live_pinned_bytes_ + pinned_bytes <= memlock_limit_.value_or(UINT64_MAX) / 2;
}

PinTable::Account& PinTable::AccountOf(FabricId fabric, const std::string& name) {
  Account& account = accounts_[fabric];
  account.fabric_name = name;
  places_.SetTenant(fabric);
  return account;
}

// A fabric with no pins needs no reserve, since it gets one on top when it comes back.
void PinTable::CloseAccountIfUnused(FabricId fabric) {
  if (places_.held(fabric) != 0 || accounts_.at(fabric).evictions != 0) return;
  places_.RemoveTenant(fabric);
  accounts_.erase(fabric);
}

bool PinTable::Evict(FabricId wanted_by) {
  const Handle* oldest = nullptr;
  for (const auto& [key, pin] : live_) {
    const FabricId owner = pin->terms.fabric_id;
    if (pin.use_count() == 1 &&
        (oldest == nullptr || pin->last_used_.load() < (*oldest)->last_used_.load()) &&
        (owner == wanted_by || places_.held(owner) > places_.reserve(owner))) {
      oldest = &pin;
    }
  }
  Account& account = accounts_.at(wanted_by);
  if (oldest == nullptr || account.evictions >= kMaxEvictionsPerFabric) {
    ReportFallback(wanted_by, Concat("the fabric has ", places_.held(wanted_by),
                                     " registrations in use, which is its share of ", kMaxPins));
    return false;
  }
  // The new pin is counted at once, and the old one until the device has let go of it.
  places_.Take(wanted_by);
  ++account.evictions;
  (*oldest)->evicted_for_ = wanted_by;
  BeginRevoking(Handle(*oldest));
  return true;
}

PinTable::Handle PinTable::Add(Instant now, const Pin::Terms& terms,
                               const std::shared_ptr<const Mapping>& mapping) {
  live_bytes_ += terms.memory.size();
  live_pinned_bytes_ += PinnedBytesOf(terms);
  return live_[terms.key()] = std::make_shared<Pin>(terms, mapping, now);
}

void PinTable::PostRegistration(JobGroup& jobs, const Handle& pin, bool is_retry) {
  jobs.PostInOrder(pin->terms.fabric_id, JobKind::kSlow,
                   [this, pin, is_retry] { Register(pin, is_retry); });
}

void PinTable::Register(const Handle& pin, bool is_retry) {
  const Pin::Terms& terms = pin->terms;
  std::unique_lock lock(mutex_);
  if (pin->state() != Pin::State::kRegistering || std::exchange(pin->at_the_devices_, true)) return;
  const std::shared_ptr<const Mapping> mapping = pin->mapping_;
  lock.unlock();
  if (is_retry) AwaitRdmaCleanup();
  // A strong reference would make the pin look busy. `dying_` holds it for as long as this is used.
  const RegistrationOwner owner{terms.fabric_id,
                                [this, weak = std::weak_ptr(pin)](const Status& status) {
                                  PostOutcome(weak.lock(), status);
                                }};
  const MemoryAccess access{.read_into = !terms.for_peers, .remote_read = terms.for_peers};
  auto result = terms.fabric->Register(terms.memory, access, mapping, owner, terms.rails);

  lock.lock();
  pin->at_the_devices_ = false;
  const bool is_needed = !pin->queued_ahead_.exchange(false);
  const Status refusal = result.status();
  if (result.ok()) {
    pin->published_ = pin->registration_ = *std::move(result);
    registered_bytes_ += terms.memory.size();
  }
  if (pin->state() == Pin::State::kRevoked) {
    Deregister(pin);
  } else if (pin->registration_ != nullptr) {
    pin->state_ = Pin::State::kReady;
  } else if (!is_needed) {
    BeginRevoking(pin);
  } else if (!is_retry && MakeRoom(*pin, refusal)) {
    PostRegistration(jobs_, pin, /*is_retry=*/true);
  } else {
    pin->state_ = Pin::State::kFailed;
    ReportFallback(terms.fabric_id, refusal.message());
  }
}

// Idle pins go first. Busy ones go only for a pin that is within its fabric's reserve. Devices do
// not tell their capacity, so what is registered now stands for it.
bool PinTable::MakeRoom(const Pin& wanted, const Status& refusal) {
  if (refusal.code() != ErrorCode::kResourceExhausted) return false;
  if (RevokeIdle([](const Pin& other) { return other.registration_ != nullptr; })) return true;
  FairShare bytes;
  std::vector<Handle> registered;
  for (const auto& [key, pin] : live_) {
    bytes.SetTenant(pin->terms.fabric_id);
    if (pin->registration_ == nullptr) continue;
    bytes.Take(pin->terms.fabric_id, pin->terms.memory.size());
    registered.push_back(pin);
  }
  bytes.set_capacity(bytes.used());
  const uint64_t needed = wanted.terms.memory.size();
  const FabricId fabric = wanted.terms.fabric_id;
  if (bytes.held(fabric) + needed > bytes.reserve(fabric)) return false;
  std::ranges::sort(registered, {}, [](const Handle& pin) { return pin->last_used_.load(); });
  for (const Handle& pin : registered) {
    const FabricId owner = pin->terms.fabric_id;
    if (bytes.free() >= needed) break;
    if (bytes.held(owner) <= bytes.reserve(owner)) continue;
    bytes.GiveBack(owner, pin->terms.memory.size());
    BeginRevoking(pin);
  }
  return bytes.free() != 0;
}

void PinTable::ReportFallback(FabricId fabric, std::string_view cause) {
  ++failures_;
  Account& account = accounts_.at(fabric);
  if (const auto skipped = account.fallback_lines.Admit()) {
    events_.Warn(account.fabric_name,
                 Concat("bulk goes by sends, not by RDMA read: ", cause, *skipped));
  }
}

void PinTable::Revoke(const Handle& pin, const Pending& pending) {
  const std::lock_guard lock(mutex_);
  if (pin->mapping_ == nullptr) return;
  pin->until_gone_.push_back(pending);
  BeginRevoking(pin);
}

void PinTable::RevokeWhere(const std::function<bool(const Pin::Terms&)>& matches,
                           const Pending& pending) {
  const std::lock_guard lock(mutex_);
  std::vector<Handle> pins;
  for (const Handle& pin : dying_) {
    if (matches(pin->terms)) pins.push_back(pin);
  }
  for (const auto& [key, pin] : live_) {
    if (matches(pin->terms)) pins.push_back(pin);
  }
  for (const Handle& pin : pins) {
    pin->until_gone_.push_back(pending);
    BeginRevoking(pin);
  }
}

void PinTable::BeginRevoking(const Handle& pin) {
  if (pin->state_.exchange(Pin::State::kRevoked) == Pin::State::kRevoked) return;
  ++revocations_;
  dying_.insert(pin);
  live_.erase(pin->terms.key());
  live_bytes_ -= pin->terms.memory.size();
  live_pinned_bytes_ -= PinnedBytesOf(pin->terms);
  // One that still waits for its turn at the devices is given up. Otherwise its job goes on from
  // here.
  if (!pin->at_the_devices_) Deregister(pin);
}

void PinTable::Deregister(const Handle& pin) {
  if (pin->registration_ == nullptr) return PostOutcome(pin, {});
  registered_bytes_ -= pin->terms.memory.size();
  // The owner hears of it once no read holds it and the devices have let go.
  pin->registration_.reset();
}

void PinTable::PostOutcome(const Handle& pin, const Status& status) {
  jobs_.Post(pin->terms.fabric_id, JobKind::kQuick,
             [this, pin, status] { status.ok() ? OnGone(pin) : OnRefused(*pin, status); });
}

void PinTable::OnGone(const Handle& pin) {
  // These two are released after the lock, and the mapping first.
  std::vector<Pending> reports;
  std::shared_ptr<const Mapping> mapping;
  const std::lock_guard lock(mutex_);
  reports = std::move(pin->until_gone_);
  mapping = std::move(pin->mapping_);
  dying_.erase(pin);
  if (pin->evicted_for_ != 0) {
    --accounts_.at(pin->evicted_for_).evictions;
    CloseAccountIfUnused(pin->evicted_for_);
  }
  places_.GiveBack(pin->terms.fabric_id);
  CloseAccountIfUnused(pin->terms.fabric_id);
}

void PinTable::OnRefused(const Pin& pin, const Status& refusal) {
  const std::lock_guard lock(mutex_);
  ++failures_;
  const auto account = accounts_.find(pin.terms.fabric_id);
  if (account == accounts_.end()) return;
  if (const auto skipped = account->second.refusal_lines.Admit()) {
    events_.Warn(account->second.fabric_name,
                 Concat("memory is still open to a device, so closing or deleting it waits while "
                        "the gateway tries again: ",
                        refusal.message(), *skipped));
  }
}

// Revokes those that nobody holds and that match. False if there were none.
template <typename Matches>
bool PinTable::RevokeIdle(Matches matches) {
  std::vector<Handle> idle;
  for (const auto& [key, pin] : live_) {
    if (pin.use_count() == 1 && matches(*pin)) idle.push_back(pin);
  }
  for (const Handle& pin : idle) BeginRevoking(pin);
  return !idle.empty();
}

bool PinTable::Sweep(Instant now) {
  const std::lock_guard lock(mutex_);
  const bool crowded = !HasRoomToSpare(0, 0);
  const auto linger_of = [crowded](const Pin& pin) {
    if (pin.state() == Pin::State::kFailed) return kFailureLinger;
    if (pin.terms.brief) return kBriefLinger;
    return crowded ? kLastingLinger : Duration::max();
  };
  RevokeIdle([&](const Pin& pin) { return now >= After(pin.last_used_, linger_of(pin)); });
  return std::ranges::any_of(live_, [&](const auto& entry) {
    const Pin& pin = *entry.second;
    return pin.state() == Pin::State::kRegistering || linger_of(pin) != Duration::max();
  });
}

}  // namespace weft::gateway
