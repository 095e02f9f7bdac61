#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/catalog/catalog.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/resources/storage/reservations.h"

namespace weft::resources {

struct Attachment {
  EntryPtr domain;
  bool reserved = false;  // An earlier process left it, and its program has yet to return.
  std::set<EndpointId> endpoints;
  std::set<std::string> regions;
  PodName pod;
  Holding holding;
};

// The programs that are attached. Each has a reservation, by which the next process knows it.
class AttachmentTable {
 public:
  AttachmentTable(Reservations& reservations, SharedResources& shared)
      : reservations_(reservations), shared_(shared) {}

  const std::map<AttachmentId, Attachment>& all() const { return attachments_; }
  bool contains(AttachmentId id) const { return attachments_.contains(id); }
  Attachment& at(AttachmentId id) { return attachments_.at(id); }
  const Attachment& at(AttachmentId id) const { return attachments_.at(id); }

  absl::StatusOr<EntryPtr> DomainOf(AttachmentId id) const;
  // What a program means by "ID" or "F/D/ID". PERMISSION_DENIED outside its own fabric.
  absl::StatusOr<ShortName> NameWithin(AttachmentId attachment, std::string_view text) const;
  // The attachments to a domain, or to any domain of a fabric.
  std::vector<AttachmentId> Within(const Entry& entry) const;

  absl::StatusOr<AttachmentId> Add(const EntryPtr& domain);
  void SetPod(AttachmentId id, const PodName& pod);
  // The attachment must hold no endpoint or region any more.
  void Erase(AttachmentId id);

  // Whether a reservation is an attachment's own, which Restore takes.
  static bool IsAttachment(const Record& record);
  absl::Status Restore(const Record& record, const Catalog& catalog);

 private:
  Reservations& reservations_;
  SharedResources& shared_;
  std::map<AttachmentId, Attachment> attachments_;
};

}  // namespace weft::resources
