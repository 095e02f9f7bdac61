// Finds the domains whose round trips are long, and who fills the link meanwhile.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "service/doctor/finding.h"
#include "service/doctor/round_trips.h"
#include "service/resources/catalog/lookup.h"

namespace weft::doctor {

// Within a region of a cloud, a round trip is this long only behind a queue.
inline constexpr Duration kLongRoundTrip = std::chrono::milliseconds(50);

// For one diagnosis.
class TrafficChecks {
 public:
  // A caller who may see only one fabric gives its name as `only_fabric`, and learns no other's.
  TrafficChecks(Node& node, const resources::Lookup& lookup, const std::string& only_fabric);

  void CheckRoundTrips(const RoundTrips& round_trips, Findings& out);
  // Turns a finding that tells of a long round trip into a warning that says who fills the link.
  // The first call watches the traffic for a moment.
  void Explain(Finding& finding);

 private:
  std::string NameBusiestDomains();

  Node& node_;
  std::map<FabricId, std::string> visible_fabrics_;
  std::optional<std::string> busiest_;
};

}  // namespace weft::doctor
