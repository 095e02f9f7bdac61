// The processors that this process may use.
#pragma once

#include <cstddef>
#include <optional>

namespace weft {

// Those of the calling thread's affinity, or fewer if the control group's quota pays for fewer.
size_t UsableCpus();
// The NUMA node to which the calling thread's affinity confines it, if it does.
std::optional<unsigned> ConfiningNumaNode();
// Keeps the calling thread on those of its CPUs that belong to a NUMA node. False, and no change,
// if there are none or the node is unknown.
bool PinThreadToNumaNode(int node);

}  // namespace weft
