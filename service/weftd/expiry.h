#pragma once

#include <thread>

#include "dataplane/base/clock.h"

namespace weft::resources {
class SetAsideRegions;
}  // namespace weft::resources

namespace weft {
namespace security {
class AuditLog;
}  // namespace security
}  // namespace weft

namespace weft::weftd {

// Starts the thread that deletes undeclared bytes once they have been set aside for `grace`. It
// counts the time itself, so neither a jump of the wall clock nor an outage shortens that.
std::jthread StartExpiry(resources::SetAsideRegions& set_aside, Duration grace,
                         security::AuditLog& audit);

}  // namespace weft::weftd
