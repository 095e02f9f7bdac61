#include "service/resources/catalog/attachment_table.h"

#include <spdlog/spdlog.h>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

std::string AttachmentRecordName(AttachmentId id) { return "attachments/" + HexId(id); }

Record RecordOf(AttachmentId id, const Attachment& attachment) {
  const PodName& pod = attachment.pod;
  return {.name = AttachmentRecordName(id),
          .body = attachment.domain->name + (pod.empty() ? "" : " " + pod.ToString()),
          .handles = {.attachment = id}};
}

}  // namespace

absl::StatusOr<EntryPtr> AttachmentTable::DomainOf(AttachmentId id) const {
  const auto found = attachments_.find(id);
  if (found == attachments_.end()) {
    return absl::NotFoundError("the attachment has ended, or its domain was deleted");
  }
  return found->second.domain;
}

absl::StatusOr<ShortName> AttachmentTable::NameWithin(AttachmentId attachment,
                                                      std::string_view text) const {
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, DomainOf(attachment));
  ShortName own = Shorten(domain->name);
  if (text.find('/') == std::string_view::npos) {
    WEFT_RETURN_IF_ERROR(CheckId("name", text));
    own.id = text;
    return own;
  }
  WEFT_ASSIGN_OR_RETURN(ShortName name, ParseShortName("name", text));
  if (name.fabric != own.fabric) {
    return Error(absl::StatusCode::kPermissionDenied, name.ToString(), " is not in fabric ",
                 own.fabric, ", and nothing crosses between fabrics");
  }
  return name;
}

std::vector<AttachmentId> AttachmentTable::Within(const Entry& entry) const {
  std::vector<AttachmentId> found;
  if (entry.kind() != Kind::kFabric && entry.kind() != Kind::kDomain) return found;
  for (const auto& [id, attachment] : attachments_) {
    if (attachment.domain.get() == &entry || attachment.domain->parent.get() == &entry) {
      found.push_back(id);
    }
  }
  return found;
}

absl::StatusOr<AttachmentId> AttachmentTable::Add(const EntryPtr& domain) {
  Attachment attachment{.domain = domain};
  WEFT_ASSIGN_OR_RETURN(attachment.holding,
                        shared_.Take(domain->fabric().fabric_id, FootprintOfAttachment()));
  const AttachmentId id = RandomId();
  WEFT_RETURN_IF_ERROR(reservations_.Put(RecordOf(id, attachment)));
  attachments_[id] = std::move(attachment);
  return id;
}

void AttachmentTable::SetPod(AttachmentId id, const PodName& pod) {
  at(id).pod = pod;
  // Without the record, the next process still learns the pod when the program reconnects.
  const absl::Status stored = reservations_.Put(RecordOf(id, at(id)));
  if (!stored.ok()) spdlog::warn("cannot store a program's pod: {}", MessageOf(stored));
}

void AttachmentTable::Erase(AttachmentId id) {
  attachments_.erase(id);
  reservations_.Release(AttachmentRecordName(id));
}

bool AttachmentTable::IsAttachment(const Record& record) {
  return record.name == AttachmentRecordName(record.handles.attachment);
}

absl::Status AttachmentTable::Restore(const Record& record, const Catalog& catalog) {
  const size_t space = record.body.find(' ');  // A pod may follow the domain.
  const std::string name = record.body.substr(0, space);
  WEFT_RETURN_IF_ERROR(CheckName("domain", Kind::kDomain, name));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, catalog.Find(Kind::kDomain, name));
  Attachment& held = attachments_[record.handles.attachment] = {.domain = domain, .reserved = true};
  shared_.Force(held.holding, domain->fabric().fabric_id, FootprintOfAttachment());
  if (space != std::string::npos) {
    held.pod = PodName::Parse(record.body.substr(space + 1)).value_or(PodName());
  }
  return absl::OkStatus();
}

}  // namespace weft::resources
