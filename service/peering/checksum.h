#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "service/resources/resource_manager.h"

namespace weft::peering {

// The 64-bit XXH3 of a local region, whatever its state. Asks `cancelled` every few milliseconds.
absl::StatusOr<uint64_t> ChecksumRegion(ResourceManager& resources, const ShortName& name,
                                        RegionKey key, const std::function<bool()>& cancelled);

}  // namespace weft::peering
