// The order in which the kernel lets go of a killed process's files.
#pragma once

#include <cstdint>

#include "dataplane/base/unique_fd.h"
#include "weft/status.h"

namespace weft {

// The most that a caller of ReleaseFirstAtExit may open. Its table of descriptors gets this long.
inline constexpr uint64_t kMostDescriptors = 1 << 20;

// While the result stays open, the kernel finishes releasing this file before it starts on any
// ordinary one. Linux releases the files of a process that ends from the highest descriptor down,
// so the result is a copy at the top of the table.
Result<UniqueFd> ReleaseFirstAtExit(int fd);

}  // namespace weft
