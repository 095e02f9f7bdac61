// How regions pass from one gateway process to the next. Call these with no lock held.
//
// A retained region is a file, and is opened again. Another provisioned region is parked in a file
// by a gateway that stops, unless programs map it: a copy would miss what they write next, so they
// keep its memory and hand it to the next gateway.
#pragma once

#include <string>

#include "service/resources/catalog/catalog.h"

namespace weft::resources {

// After a reboot, leaves ready only those retained regions on a disk that are as they were synced.
// False if that could not be stored, so that the next process must check again.
bool CheckRegionsAfterReboot(Catalog& catalog);
// Needs the reservations. What it cannot fetch is awaited from programs, or else lost.
void RecoverUnretainedRegions(Catalog& catalog);

// `fd` is what a program of the region's domain has mapped. Takes it if it is the awaited memory.
void OfferMemory(Catalog& catalog, const EntryPtr& region, int fd);
// Gives up on the regions that no program can bring back any more. `resumed` has presented all
// that it maps, and may be 0.
void StopAwaitingMemory(Catalog& catalog, AttachmentId resumed);

// For a gateway that stops, once nothing else uses the catalog or the regions.
void HandOverRegions(Catalog& catalog);

}  // namespace weft::resources
