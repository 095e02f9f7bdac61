#include "service/resources/catalog/profiles.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

#include "dataplane/formats/endpoint_profile.h"

namespace weft::resources {
namespace {

constexpr size_t kMeters = std::size(kMeterNames);
constexpr size_t kKinds = std::size(kCallKindNames);

struct Cost {
  uint64_t calls = 0;
  uint64_t ticks = 0;
};
// The costs are ordered by kind of call, and within that by meter.
using Costs = std::array<Cost, kKinds * kMeters>;

Costs ReadCosts(const Mapping& uplink) {
  Costs costs;
  for (size_t i = 0; i < costs.size(); ++i) {
    const auto& shared = EndpointProfile::In(uplink).costs[i % kMeters][i / kMeters];
    costs[i] = {shared.calls.Get(), shared.ticks.Get()};
  }
  return costs;
}

// Adds to `total`, without overflow, by how much `latest` is above what was `seen`.
void AddRise(uint64_t latest, uint64_t& seen, uint64_t& total) {
  if (latest > seen) total += std::min(latest - std::exchange(seen, latest), UINT64_MAX - total);
}

}  // namespace

class Profiles::Fabric {
 public:
  explicit Fabric(std::string name) : name_(std::move(name)) {}

  ~Fabric() {
    if (!period_.start) return;
    const std::vector<ProfileReport::Row> rows = Report().rows;
    if (rows.empty()) spdlog::info("fabric {}: profile: no calls", name_);
    for (const ProfileReport::Row& row : rows) {
      spdlog::info("fabric {}: profile: {}: {} calls, {} {} by {}, {} a call", name_, row.operation,
                   row.calls, row.total, row.unit, row.counter, row.total / row.calls);
    }
  }

  void SetEnabled(bool enabled) {
    if (enabled == period_.enabled()) return;
    const ProfileReport::Time now = std::chrono::system_clock::now();
    if (enabled) {
      totals_ = {};
      period_ = {.start = now};
    } else {
      CollectAll();
      period_.end = now;
    }
    for (auto& [id, endpoint] : endpoints_) Instruct(endpoint);
  }

  void Add(EndpointId id, std::shared_ptr<const Mapping> uplink) {
    Instruct(endpoints_[id] = {.uplink = std::move(uplink)});
  }

  void Remove(EndpointId id) {
    if (const auto node = endpoints_.extract(id)) Collect(node.mapped());
  }

  ProfileReport Report() {
    CollectAll();
    ProfileReport report = period_;
    for (size_t i = 0; i < totals_.size(); ++i) {
      if (totals_[i].calls == 0) continue;
      report.rows.push_back({.operation = kCallKindNames[i / kMeters],
                             .counter = kMeterNames[i % kMeters],
                             .unit = UnitOf(static_cast<Meter>(i % kMeters)),
                             .calls = totals_[i].calls,
                             .total = totals_[i].ticks});
    }
    return report;
  }

 private:
  struct Endpoint {
    std::shared_ptr<const Mapping> uplink;
    std::unique_ptr<Costs> seen;  // Null while the profile is off.
  };

  void Instruct(Endpoint& endpoint) const {
    const bool enabled = period_.enabled();
    endpoint.seen = enabled ? std::make_unique<Costs>(ReadCosts(*endpoint.uplink)) : nullptr;
    EndpointProfile::In(*endpoint.uplink).wanted.store(enabled ? 1 : 0);
  }

  void Collect(Endpoint& endpoint) {
    if (endpoint.seen == nullptr) return;
    const Costs latest = ReadCosts(*endpoint.uplink);
    Costs& seen = *endpoint.seen;
    for (size_t i = 0; i < latest.size(); ++i) {
      AddRise(latest[i].calls, seen[i].calls, totals_[i].calls);
      AddRise(latest[i].ticks, seen[i].ticks, totals_[i].ticks);
    }
  }

  void CollectAll() {
    for (auto& [id, endpoint] : endpoints_) Collect(endpoint);
  }

  const std::string name_;
  ProfileReport period_;  // Its rows stay empty.
  Costs totals_;
  std::map<EndpointId, Endpoint> endpoints_;
};

Profiles::Profiles() = default;
Profiles::~Profiles() = default;

void Profiles::SetFabric(FabricId id, const std::string& name, bool enabled) {
  std::unique_ptr<Fabric>& fabric = fabrics_[id];
  if (fabric == nullptr) fabric = std::make_unique<Fabric>(name);
  fabric->SetEnabled(enabled);
}

void Profiles::RemoveFabric(FabricId id) { fabrics_.erase(id); }

void Profiles::AddEndpoint(FabricId fabric, EndpointId id, std::shared_ptr<const Mapping> uplink) {
  fabrics_.at(fabric)->Add(id, std::move(uplink));
}

void Profiles::RemoveEndpoint(FabricId fabric, EndpointId id) { fabrics_.at(fabric)->Remove(id); }

ProfileReport Profiles::Report(FabricId fabric) { return fabrics_.at(fabric)->Report(); }

}  // namespace weft::resources
