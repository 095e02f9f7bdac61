#include "service/resources/sharing/refusals.h"

#include <spdlog/spdlog.h>

#include <optional>

namespace weft {

void Refusals::AddFabric(FabricId fabric, const std::string& name) {
  const std::lock_guard lock(mutex_);
  accounts_[fabric].name = name;
}

void Refusals::RemoveFabric(FabricId fabric) {
  const std::lock_guard lock(mutex_);
  accounts_.erase(fabric);
}

void Refusals::Report(FabricId fabric, Kind kind, const char* cause, const std::string& line) {
  std::unique_lock lock(mutex_);
  Account& account = accounts_[accounts_.contains(fabric) ? fabric : 0];
  ++account.counts[{kind, cause}];
  const std::optional<std::string> skipped = account.limiters[kind].Admit();
  lock.unlock();
  if (skipped) spdlog::warn("refused: {}{}", line, *skipped);
}

std::vector<Refusals::Count> Refusals::List() const {
  const std::lock_guard lock(mutex_);
  std::vector<Count> all;
  for (const auto& [fabric, account] : accounts_) {
    for (const auto& [key, count] : account.counts) {
      all.push_back({account.name, key.first, key.second, count});
    }
  }
  return all;
}

}  // namespace weft
