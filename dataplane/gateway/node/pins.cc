#include "dataplane/gateway/node/pins.h"

#include <algorithm>
#include <iterator>

#include "dataplane/base/text.h"
#include "dataplane/formats/uplink_layout.h"

namespace weft::gateway {
namespace {

using std::chrono::seconds;

// A device may deregister more slowly than a fabric asks for new pins, so that backlog is bounded.
constexpr size_t kMaxEvictionsPerFabric = 1024;
// A region is pinned in parts, so that reading a little of a huge one is quick and locks little.
constexpr size_t kRegionPartBytes = 64 * kMiB;
// Memory that is likely to be used again, and is safe to leave pinned, stays so for this long.
constexpr Duration kLastingLinger = seconds(60);
// Memory that peers may read only while it is being sent from still stays pinned for a moment,
// because registering for every message would cost more than the copy that it saves.
constexpr Duration kBriefLinger = seconds(1);
// For this long after a failure, pulls of that memory use sends without asking the device again.
constexpr Duration kFailureLinger = seconds(5);
// It is well below the shortest linger, so that no pin stays much longer than it may.
constexpr Duration kSweepInterval = std::chrono::milliseconds(250);

size_t PinBytesOf(MemoryKind kind) {
  switch (kind) {
    case MemoryKind::kSealed:
    case MemoryKind::kFile:
      break;
    case MemoryKind::kStaging:
      // Pinning makes pages, and only the slots that are in use should have any.
      return UplinkLayout::kStagingChunkBytes;
  }
  return kRegionPartBytes;
}

MutableBytes PartAround(const Pins::Wanted& wanted) {
  const size_t part = PinBytesOf(wanted.object.kind());
  std::byte* const base = wanted.object.bytes().data();
  const size_t begin = (wanted.at - base) / part * part;
  const size_t bounds_begin = wanted.bounds.data() - base;
  return {base + std::max(begin, bounds_begin),
          base + std::min(begin + part, bounds_begin + wanted.bounds.size())};
}

// Finds the pins that must go, busy or not, when the devices have no room for a pin that is within
// its fabric's reserve. Devices do not tell their capacity, so what is registered now stands for
// it.
std::vector<Pins::Handle> PinsInTheWayOf(const Pins::Pin& wanted,
                                         const std::list<Pins::Handle>& pins) {
  FairShare bytes;
  for (const Pins::Handle& pin : pins) {
    bytes.SetTenant(pin->fabric_id);
    if (pin->registration != nullptr) bytes.Take(pin->fabric_id, pin->memory.size());
  }
  bytes.set_capacity(bytes.used());
  std::vector<Pins::Handle> in_the_way;
  if (bytes.held(wanted.fabric_id) + wanted.memory.size() > bytes.reserve(wanted.fabric_id)) {
    return in_the_way;
  }
  for (const Pins::Handle& pin : pins) {
    if (bytes.free() >= wanted.memory.size()) break;
    const FabricId owner = pin->fabric_id;
    if (pin->registration == nullptr || bytes.held(owner) <= bytes.reserve(owner)) continue;
    bytes.GiveBack(owner, pin->memory.size());
    in_the_way.push_back(pin);
  }
  return in_the_way;
}

}  // namespace

Pins::Handle Pins::Acquire(Instant now, const FabricConfig& config,
                           const std::shared_ptr<RdmaFabric>& fabric, const Wanted& wanted) {
  const MutableBytes memory = PartAround(wanted);
  const bool for_peers = wanted.use != Use::kDestination;
  const Key key{fabric.get(), memory.data(), memory.size(), for_peers};
  if (const auto found = live_.find(key); found != live_.end()) {
    const Handle& pin = *found->second;
    if (pin->registration != nullptr) pin->last_used = now;
    by_use_.splice(by_use_.end(), by_use_, found->second);
    return pin;
  }
  if (!TakePlace(config)) return nullptr;
  // NOLINTNEXTLINE(modernize-make-shared): a Pin cannot move, so it is built in place.
  Handle pin(new Pin{.fabric = fabric,
                     .fabric_id = config.id,
                     .mapping = wanted.object.mapping(),
                     .memory = memory,
                     .for_peers = for_peers,
                     .linger = wanted.use == Use::kBriefSource ? kBriefLinger : kLastingLinger,
                     .last_used = now});
  live_[key] = by_use_.insert(by_use_.end(), pin);
  next_sweep_ = std::min(next_sweep_, now + kSweepInterval);
  Register(pin, /*is_retry=*/false);
  return pin;
}

void Pins::Touch(Instant now, Pin& pin) {
  if (pin.revoked) return;
  pin.last_used = now;
  by_use_.splice(by_use_.end(), by_use_, live_.at(KeyOf(pin)));
}

bool Pins::TakePlace(const FabricConfig& config) {
  Account& account = accounts_[config.id];
  account.fabric_name = config.name;
  places_.SetTenant(config.id);
  if (places_.TryTake(config.id)) return true;
  const auto may_go = [&](const Handle& pin) {
    const FabricId owner = pin->fabric_id;
    return pin.use_count() == 1 &&
           (owner == config.id || places_.held(owner) > places_.reserve(owner));
  };
  const auto oldest = std::ranges::find_if(by_use_, may_go);
  if (oldest == by_use_.end() || account.evictions >= kMaxEvictionsPerFabric) {
    ReportFallback(config.id, Concat("the fabric has ", places_.held(config.id),
                                     " registrations in use, which is its share of ", kMaxPins));
    return false;
  }
  // The new pin is counted at once, and the old one until the device has let go of it.
  places_.Take(config.id);
  ++account.evictions;
  Revoke(Handle(*oldest), WhenReleased([&account] { --account.evictions; }));
  return true;
}

// The job reads only those fields of a pin that stay as they are until it is settled.
void Pins::Register(const Handle& pin, bool is_retry) {
  pin->claimed.clear();
  // These jobs run one at a time, so that a fabric that registers much holds one thread.
  jobs_.PostInOrder(pin->fabric_id, JobKind::kSlow, [this, pin, is_retry] {
    if (pin->claimed.test_and_set()) return;
    if (is_retry) AwaitRdmaCleanup();
    const MemoryAccess access{.read_into = !pin->for_peers, .remote_read = pin->for_peers};
    auto result = pin->fabric->Register(pin->memory, access, pin->mapping, OwnerOf(pin));
    calls_.Call([&] { OnRegistered(pin, is_retry, std::move(result)); });
  });
}

RegistrationOwner Pins::OwnerOf(const Handle& pin) {
  // A strong reference would make the pin look busy. `dying_` holds it for as long as this is used.
  return {pin->fabric_id, [this, weak = std::weak_ptr(pin)](const Status& status) {
            PostOutcome(weak.lock(), status);
          }};
}

void Pins::OnRegistered(const Handle& pin, bool is_retry,
                        Result<std::shared_ptr<const RdmaRegistration>> result) {
  const auto make_room = [&] {
    if (RevokeIdle([](const Pin& other) { return other.registration != nullptr; })) return true;
    if (result.status().code() != ErrorCode::kResourceExhausted) return false;
    const std::vector<Handle> in_the_way = PinsInTheWayOf(*pin, by_use_);
    for (const Handle& other : in_the_way) Revoke(other, nullptr);
    return !in_the_way.empty();
  };
  if (result.ok()) {
    pin->registration = *std::move(result);
    registered_bytes_ += pin->memory.size();
  } else if (!is_retry && !pin->revoked && make_room()) {
    return Register(pin, /*is_retry=*/true);
  } else {
    pin->linger = kFailureLinger;
    ReportFallback(pin->fabric_id, result.status().message());
  }
  pin->settled = true;
  if (pin->revoked) Deregister(pin);
  for (const auto& waiter : std::exchange(pin->on_settled, {})) waiter();
}

void Pins::ReportFallback(FabricId fabric, std::string_view cause) {
  ++failures_;
  Account& account = accounts_.at(fabric);
  if (const auto skipped = account.fallback_lines.Admit()) {
    events_.Warn(account.fabric_name,
                 Concat("bulk goes by sends, not by RDMA read: ", cause, *skipped));
  }
}

void Pins::Revoke(const Handle& pin, const Pending& pending) {
  if (pin->mapping == nullptr) return;
  pin->until_gone.push_back(pending);
  if (std::exchange(pin->revoked, true)) return;
  ++revocations_;
  dying_.insert(pin);
  by_use_.erase(live_.extract(KeyOf(*pin)).mapped());
  // One that still waits for its turn at the device is given up. If its turn has come,
  // OnRegistered goes on from here.
  if (pin->settled || !pin->claimed.test_and_set()) Deregister(pin);
}

void Pins::Deregister(const Handle& pin) {
  if (pin->registration == nullptr) return PostOutcome(pin, {});
  registered_bytes_ -= pin->memory.size();
  // The owner hears of it once no read holds it and the devices have let go.
  pin->registration.reset();
}

void Pins::PostOutcome(const Handle& pin, const Status& status) {
  jobs_.Post(pin->fabric_id, JobKind::kQuick, [this, pin, status] {
    std::shared_ptr<const Mapping> mapping;  // If this is its last use, it is unmapped here.
    calls_.Call([&] {
      if (status.ok()) {
        mapping = OnGone(pin);
      } else {
        OnRefused(*pin, status);
      }
    });
  });
}

std::shared_ptr<const Mapping> Pins::OnGone(const Handle& pin) {
  std::shared_ptr<const Mapping> mapping = std::move(pin->mapping);
  dying_.erase(pin);
  pin->settled = true;
  for (const auto& waiter : std::exchange(pin->on_settled, {})) waiter();
  std::exchange(pin->until_gone, {}).clear();
  places_.GiveBack(pin->fabric_id);
  return mapping;
}

void Pins::OnRefused(const Pin& pin, const Status& refusal) {
  ++failures_;
  Account& account = accounts_.at(pin.fabric_id);
  if (const auto skipped = account.refusal_lines.Admit()) {
    events_.Warn(account.fabric_name,
                 Concat("memory is still open to a device, so closing or deleting it waits while "
                        "the gateway tries again: ",
                        refusal.message(), *skipped));
  }
}

void Pins::RevokeWhere(const std::function<bool(const Pin&)>& matches, const Pending& pending) {
  std::vector<Handle> pins;
  const auto is_meant = [&](const Handle& pin) { return matches(*pin); };
  std::ranges::copy_if(dying_, std::back_inserter(pins), is_meant);
  std::ranges::copy_if(by_use_, std::back_inserter(pins), is_meant);
  for (const Handle& pin : pins) Revoke(pin, pending);
}

bool Pins::RevokeIdle(const std::function<bool(const Pin&)>& matches) {
  std::vector<Handle> idle;
  for (const Handle& pin : by_use_) {
    if (pin.use_count() == 1 && matches(*pin)) idle.push_back(pin);
  }
  for (const Handle& pin : idle) Revoke(pin, nullptr);
  return !idle.empty();
}

void Pins::Sweep(Instant now) {
  RevokeIdle([&](const Pin& pin) { return now >= pin.last_used + pin.linger; });
  // A fabric with no pins needs no reserve, since it gets one on top when it comes back.
  std::erase_if(accounts_, [this](const auto& entry) {
    if (places_.held(entry.first) != 0 || entry.second.evictions != 0) return false;
    places_.RemoveTenant(entry.first);
    return true;
  });
  next_sweep_ = accounts_.empty() ? kNever : now + kSweepInterval;
}

}  // namespace weft::gateway
