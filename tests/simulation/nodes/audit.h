// Whether everything that operations borrow has come back. Each fails the run if not.
//
// The audits alone are compiled without access control: one lost slot of a thousand has no
// effect that a short run could see.
#pragma once

#include <string>

#include "dataplane/base/bytes.h"
#include "tests/simulation/nodes/world.h"

namespace weft {
class EndpointCore;
namespace gateway {
class PinTable;
class Shard;
}  // namespace gateway

namespace simulation {

inline void RequireNone(const std::string& holder, std::string_view what, uint64_t count) {
  Require(count == 0, "at rest, ", holder, " still holds ", what, ": ", count);
}

void AuditEndpoint(EndpointCore& endpoint);
void AuditPoller(gateway::Shard& shard, const std::string& name);
void AuditPins(const gateway::PinTable& pins, const std::string& name);
bool HasLastingPin(const gateway::PinTable& pins, const void* address);

// These two hold at any moment. A device touches only staging that is in use, and no lease is out
// on a loan whose memory the library has let go of.
void AuditTouchOfStaging(EndpointCore& endpoint, ConstBytes bytes);
void AuditLoans(EndpointCore& endpoint, gateway::Shard& shard);

}  // namespace simulation
}  // namespace weft
