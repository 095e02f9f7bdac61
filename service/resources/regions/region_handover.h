#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/regions/region_allocator.h"
#include "service/resources/storage/parked_memory.h"

namespace weft::resources {

// Passes regions from one gateway process to the next.
//
// A retained region is a file, and is opened again. Another provisioned region is parked in a file
// by a gateway that stops, unless programs map it: a copy would miss what they write next, so they
// keep its memory and hand it to the next gateway.
class RegionHandover {
 public:
  RegionHandover(Editor& editor, const Catalog& catalog, const AttachmentTable& attachments,
                 RegionAllocator& allocator, ParkedMemory parked)
      : editor_(editor),
        catalog_(catalog),
        attachments_(attachments),
        allocator_(allocator),
        parked_(std::move(parked)) {}

  // These three run in this order at the start, before anything else uses the regions.
  absl::Status ReopenRetained();
  // After a reboot, leaves ready only those retained regions on a disk that are as they were
  // synced. False if that could not be stored, so that the next process must check again.
  bool CheckAfterReboot();
  // What was not parked is awaited from the programs that have reservations, or else is lost.
  void RecoverUnretained();

  // `fd` is what a program of the region's domain has mapped. Takes it if it is the awaited memory.
  void PresentMemory(const EntryPtr& region, int fd);
  // Gives up on the regions that no program can bring back any more. `resumed` has presented all
  // that it maps, and may be 0.
  void StopAwaiting(AttachmentId resumed);

  // A gateway that stops calls this once nothing else uses the catalog or the regions.
  void HandOver();

 private:
  absl::StatusOr<std::shared_ptr<RegionMemory>> TakeBack(const Entry& region, uint64_t size,
                                                         int fd) const;
  absl::Status FetchParked(const EntryPtr& region);
  bool Await(const EntryPtr& region);

  Editor& editor_;
  const Catalog& catalog_;
  const AttachmentTable& attachments_;
  RegionAllocator& allocator_;
  const ParkedMemory parked_;
  // The editor's lock guards this. It may hold regions that have moved on, until StopAwaiting
  // looks.
  std::set<EntryPtr> awaited_regions_;
};

}  // namespace weft::resources
