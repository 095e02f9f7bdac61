// Turns a probe of another gateway into findings.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/ip_port.h"
#include "service/doctor/finding.h"
#include "service/doctor/traffic_checks.h"
#include "service/peering/peering.h"

namespace weft::doctor {

// `peer` is as the operator wrote it.
void CheckPeer(const IpPort& self, const std::string& peer, const std::string& fabric,
               const absl::StatusOr<PingResult>& probe, TrafficChecks& traffic, Findings& out);

}  // namespace weft::doctor
