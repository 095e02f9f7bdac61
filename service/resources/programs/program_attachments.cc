#include "service/resources/programs/program_attachments.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/region_handover.h"
#include "service/text/quote.h"

namespace weft::resources {
namespace {

bool Admits(const v1::Domain& domain, const Applicant& applicant, bool dev) {
  const std::string& token = domain.token();
  if (token.empty() && domain.user_ids().empty()) return dev;
  if (std::ranges::count(domain.user_ids(), applicant.user_id) > 0) return true;
  return !token.empty() && token.size() == applicant.token.size() &&
         CRYPTO_memcmp(token.data(), applicant.token.data(), token.size()) == 0;
}

}  // namespace

// Outside --dev, a stranger does not learn whether the domain exists.
absl::Status ProgramAttachments::CheckAdmission(const std::string& name,
                                                const Applicant& applicant) const {
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(Kind::kDomain, name);
  if (entry.ok() && Admits(std::get<v1::Domain>((*entry)->resource), applicant, dev_)) {
    if (management_.IsRemoved(**entry)) return management_.CheckNotRemoved(Kind::kDomain, name);
    if (!std::get<v1::Domain>((*entry)->resource).closed()) return absl::OkStatus();
    return Error(absl::StatusCode::kPermissionDenied, Describe(name),
                 " is closed: it admits no program until its owner opens it");
  }
  WEFT_RETURN_IF_ERROR(management_.CheckApplied(name));
  if (!entry.ok() && dev_) return entry.status();
  return Error(absl::StatusCode::kPermissionDenied, Describe(name),
               dev_ ? "" : " does not exist or", " does not admit user id ", applicant.user_id,
               applicant.token.empty() ? " without a token" : " with this token",
               ": point WEFT_TOKEN_FILE at the domain's token, or add the id to its user_ids");
}

// The operator is told what the applicant is not. `name` is a well-formed name of a domain.
void ProgramAttachments::ReportRefusedAttach(const std::string& name,
                                             const Applicant& applicant) const {
  const absl::StatusOr<EntryPtr> fabric = catalog_.Find(Kind::kFabric, ParentName(name));
  const auto report = [&](const char* cause, const char* why) {
    refusals_.Report(fabric.ok() ? (*fabric)->fabric_id : 0, Refusals::Kind::kAttach, cause,
                     absl::StrCat("a program of user id ", applicant.user_id, " may not attach to ",
                                  Describe(name), why));
  };
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(Kind::kDomain, name);
  if (!management_.CheckApplied(name).ok()) {
    return report("not_applied", ", whose manifests cannot be applied");
  }
  if (!entry.ok()) return report("unknown_domain", ", which does not exist");
  if (std::get<v1::Domain>((*entry)->resource).closed() || management_.IsRemoved(**entry)) {
    return report("closed", ", which is closed");
  }
  if (!applicant.token.empty()) return report("token", ": its token is not the domain's");
  report("user", ": it has no token, and the domain's user_ids do not list it");
}

absl::StatusOr<AttachmentInfo> ProgramAttachments::Attach(
    std::string_view domain, const std::optional<Applicant>& applicant) {
  const size_t slash = domain.find('/');
  if (slash == std::string_view::npos) {
    return BadField("domain", text::Quote(domain), " is not of the form FABRIC/DOMAIN");
  }
  WEFT_RETURN_IF_ERROR(CheckId("domain", domain.substr(0, slash)));
  WEFT_RETURN_IF_ERROR(CheckId("domain", domain.substr(slash + 1)));
  const std::string name = DomainName(domain.substr(0, slash), domain.substr(slash + 1));
  const auto lock = editor_.Lock();
  if (applicant) {
    absl::Status admitted = CheckAdmission(name, *applicant);
    if (!admitted.ok()) {
      ReportRefusedAttach(name, *applicant);
      return admitted;
    }
  }
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, catalog_.FindToUse(Kind::kDomain, name));
  WEFT_ASSIGN_OR_RETURN(const AttachmentId id, attachments_.Add(entry));
  return AttachmentInfo{id, Shorten(entry->name).domain, served_.DescribeFabric(entry->fabric())};
}

std::vector<AttachmentId> ProgramAttachments::ListReservedAttachments() const {
  const auto lock = editor_.Lock();
  std::vector<AttachmentId> reserved;
  for (const auto& [id, attachment] : attachments_.all()) {
    if (attachment.reserved) reserved.push_back(id);
  }
  return reserved;
}

absl::StatusOr<AttachmentInfo> ProgramAttachments::Resume(AttachmentId attachment) {
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, attachments_.DomainOf(attachment));
  if (!std::exchange(attachments_.at(attachment).reserved, false)) {
    return absl::AbortedError("the attachment is in use on another connection");
  }
  return AttachmentInfo{attachment, Shorten(domain->name).domain,
                        served_.DescribeFabric(domain->fabric())};
}

void ProgramAttachments::SetPod(AttachmentId attachment, const PodName& pod) {
  Edit(editor_).SetPod(attachment, pod);
}

void ProgramAttachments::FinishResuming(AttachmentId attachment) {
  handover_.StopAwaiting(attachment);
  Edit(editor_).RemoveReserved(attachment);
}

void ProgramAttachments::Detach(AttachmentId attachment) {
  Edit(editor_).RemoveAttachment(attachment);
  handover_.StopAwaiting(attachment);
}

void ProgramAttachments::OnRevoked(std::function<void(const Revocation&)> handler) {
  editor_.OnRevoked(std::move(handler));
}

}  // namespace weft::resources
