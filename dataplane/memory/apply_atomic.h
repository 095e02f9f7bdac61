// Libraries and gateways all apply atomics with this, which makes them atomic with each other.
#pragma once

#include <cstddef>

#include "dataplane/formats/atomics.h"

namespace weft {

// Applies a valid `spec` to `size` aligned bytes of `target`, each element with one lock-free
// operation. The other arrays need no alignment, and are not touched if the spec has no use for
// them.
void ApplyAtomic(AtomicSpec spec, std::byte* target, size_t size, const std::byte* operands,
                 const std::byte* compares, std::byte* results);

}  // namespace weft
