// What a transfer does to a local region besides copying. It is too slow for the poller thread.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "service/peering/peer_client.h"
#include "service/resources/resource_manager.h"

namespace weft::peering {

// The 64-bit XXH3 of a local region, whatever its state. Asks `cancelled` every few milliseconds.
absl::StatusOr<uint64_t> ChecksumRegion(ResourceManager& resources, const ShortName& name,
                                        RegionKey key, const std::function<bool()>& cancelled);

// Maps the pages of a range ahead of the poller, which would otherwise fault on each. Changes no
// byte. Before Linux 5.14 it does nothing.
absl::Status PrefaultRegion(ResourceManager& resources, const ShortName& name,
                            const RegionSpan& span);

}  // namespace weft::peering
