#pragma once

#include <map>
#include <mutex>
#include <string>

namespace weft::security {

// Short texts that tell whether two gateways have the same secret for a fabric. Thread-safe.
class Fingerprints {
 public:
  using ByFabric = std::map<std::string, std::string>;

  // Remembers the answers for these secrets, and forgets all others.
  ByFabric Of(const ByFabric& secrets);

 private:
  std::mutex mutex_;
  // The key is the fabric and its secret.
  std::map<std::pair<std::string, std::string>, std::string> known_;
};

}  // namespace weft::security
