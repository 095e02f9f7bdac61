// What each thing that a fabric makes takes of the shared resources. A program's reservation takes
// as much as the thing itself, so that the program finds it when it returns. The bytes of regions
// are taken by region_memory.h.
#pragma once

#include <memory>

#include "service/resources/catalog/entry.h"

namespace weft::resources {

// What `entry` would take if it had the form `resource`.
Amounts FootprintOf(const Entry& entry, const Resource& resource);
Amounts FootprintOfAttachment();
Amounts FootprintOfOpening(size_t files_for_peers);

// Returns a pointer to the same mapping that keeps `holding` for as long as anything keeps it.
std::shared_ptr<const Mapping> WithHolding(std::shared_ptr<const Mapping> mapping, Holding holding);
// Charges a mapping that is made later in its owner's life, for as long as the result is held. Null
// if the fabric has no room.
std::shared_ptr<const Mapping> ChargeMapping(const std::shared_ptr<SharedResources>& shared,
                                             FabricId fabric,
                                             std::shared_ptr<const Mapping> mapping);

}  // namespace weft::resources
