// Whether everything that operations borrow has come back. Each fails the run if not.
//
// The two audits alone are compiled without access control: one lost slot of a thousand has no
// effect that a short run could see.
#pragma once

#include <string>

#include "tests/simulation/nodes/world.h"

namespace weft {
class EndpointCore;
namespace gateway {
class Shard;
}  // namespace gateway

namespace simulation {

inline void RequireNone(const std::string& holder, std::string_view what, uint64_t count) {
  Require(count == 0, "at rest, ", holder, " still holds ", what, ": ", count);
}

void AuditEndpoint(EndpointCore& endpoint);
void AuditPoller(gateway::Shard& engine, const std::string& name);

}  // namespace simulation
}  // namespace weft
