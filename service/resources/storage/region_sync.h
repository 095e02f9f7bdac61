// What lets a retained file on a disk be trusted after a reboot. Programs and devices write to its
// mapping at any time, so a crash can leave any mixture of old and new pages. A checksum that was
// synced with the bytes tells whether they are still exactly those.
#pragma once

#include "absl/status/status.h"
#include "service/resources/storage/region_memory.h"

namespace weft::resources {

// These two read the whole region, so hold no lock.

// Puts the bytes, their checksum and the file's name on the disk. Does nothing for other memory.
absl::Status SyncRegion(const MemoryPool& pool, const RegionMemory& memory);
absl::StatusOr<bool> IsAsSynced(const RegionMemory& memory);
// The last step of SyncRegion, for a file that got its name afterwards.
absl::Status SyncName(const MemoryPool& pool, const RegionMemory& memory);

// These two spare a stopping gateway from reading files that have not changed. If they err, a
// region is synced needlessly or is incomplete after a reboot, and is never wrong.
void MarkAsUnchanged(const MemoryPool& pool, const RegionMemory& memory);
bool MayHaveChanged(const RegionMemory& memory);

}  // namespace weft::resources
