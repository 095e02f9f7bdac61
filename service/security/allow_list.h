// The hosts that a gateway may dial on behalf of its tenants.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "dataplane/base/ip_port.h"

namespace weft::security {

// Allows nothing until something is added.
class AllowList {
 public:
  static AllowList Everything();

  // Takes "10.0.0.0/16", "10.0.0.5" or "fd00::/8", each with an optional port as in
  // "10.0.0.0/16:7470" and "[fd00::/8]:7470"; a name, "node-1" or "*.weft.svc"; or "any".
  absl::Status Add(const std::string& entry);

  bool allows_everything() const { return everything_; }
  bool has_addresses() const { return everything_ || !networks_.empty(); }
  // Returns the entries as they were given.
  const std::vector<std::string>& entries() const { return entries_; }

  bool Allows(const IpPort& address) const;
  // If the list has no names, any name may be looked up. Its addresses must be allowed as well.
  bool MayLookUp(std::string_view name) const;

 private:
  struct Network {
    IpPort base;  // Port 0 stands for any port.
    size_t prefix_bits = 0;
  };

  absl::Status AddNetwork(const std::string& entry);

  bool everything_ = false;
  std::vector<Network> networks_;
  std::vector<std::string> names_;
  std::vector<std::string> entries_;
};

}  // namespace weft::security
