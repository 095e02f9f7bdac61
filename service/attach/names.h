#pragma once

#include <string>

#include "service/attach/client.h"
#include "service/peering/peering.h"
#include "service/resources/resource_manager.h"

namespace weft::attach {

// Finds endpoints and regions by name, here or through another gateway. Thread-safe. Both methods
// answer the request on success.
class Names {
 public:
  Names(ResourceManager& resources, Peering& peering) : resources_(resources), peering_(peering) {}

  // Whether looking this up may wait for the network.
  static bool IsRemote(const std::string& name);

  Status FindEndpoint(const ClientRequest& request, const Resolve& resolve);
  Status FindRegion(const ClientRequest& request, const OpenRegion& open);

 private:
  bool IsThisGateway(const std::string& host_port) const;
  Status FindLocalEndpoint(const ClientRequest& request, const std::string& name);
  Status FindLocalRegion(const ClientRequest& request, const std::string& name);

  ResourceManager& resources_;
  Peering& peering_;
};

}  // namespace weft::attach
