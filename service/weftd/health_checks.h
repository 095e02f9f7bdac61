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
  const security::Credentials* credentials = nullptr;  // This is null without TLS.
  const Reconciler* reconciler = nullptr;              // This is null without --manifest-dir.
  // These are the files that the gateway goes on using.
  std::vector<std::filesystem::path> state_files;
};

std::vector<Health::Check> MakeHealthChecks(const CheckedParts& parts);

}  // namespace weft::weftd
