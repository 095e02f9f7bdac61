// Puts older bytes into a region that exists, if that can lose nothing. Call with no lock held.
#pragma once

#include <cstdint>

#include "service/resources/catalog/catalog.h"
#include "service/resources/provisioning/storage.h"

namespace weft::resources {

struct Refill {
  v1::Region origin;     // The region that had these bytes. Its state says whether they are whole.
  uint64_t fill_id = 0;  // The same for the same bytes, so that a retry goes on over its own work.
};

// ALREADY_EXISTS, saying why, unless the region is retained, has their size, and either lost its
// bytes or was made again and never written.
absl::Status CheckRefill(Catalog& catalog, const EntryPtr& region, const Refill& refill);

// Checks the same, again once nobody else can write, and then fills the region.
absl::Status RunRefill(Catalog& catalog, const EntryPtr& region, const Refill& refill,
                       const ByteSource& bytes);

}  // namespace weft::resources
