#include "service/resources/programs/program_endpoints.h"

#include "dataplane/base/check.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"

namespace weft::resources {

absl::StatusOr<EntryPtr> ProgramEndpoints::FindHeldEndpoint(AttachmentId attachment,
                                                            EndpointId id) const {
  if (!attachments_.contains(attachment) || !attachments_.at(attachment).endpoints.contains(id)) {
    return absl::NotFoundError("the endpoint was closed or deleted");
  }
  return openings_.Find(id);
}

absl::StatusOr<EndpointInfo> ProgramEndpoints::CreateEndpoint(AttachmentId attachment,
                                                              std::string_view id,
                                                              const EndpointLimits& limits,
                                                              UplinkFiles uplink) {
  v1::Endpoint wanted;
  WEFT_RETURN_IF_ERROR(SetLimits(limits, wanted));
  if (wanted.capabilities().empty()) {
    return BadField("capabilities", "ask for at least one");
  }
  Edit edit(editor_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint, edit.ClaimEphemeral(attachment, id, wanted));
  absl::Status opened = edit.Open(endpoint, attachment, lookup_.gateway_id(), uplink);
  if (opened.ok()) return DescribeOpening(*endpoint);
  edit.Remove(endpoint);
  return opened;
}

absl::StatusOr<EndpointInfo> ProgramEndpoints::OpenProvisionedEndpoint(AttachmentId attachment,
                                                                       std::string_view id,
                                                                       UplinkFiles uplink) {
  WEFT_RETURN_IF_ERROR(CheckId("name", id));
  Edit edit(editor_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, attachments_.DomainOf(attachment));
  const std::string name = ChildName(domain->name, Kind::kEndpoint, id);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint, catalog_.FindToUse(Kind::kEndpoint, name));
  if (endpoint->opening) {
    return absl::FailedPreconditionError(Describe(name) +
                                         " is already open, and takes one program at a time");
  }
  WEFT_RETURN_IF_ERROR(edit.Open(endpoint, attachment, lookup_.gateway_id(), uplink));
  return DescribeOpening(*endpoint);
}

absl::StatusOr<EndpointInfo> ProgramEndpoints::ResumeEndpoint(AttachmentId attachment,
                                                              EndpointId id, UplinkFiles uplink) {
  Edit edit(editor_);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr endpoint, FindHeldEndpoint(attachment, id));
  WEFT_RETURN_IF_ERROR(edit.Reopen(endpoint, uplink));
  return DescribeOpening(*endpoint);
}

absl::Status ProgramEndpoints::CloseEndpoint(AttachmentId attachment, EndpointId id) {
  absl::StatusOr<EntryPtr> endpoint;
  {
    Edit edit(editor_);
    endpoint = FindHeldEndpoint(attachment, id);
    if (endpoint.ok()) edit.CloseOpening(*endpoint);
  }
  // The program reuses its buffers on any answer, so a deletion that came first must be complete.
  if (!endpoint.ok()) editor_.AwaitWithdrawal(id);
  return endpoint.status();
}

absl::StatusOr<EndpointInfo> ProgramEndpoints::ResolveEndpoint(AttachmentId attachment,
                                                               std::string_view name) const {
  std::unique_lock lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const ShortName found, attachments_.NameWithin(attachment, name));
  WEFT_RETURN_IF_ERROR(
      management_.CheckWithinReach(*attachments_.at(attachment).domain, Kind::kEndpoint, found));
  lock.unlock();
  return lookup_.ResolveEndpoint(found);
}

absl::StatusOr<EndpointInfo> ProgramEndpoints::FindEndpoint(FabricId fabric, EndpointId id) const {
  const auto lock = editor_.Lock();
  const EntryPtr found = openings_.Find(id);
  if (found != nullptr && found->fabric().fabric_id == fabric) return DescribeOpening(*found);
  return absl::NotFoundError("the endpoint is not open in this fabric");
}

absl::StatusOr<bool> ProgramEndpoints::ChargePair(EndpointId payer, EndpointId other) {
  const auto lock = editor_.Lock();
  return openings_.ChargePair(payer, other);
}

void ProgramEndpoints::RefundPair(EndpointId one, EndpointId other) {
  const auto lock = editor_.Lock();
  openings_.RefundPair(one, other);
}

void ProgramEndpoints::SavePairs() {
  const auto lock = editor_.Lock();
  openings_.SavePairs();
}

}  // namespace weft::resources
