// Tells the operator what the gateway has refused its tenants and its peers.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dataplane/base/log_limiter.h"
#include "dataplane/formats/address.h"
#include "service/resources/sharing/other_releases.h"

namespace weft {

// Counts each refusal, and logs them at a rate that is bounded for each fabric and kind, so that
// one tenant's do not hide another's. Thread-safe.
class Refusals {
 public:
  enum class Kind : uint8_t { kAttach, kPeer, kQuota, kShare };

  struct Count {
    std::string fabric;  // "F". Empty for all that named no fabric of this gateway.
    Kind kind = Kind::kAttach;
    std::string_view cause;
    uint64_t count = 0;
  };

  void AddFabric(FabricId fabric, const std::string& name);
  void RemoveFabric(FabricId fabric);

  // `cause` becomes a label, so it must be a literal. `line` must be printable.
  void Report(FabricId fabric, Kind kind, const char* cause, const std::string& line);

  // Causes that have never occurred are left out.
  std::vector<Count> List() const;
  OtherReleases& other_releases() { return other_releases_; }

 private:
  struct Account {
    std::string name;
    std::map<Kind, LogLimiter> limiters;
    std::map<std::pair<Kind, std::string_view>, uint64_t> counts;
  };

  mutable std::mutex mutex_;
  std::map<FabricId, Account> accounts_;  // Account 0 stands for every unknown fabric.
  OtherReleases other_releases_;
};

}  // namespace weft
