// One run: the cluster that a seed builds, the faults that strike it, and the final checks.
#pragma once

#include <string>

namespace weft::simulation {

// On a fiber of the World. Returns a line that sums the run up, or else fails the run.
std::string RunScenario(bool has_efa);

}  // namespace weft::simulation
