#include "service/resources/sharing/other_releases.h"

#include <chrono>
#include <utility>

namespace weft {
namespace {

// This is time enough for an operator to look after an error, and a finished upgrade soon shows.
constexpr Duration kMemory = std::chrono::minutes(5);
// A caller may make its address up.
constexpr size_t kMaxGatewaysOfFabric = 256;

}  // namespace

void OtherReleases::NoteGateway(const Gateway& gateway) {
  const Instant now = Now();
  const std::lock_guard lock(mutex_);
  for (auto& [fabric, seen] : gateways_) {
    std::erase_if(seen, [&](const auto& entry) { return entry.second.forget_at <= now; });
  }
  std::erase_if(gateways_, [](const auto& entry) { return entry.second.empty(); });
  std::map<std::string, Sighting>& seen = gateways_[gateway.fabric];
  if (seen.size() < kMaxGatewaysOfFabric || seen.contains(gateway.address)) {
    seen[gateway.address] = {gateway.problem, now + kMemory};
  }
}

void OtherReleases::ForgetGateway(const std::string& fabric, const std::string& address) {
  const std::lock_guard lock(mutex_);
  const auto seen = gateways_.find(fabric);
  if (seen == gateways_.end()) return;
  seen->second.erase(address);
  seen->second.erase(address.substr(0, address.rfind(':')));
}

void OtherReleases::NoteLibrary(std::string problem) {
  const std::lock_guard lock(mutex_);
  library_ = {std::move(problem), Now() + kMemory};
}

std::vector<OtherReleases::Gateway> OtherReleases::gateways() const {
  const Instant now = Now();
  const std::lock_guard lock(mutex_);
  std::vector<Gateway> all;
  for (const auto& [fabric, seen] : gateways_) {
    for (const auto& [address, sighting] : seen) {
      if (now < sighting.forget_at) all.push_back({fabric, address, sighting.problem});
    }
  }
  return all;
}

std::optional<std::string> OtherReleases::library() const {
  const std::lock_guard lock(mutex_);
  if (Now() >= library_.forget_at) return std::nullopt;
  return library_.problem;
}

}  // namespace weft
