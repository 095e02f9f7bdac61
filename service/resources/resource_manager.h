// The one authority on what a gateway holds. This folder only puts the parts together and restores
// them at the start. The parts are in its subfolders, each of which uses only those before it:
//   model/         names, settings and the plain types that calls take and return
//   sharing/       what fabrics have in common, and each one's share
//   storage/       the SQLite stores, and the memory and files behind regions
//   catalog/       the tables of what exists, and the Edit that changes them together
//   regions/       allocating, filling, reading and handing over regions
//   programs/      what attached programs ask for
//   provisioning/  what operators ask for
//
// Any thread may call any part. A call that fails changes nothing. Besides the obvious codes:
//   ABORTED              reserved for a program that has yet to re-attach, or in flux: ask again
//   FAILED_PRECONDITION  in use
//   DATA_LOSS            the region is being filled, was left incomplete, or lost its memory
//
// May use: dataplane/base, service/resources/catalog, service/resources/model,
// service/resources/programs, service/resources/provisioning, service/resources/regions,
// service/resources/sharing, service/resources/storage.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/waiting.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/programs/program_attachments.h"
#include "service/resources/programs/program_endpoints.h"
#include "service/resources/programs/program_regions.h"
#include "service/resources/programs/region_drafts.h"
#include "service/resources/provisioning/backup.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/resources/provisioning/set_aside.h"
#include "service/resources/regions/region_access.h"
#include "service/resources/regions/region_allocator.h"
#include "service/resources/regions/region_fills.h"
#include "service/resources/regions/region_handover.h"
#include "service/resources/regions/region_streams.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/resources/storage/region_memory.h"
#include "service/resources/storage/retained_files.h"

namespace weft::resources {

// Owns the parts. Give a caller the parts that it uses, and not this.
class ResourceManager {
 public:
  // Restores the stored resources and the reservations, and tells the dataplane of them: call
  // Node::Serve afterwards. Takes the dataplane's OnRegionFaulted.
  static absl::StatusOr<std::unique_ptr<ResourceManager>> Open(
      const ResourceOptions& options, std::unique_ptr<Dataplane> dataplane);
  // Hands the regions over, so stop the node first. What is still attached stays reserved for the
  // next process, so do not Detach when stopping.
  ~ResourceManager();

  SharedResources& shared() { return *tables_->shared; }
  Lookup& lookup() { return lookup_; }
  RegionAccess& region_access() { return region_access_; }
  RegionStreams& streams() { return streams_; }
  ProgramAttachments& attachments() { return attachments_; }
  ProgramEndpoints& endpoints() { return endpoints_; }
  ProgramRegions& program_regions() { return program_regions_; }
  RegionDrafts& drafts() { return drafts_; }
  SetAsideRegions& set_aside() { return set_aside_; }
  Backups& backups() { return backups_; }
  Provisioner& provisioner() { return provisioner_; }
  // These two serve a folder that keeps the entries of its own kind up to date, as transfers/ does.
  Editor& editor() { return editor_; }
  const Catalog& catalog() const { return tables_->catalog; }

 private:
  ResourceManager(const ResourceOptions& options, const std::string& gateway_id,
                  std::unique_ptr<Tables> tables, const std::shared_ptr<MemoryPool>& pool,
                  std::unique_ptr<RetainedFiles> files);
  absl::Status Start(bool dev, const std::string& last_boot, const std::vector<Record>& reserved);

  const std::unique_ptr<RetainedFiles> files_;
  const std::unique_ptr<Tables> tables_;
  Editor editor_;
  Lookup lookup_;
  RegionAllocator allocator_;
  RegionFills fills_;
  RegionHandover handover_;
  RegionAccess region_access_;
  RegionStreams streams_;
  ProgramAttachments attachments_;
  ProgramEndpoints endpoints_;
  ProgramRegions program_regions_;
  RegionDrafts drafts_;
  SetAsideRegions set_aside_;
  Backups backups_;
  Provisioner provisioner_;

  bool restored_ = false;  // Until then the regions are not checked, and must not be handed over.
  Latch stopping_;
  std::thread timer_;
};

}  // namespace weft::resources
