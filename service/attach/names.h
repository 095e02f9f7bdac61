#pragma once

#include <string>

#include "service/attach/client.h"
#include "service/peering/peering.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/programs/program_endpoints.h"
#include "service/resources/programs/program_regions.h"

namespace weft::attach {

// Finds endpoints and regions by name, here or through another gateway. Thread-safe. Both methods
// answer the request on success.
class Names {
 public:
  Names(resources::ProgramEndpoints& program_endpoints, resources::ProgramRegions& regions,
        const resources::Lookup& lookup, Peering& peering)
      : program_endpoints_(program_endpoints),
        regions_(regions),
        lookup_(lookup),
        peering_(peering) {}

  // Whether looking this up may wait for the network.
  static bool IsRemote(const std::string& name);

  Status FindEndpoint(const ClientRequest& request, const Resolve& resolve);
  Status FindRegion(const ClientRequest& request, const OpenRegion& open);

 private:
  bool IsThisGateway(const std::string& host_port) const;
  Status FindLocalEndpoint(const ClientRequest& request, const std::string& name);
  Status FindLocalRegion(const ClientRequest& request, const std::string& name);

  resources::ProgramEndpoints& program_endpoints_;
  resources::ProgramRegions& regions_;
  const resources::Lookup& lookup_;
  Peering& peering_;
};

}  // namespace weft::attach
