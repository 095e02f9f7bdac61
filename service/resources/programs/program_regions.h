#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft::resources {

class AttachmentTable;
class Catalog;
class Editor;
class Management;
class RegionHandover;
class ServedResources;
struct Entry;

// Serves the regions that programs make of their own memory, and opens other regions for them.
class ProgramRegions {
 public:
  ProgramRegions(Editor& editor, const Catalog& catalog, const AttachmentTable& attachments,
                 const Management& management, const ServedResources& served,
                 RegionHandover& handover)
      : editor_(editor),
        catalog_(catalog),
        attachments_(attachments),
        management_(management),
        served_(served),
        handover_(handover) {}

  // The result has the read-write key and no descriptor.
  absl::StatusOr<OpenedRegion> CreateRegion(AttachmentId attachment, ClientRegion region);
  absl::Status CloseRegion(AttachmentId attachment, RegionKey write_key);
  // `name` is "R" or "F/D/R", in the attachment's fabric.
  absl::StatusOr<OpenedRegion> OpenRegion(AttachmentId attachment, std::string_view name);
  // Tells a new process of a region that the program has mapped, as `memory`. NOT_FOUND if that is
  // not the region's memory and key any more.
  absl::Status ResumeMapping(AttachmentId attachment, std::string_view name, RegionKey key,
                             int memory);

 private:
  absl::StatusOr<std::shared_ptr<Entry>> FindOwnedRegion(AttachmentId attachment,
                                                         RegionKey write_key) const;

  Editor& editor_;
  const Catalog& catalog_;
  const AttachmentTable& attachments_;
  const Management& management_;
  const ServedResources& served_;
  RegionHandover& handover_;
};

}  // namespace weft::resources
