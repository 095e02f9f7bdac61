#pragma once

#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/memory/apply_atomic.h"

namespace weft {

// Applies an atomic of `size` bytes to the part of its target that starts `done` bytes in. `inputs`
// and `results` are those of the whole.
inline void ApplyAtomicPart(AtomicSpec spec, MutableBytes part, uint64_t done,
                            const std::byte* inputs, uint64_t size, std::byte* results) {
  ApplyAtomic(spec, part.data(), part.size(), spec.op != AtomicOp::kRead ? inputs + done : nullptr,
              Compares(spec.op) ? inputs + size + done : nullptr,
              spec.fetches != 0 ? results + done : nullptr);
}

}  // namespace weft
