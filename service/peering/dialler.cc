#include "service/peering/dialler.h"

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/gateway/node.h"
#include "service/peering/offers.h"
#include "service/peering/proven_call.h"

namespace weft::peering {
namespace {

// This is ample for a busy peer. After a lost SYN, a new attempt is quicker than TCP's back-off.
constexpr Duration kDialTimeout = std::chrono::seconds(2);

}  // namespace

Dialler::Dialler(Node& node, const resources::Lookup& lookup, Refusals& refusals,
                 GatewayIdentity self, const PeerPolicy& policy, calls::Completions& completions)
    : node_(node),
      lookup_(lookup),
      refusals_(refusals),
      self_(std::move(self)),
      policy_(policy),
      completions_(completions) {
  node_.OnDialNeeded([this](FabricId fabric, const RouteAddress& peer) {
    dials_.Post(fabric, JobKind::kQuick, [this, fabric, peer] {
      if (const absl::Status status = Dial(fabric, peer); !status.ok()) Fail(fabric, peer, status);
    });
  });
}

Dialler::~Dialler() { Stop(); }

void Dialler::Stop() {
  if (stopping_.request_stop()) node_.OnDialNeeded(nullptr);
  dials_.Close();
}

absl::Status Dialler::Dial(FabricId fabric, const RouteAddress& peer) {
  // A program may have made the address up. The node sends nothing to it without a handshake.
  WEFT_RETURN_IF_ERROR(policy_.CheckAddress(peer.gateway));
  WEFT_ASSIGN_OR_RETURN(const FabricInfo info, lookup_.FindFabric(fabric));
  WEFT_RETURN_IF_ERROR(CheckHasSecret(info.name, info.secret));
  Result<TransportOffers> transports = node_.OfferTransports(fabric, peer.here);
  if (!transports.ok()) return absl::UnavailableError(std::string(transports.status().message()));
  const Result<HandshakeOffer> offer = node_.OfferHandshake(fabric, peer);
  if (!offer.ok()) return absl::UnavailableError(std::string(offer.status().message()));

  v1::HandshakeRequest request;
  request.set_fabric(info.name);
  request.mutable_identity()->set_gateway_id(self_.id);
  request.mutable_identity()->set_address(self_.address.ToString());
  request.set_connection_id(offer->dialler);
  request.set_oldest_version(kWireVersion);
  request.set_newest_version(kWireVersion);
  request.set_callee_address(peer.gateway.ToString());
  request.set_callee_connection_id(offer->callee);
  *request.mutable_offer() = ToProto(*transports);
  *request.mutable_seal() = ToProto(offer->seal);

  const std::shared_ptr<Stub> stub = NewStub(policy_, TargetOf(peer.gateway));
  ProvenCall call(info.secret, request, kDialTimeout);
  const std::stop_callback on_stop(stopping_.get_token(), [&call] { call.context().TryCancel(); });
  v1::HandshakeResponse response;
  const absl::Status verdict = call.AwaitVerdict(
      *stub->AsyncHandshake(&call.context(), request, completions_.queue()), response);
  if (call.met_other_release()) {
    ReportOtherVersion(refusals_, info, peer.gateway.ToString(), absl::StrCat(verdict.message()));
  }
  WEFT_RETURN_IF_ERROR(verdict);
  return Finish(fabric, peer, *offer, *transports, response);
}

absl::Status Dialler::Finish(FabricId fabric, const RouteAddress& peer, const HandshakeOffer& offer,
                             TransportOffers& transports, const v1::HandshakeResponse& response) {
  WEFT_ASSIGN_OR_RETURN(const SealOffer seal, FromProto(response.seal(), offer.seal.wanted));
  const Result<PreparedPaths> paths =
      node_.PreparePaths(fabric, peer, transports, OfferIn(response));
  if (paths.ok()) {
    node_.FinishHandshake(fabric, peer, offer, {.callee = response.connection_id(), .seal = seal},
                          *paths);
  } else {
    node_.FailDial(fabric, peer, paths.status(),
                   /*refused=*/paths.status().code() != ErrorCode::kTryAgain);
  }
  return absl::OkStatus();
}

void Dialler::Fail(FabricId fabric, const RouteAddress& peer, const absl::Status& cause) {
  ErrorCode code = ErrorCode::kPeerUnreachable;
  if (absl::IsPermissionDenied(cause)) code = ErrorCode::kPermissionDenied;
  if (absl::IsFailedPrecondition(cause)) code = ErrorCode::kProtocolError;
  node_.FailDial(fabric, peer, {code, absl::StrCat(cause.message())},
                 /*refused=*/code != ErrorCode::kPeerUnreachable);
}

}  // namespace weft::peering
