// What must hold for a gateway to do its job. Each check looks again at something that was set up,
// or found to be right, at the start.
#pragma once

#include <vector>

#include "service/doctor/health.h"
#include "service/resources/catalog/lookup.h"
#include "service/weftd/settings.h"

namespace weft {
class Node;
class Reconciler;
}  // namespace weft

namespace weft::weftd {

// The parts of a gateway that has started. They must outlive the checks.
struct CheckedParts {
  const Settings& settings;
  Node& node;
  const resources::Lookup& lookup;
  const security::Credentials* credentials = nullptr;  // Null without TLS.
  const Reconciler* reconciler = nullptr;              // Null without --manifest-dir.
  std::vector<std::filesystem::path> state_files;      // Those that it goes on using.
};

std::vector<Health::Check> MakeHealthChecks(const CheckedParts& parts);

}  // namespace weft::weftd
