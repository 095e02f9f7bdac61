#pragma once

#include <cstddef>

#include "absl/status/status.h"

namespace weft::weftd {

// Starts the executor, and fails unless the process may start all the other threads that a gateway
// with that many pollers needs. Call it first: gRPC aborts, or hangs, when it cannot have one.
absl::Status CheckRoomForThreads(size_t pollers);

}  // namespace weft::weftd
