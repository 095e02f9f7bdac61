#include "dataplane/poller/pins.h"

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/shm/uplink_layout.h"

namespace weft::poller {
namespace {

using std::chrono::seconds;

constexpr size_t kMaxPins = 8192;
// A region is pinned in parts, so that reading a little of a huge one is quick and locks little.
constexpr size_t kRegionPartBytes = 64 * kMiB;
constexpr Duration kLastingLinger = seconds(60);
// Memory that peers may read only while it is being sent from. Registering for every message would
// cost more than the copy that it saves.
constexpr Duration kBriefLinger = seconds(1);
// Until then, pulls of that memory use sends without asking the device again.
constexpr Duration kFailureLinger = seconds(5);
constexpr Duration kSweepInterval = std::chrono::milliseconds(250);
constexpr Duration kWarningInterval = seconds(30);

MutableBytes PartAround(const Exposure& exposure, std::byte* at) {
  const size_t part = exposure.is_staging ? UplinkLayout::kStagingSlotBytes : kRegionPartBytes;
  std::byte* const base = exposure.mapping->data();
  const size_t begin = (at - base) / part * part;
  const size_t extent_begin = exposure.extent.data() - base;
  return {base + std::max(begin, extent_begin),
          base + std::min(begin + part, extent_begin + exposure.extent.size())};
}

}  // namespace

Pins::Handle Pins::Acquire(const FabricConfig& config, const std::shared_ptr<RdmaFabric>& fabric,
                           const Exposure& exposure, std::byte* at, bool for_peers) {
  const MutableBytes memory = PartAround(exposure, at);
  const Key key{fabric.get(), memory.data(), memory.size(), for_peers};
  const Instant now = Now();
  if (const auto found = live_.find(key); found != live_.end()) {
    if (found->second->registration != nullptr) found->second->last_used = now;
    return found->second;
  }
  if (live_.size() + dying_.size() >= kMaxPins) return nullptr;
  auto pin = std::make_shared<Pin>(
      Pin{.fabric = fabric,
          .fabric_id = config.id,
          .mapping = exposure.mapping,
          .memory = memory,
          .for_peers = for_peers,
          .linger = exposure.lasting || !for_peers ? kLastingLinger : kBriefLinger,
          .last_used = now});
  live_[key] = pin;
  next_sweep_ = std::min(next_sweep_, now + kSweepInterval);
  Register(pin, config.name, /*may_retry=*/true);
  return pin;
}

// The worker reads only those fields of a pin that stay as they are until it is settled.
void Pins::Register(const Handle& pin, const std::string& fabric_name, bool may_retry) {
  worker_.Post([this, pin, fabric_name, may_retry] {
    const MemoryAccess access{.read_into = !pin->for_peers, .remote_read = pin->for_peers};
    auto result = pin->fabric->Register(pin->memory, access, pin->mapping);
    calls_.Call([&] { OnRegistered(pin, fabric_name, may_retry, std::move(result)); });
  });
}

void Pins::OnRegistered(const Handle& pin, const std::string& fabric_name, bool may_retry,
                        Result<std::shared_ptr<const RdmaRegistration>> result) {
  const auto takes_room = [](const Pin& other) { return other.registration != nullptr; };
  if (result.ok()) {
    pin->registration = *std::move(result);
    registered_bytes_ += pin->memory.size();
  } else if (may_retry && !pin->revoked && RevokeIdle(takes_room)) {
    return Register(pin, fabric_name, /*may_retry=*/false);
  } else {
    ++failures_;
    pin->linger = kFailureLinger;
    if (const Instant now = Now(); now >= next_warning_) {
      next_warning_ = now + kWarningInterval;
      events_.Warn(fabric_name,
                   Concat("bulk goes by sends, not by RDMA read: ", result.status().message()));
    }
  }
  pin->settled = true;
  if (pin->revoked) Deregister(pin);
  for (const auto& waiter : std::exchange(pin->on_settled, {})) waiter();
}

void Pins::Revoke(const Handle& pin, const Pending& pending) {
  if (pin->mapping == nullptr) return;
  pin->until_gone.push_back(pending);
  if (std::exchange(pin->revoked, true)) return;
  dying_.push_back(pin);
  if (pin->settled) Deregister(pin);
  live_.erase(KeyOf(*pin));
}

void Pins::Deregister(const Handle& pin) {
  if (pin->registration != nullptr) registered_bytes_ -= pin->memory.size();
  worker_.Post([this, pin, registration = std::move(pin->registration)]() mutable {
    registration.reset();
    AwaitRdmaCleanup();
    std::shared_ptr<const Mapping> mapping;  // If this is its last use, it is unmapped here.
    calls_.Call([&] {
      mapping = std::move(pin->mapping);
      dying_.remove(pin);
      std::exchange(pin->until_gone, {}).clear();
    });
  });
}

void Pins::RevokeWhere(const std::function<bool(const Pin&)>& matches, const Pending& pending) {
  std::vector<Handle> pins(dying_.begin(), dying_.end());
  for (const auto& [key, pin] : live_) pins.push_back(pin);
  for (const Handle& pin : pins) {
    if (matches(*pin)) Revoke(pin, pending);
  }
}

bool Pins::RevokeIdle(const std::function<bool(const Pin&)>& matches) {
  std::vector<Handle> idle;
  for (const auto& [key, pin] : live_) {
    if (pin.use_count() == 1 && matches(*pin)) idle.push_back(pin);
  }
  for (const Handle& pin : idle) Revoke(pin, nullptr);
  return !idle.empty();
}

void Pins::Sweep(Instant now) {
  RevokeIdle([&](const Pin& pin) { return now >= pin.last_used + pin.linger; });
  next_sweep_ = live_.empty() ? kNever : now + kSweepInterval;
}

}  // namespace weft::poller
