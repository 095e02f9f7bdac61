#pragma once

#include <cstdint>

namespace weft::resources {

// Gives a file in memory huge pages of zeros, for as much of a range as they fit into and as far as
// the kernel has them. The file must end at `begin`, and the caller allocates the rest afterwards.
//
// Allocating, mapping and freeing a huge page costs little more than it does for a small one, so a
// copy into the region meets no faults. It takes Linux 6.1, and no setting of the node.
void AllocateTransparentHugePages(int fd, uint64_t begin, uint64_t end);

}  // namespace weft::resources
