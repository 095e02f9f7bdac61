#include "service/transfers/transfer_starter.h"

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/peering/dataplane_status.h"
#include "service/transfers/transfer.h"

namespace weft {

using transfers::TransferEnd;

namespace {

constexpr Duration kPingTimeout = std::chrono::seconds(5);

absl::Status CheckEnds(const TransferSpec& spec, const IpPort& from, const IpPort& to,
                       const IpPort& here) {
  if (from != here && to != here) {
    return absl::InvalidArgumentError(
        absl::StrCat("neither the source nor the destination is on this gateway; ask gateway ",
                     from.ToString(), " for this transfer"));
  }
  if (from == to && spec.source.domain == spec.destination.domain &&
      spec.source.name == spec.destination.name) {
    return absl::InvalidArgumentError(
        "the source and the destination are the same region; name another destination");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunningTransfer>> TransferStarter::Start(const TransferSpec& spec,
                                                                        Report report) {
  if (spec.source.fabric != spec.destination.fabric) {
    return absl::InvalidArgumentError(
        absl::StrCat("the source is in fabric ", spec.source.fabric, " and the destination in ",
                     spec.destination.fabric, "; nothing crosses between fabrics"));
  }
  WEFT_ASSIGN_OR_RETURN(const FabricInfo fabric, lookup_.FindFabric(spec.source.fabric));
  const auto end_at = [this](const RemoteName& region) {
    return region.gateway.empty() ? TransferEnd::Local(lookup_, access_, region)
                                  : TransferEnd::Remote(peering_.client(), region);
  };
  transfers::TransferPlan plan{.source = end_at(spec.source),
                               .destination = end_at(spec.destination),
                               .fill_id = RandomId(),
                               .fabric = fabric.id,
                               .peer_timeout = fabric.peer_timeout};

  WEFT_ASSIGN_OR_RETURN(const IpPort from, plan.source->Locate());
  WEFT_ASSIGN_OR_RETURN(const RemoteRegion source, plan.source->Open());
  WEFT_ASSIGN_OR_RETURN(const IpPort to, plan.destination->Locate());
  const IpPort& here = node_.advertised_address();
  WEFT_RETURN_IF_ERROR(CheckEnds(spec, from, to, here));
  plan.source_key = source.key;
  plan.source_generation = source.generation;
  plan.size = source.size;
  plan.peer = to == here ? from : to;
  plan.direction = to == here ? RegionCopy::Direction::kPull : RegionCopy::Direction::kPush;

  // The destination is the one thing that could be left behind, so it comes after every check.
  const Result<PingReply> ping = node_.Ping(fabric.id, plan.peer, kPingTimeout);
  if (!ping.ok()) return peering::FromDataplane(ping.status());
  plan.transport = ping->transport;
  const absl::StatusOr<FillPermit> permit = plan.destination->BeginFill(
      {plan.size, plan.fill_id, source.traits, spec.destination_traits});
  if (absl::IsUnavailable(permit.status())) {
    // The fill may have begun, and only the answer been lost.
    plan.destination->EndFill(plan.fill_id, FillOutcome::kUntouched).IgnoreError();
  }
  WEFT_RETURN_IF_ERROR(permit.status());
  plan.destination_key = permit->key;
  plan.destination_generation = permit->generation;
  plan.resumes = spec.resumes || permit->was_incomplete;
  return std::make_unique<transfers::Transfer>(node_, std::move(plan), std::move(report));
}

}  // namespace weft
