#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft::resources {

class AttachmentTable;
class Catalog;
class Edit;
class Editor;
class MemoryPool;
struct Entry;

// Holds the regions that programs fill before anybody else sees them. A draft is a claimed entry of
// its attachment. Nothing of it is stored, so its program presents it to each new gateway process.
class RegionDrafts {
 public:
  RegionDrafts(Editor& editor, const Catalog& catalog, const AttachmentTable& attachments,
               std::shared_ptr<MemoryPool> pool)
      : editor_(editor), catalog_(catalog), attachments_(attachments), pool_(std::move(pool)) {}

  // Each is safe to repeat, and the first two may wait for the disk. A draft that this process does
  // not know is taken in anew. Holding gives a retained draft without memory its descriptor.
  absl::StatusOr<OpenedRegion> HoldDraft(AttachmentId attachment, RegionDraft draft);
  absl::StatusOr<OpenedRegion> CommitDraft(AttachmentId attachment, RegionDraft draft);
  absl::Status DiscardDraft(AttachmentId attachment, const RegionDraft& draft);

 private:
  absl::StatusOr<std::string> FullNameOf(AttachmentId owner, const RegionDraft& draft) const;
  std::shared_ptr<Entry> Recall(AttachmentId owner, const std::string& name,
                                const RegionDraft& draft) const;
  absl::StatusOr<std::shared_ptr<Entry>> ClaimDraft(Edit& edit, AttachmentId owner,
                                                    const std::string& name,
                                                    const RegionDraft& draft) const;
  absl::StatusOr<std::shared_ptr<Entry>> Hold(AttachmentId owner, RegionDraft& draft);
  absl::Status Publish(const std::shared_ptr<Entry>& entry, bool retain);

  Editor& editor_;
  const Catalog& catalog_;
  const AttachmentTable& attachments_;
  const std::shared_ptr<MemoryPool> pool_;
};

}  // namespace weft::resources
