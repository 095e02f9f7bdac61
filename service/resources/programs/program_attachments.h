// What programs ask of the gateway through the attach service: attachments, endpoints and regions.
// These classes are thread-safe, and only the drafts wait for the disk.
//
// May use: dataplane/base, service/resources/catalog, service/resources/model,
// service/resources/regions, service/resources/sharing, service/resources/storage, service/text.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"
#include "service/resources/sharing/refusals.h"

namespace weft::resources {

class AttachmentTable;
class Catalog;
class Editor;
class Management;
class RegionHandover;
class ServedResources;

// Admits programs to domains, and ends their attachments.
class ProgramAttachments {
 public:
  ProgramAttachments(bool dev, Editor& editor, const Catalog& catalog, AttachmentTable& attachments,
                     const Management& management, const ServedResources& served,
                     Refusals& refusals, RegionHandover& handover)
      : dev_(dev),
        editor_(editor),
        catalog_(catalog),
        attachments_(attachments),
        management_(management),
        served_(served),
        refusals_(refusals),
        handover_(handover) {}

  // `domain` is "F/D". PERMISSION_DENIED unless it admits the applicant. With no applicant, the
  // caller vouches for the program.
  absl::StatusOr<AttachmentInfo> Attach(std::string_view domain,
                                        const std::optional<Applicant>& applicant = std::nullopt);
  // Those that an earlier process left and nobody has resumed. Detach each whose lock is free.
  std::vector<AttachmentId> ListReservedAttachments() const;
  // NOT_FOUND if it is gone, ABORTED if it is live. The caller has checked the ticket.
  absl::StatusOr<AttachmentInfo> Resume(AttachmentId attachment);

  // These three ignore unknown ids. The attachment's endpoints show `pod` from now on.
  void SetPod(AttachmentId attachment, const PodName& pod);
  // Frees what is still only reserved for the attachment.
  void FinishResuming(AttachmentId attachment);
  // Frees all that the attachment holds or has reserved.
  void Detach(AttachmentId attachment);

  // Replaces the earlier handler, and returns once that is no longer running. It runs on the
  // deleting thread, with the editor's lock free.
  void OnRevoked(std::function<void(const Revocation&)> handler);

 private:
  absl::Status CheckAdmission(const std::string& name, const Applicant& applicant) const;
  void ReportRefusedAttach(const std::string& name, const Applicant& applicant) const;

  const bool dev_;
  Editor& editor_;
  const Catalog& catalog_;
  AttachmentTable& attachments_;
  const Management& management_;
  const ServedResources& served_;
  Refusals& refusals_;
  RegionHandover& handover_;
};

}  // namespace weft::resources
