#include "service/peering/peering_service.h"

#include <algorithm>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/gateway/node.h"
#include "service/calls/job_service.h"
#include "service/peering/caller_address.h"
#include "service/peering/offers.h"
#include "service/peering/proven_answer.h"
#include "service/peering/region_traits.h"
#include "service/resources/model/names.h"
#include "service/security/audit_log.h"
#include "weft/v1/peering.pb.h"

namespace weft::peering {
namespace {

constexpr Duration kLongestProbe = std::chrono::seconds(5);

absl::Status ForDialler(const Status& status) {
  // A fabric is briefly missing from the node while its secret is replaced.
  const bool passing =
      status.code() == ErrorCode::kTryAgain || status.code() == ErrorCode::kNotFound;
  return {passing ? absl::StatusCode::kUnavailable : absl::StatusCode::kFailedPrecondition,
          std::string(status.message())};
}

template <typename Request>
ShortName RegionOf(const Request& request) {
  return {request.fabric(), request.domain(), request.region()};
}

absl::StatusOr<FillOutcome> FromProto(v1::EndFillRequest::Outcome outcome) {
  switch (outcome) {
    case v1::EndFillRequest::OUTCOME_WHOLE:
      return FillOutcome::kWhole;
    case v1::EndFillRequest::OUTCOME_PARTIAL:
      return FillOutcome::kPartial;
    case v1::EndFillRequest::OUTCOME_UNTOUCHED:
      return FillOutcome::kUntouched;
    default:
      return absl::InvalidArgumentError("outcome: set one of the known values");
  }
}

absl::StatusOr<ChecksumRequest::Purpose> FromProto(v1::ChecksumRegionRequest::Purpose purpose) {
  switch (purpose) {
    case v1::ChecksumRegionRequest::PURPOSE_KEEP_UP:
      return ChecksumRequest::Purpose::kKeepUp;
    case v1::ChecksumRegionRequest::PURPOSE_COMPARE:
      return ChecksumRequest::Purpose::kCompare;
    case v1::ChecksumRegionRequest::PURPOSE_VERIFY:
      return ChecksumRequest::Purpose::kVerify;
    default:
      return absl::InvalidArgumentError("purpose: set one of the known values");
  }
}

// The calls of transfers allocate, read or sync whole regions.
template <typename Request>
constexpr JobKind KindOfJob() {
  const bool is_slow = std::is_same_v<Request, v1::BeginFillRequest> ||
                       std::is_same_v<Request, v1::EndFillRequest> ||
                       std::is_same_v<Request, v1::ChecksumRegionRequest>;
  return is_slow ? JobKind::kSlow : JobKind::kQuick;
}

class PeeringService final : public calls::JobService {
 public:
  PeeringService(Node& node, const resources::Lookup& lookup, SharedResources& shared,
                 resources::RegionAccess& access, RegionWork& region_work,
                 const GatewayIdentity& self, const PeerPolicy& policy)
      : JobService("weft.v1.PeeringService"),
        node_(node),
        lookup_(lookup),
        shared_(shared),
        access_(access),
        region_work_(region_work),
        policy_(policy),
        address_(self.address) {
    using Self = PeeringService;
    Handle(&Self::Identify, &Self::Handshake, &Self::Probe, &Self::ResolveEndpoint,
           &Self::OpenRegion, &Self::BeginFill, &Self::EndFill, &Self::ChecksumRegion);
    identity_.set_gateway_id(self.id);
    identity_.set_address(self.address.ToString());
  }

  grpc::Status Identify(grpc::ServerContext* context, const v1::IdentifyRequest* request,
                        v1::IdentifyResponse* response) {
    return Serve(*context, *request, *response, [&](FabricId /*fabric*/) {
      *response->mutable_identity() = identity_;
      return absl::OkStatus();
    });
  }

  grpc::Status Handshake(grpc::ServerContext* context, const v1::HandshakeRequest* request,
                         v1::HandshakeResponse* response) {
    return Serve(*context, *request, *response,
                 [&](FabricId fabric) { return AnswerHandshake(fabric, *request, *response); });
  }

  grpc::Status Probe(grpc::ServerContext* context, const v1::ProbeRequest* request,
                     v1::ProbeResponse* response) {
    return Serve(*context, *request, *response, [&](FabricId fabric) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const Caller caller, SwapOffers(fabric, 0, *request, *response));
      if (request->probe_id() == 0) return absl::OkStatus();
      const Duration limit = std::chrono::milliseconds(request->limit_milliseconds());
      const Result<std::vector<PathProbe>> findings = node_.Probe(
          caller.address, caller.paths, request->probe_id(), std::min(limit, kLongestProbe));
      if (!findings.ok()) return ForDialler(findings.status());
      AddArrivals(*findings, *response);
      return absl::OkStatus();
    });
  }

  grpc::Status ResolveEndpoint(grpc::ServerContext* context,
                               const v1::ResolveEndpointRequest* request,
                               v1::ResolveEndpointResponse* response) {
    return Serve(*context, *request, *response, [&](FabricId /*fabric*/) -> absl::Status {
      const ShortName name{request->fabric(), request->domain(), request->endpoint()};
      WEFT_ASSIGN_OR_RETURN(const EndpointInfo endpoint, lookup_.ResolveEndpoint(name));
      *response->mutable_identity() = identity_;
      response->set_endpoint_id(endpoint.id);
      return absl::OkStatus();
    });
  }

  grpc::Status OpenRegion(grpc::ServerContext* context, const v1::OpenRegionRequest* request,
                          v1::OpenRegionResponse* response) {
    return Serve(*context, *request, *response, [&](FabricId /*fabric*/) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const OpenedRegion opened,
                            access_.OpenRegion(RegionOf(*request), Requester::kPeer));
      *response->mutable_identity() = identity_;
      response->set_key(opened.key);
      response->set_size_bytes(opened.size);
      response->set_writable(opened.access == Access::kReadWrite);
      response->set_generation(opened.generation);
      *response->mutable_traits() = MessageFor(opened.traits);
      return absl::OkStatus();
    });
  }

  grpc::Status BeginFill(grpc::ServerContext* context, const v1::BeginFillRequest* request,
                         v1::BeginFillResponse* response) {
    return Serve(*context, *request, *response, [&](FabricId /*fabric*/) -> absl::Status {
      if (request->fill_id() == 0) return absl::InvalidArgumentError("fill_id: must not be 0");
      const ShortName name = RegionOf(*request);
      const FillRequest fill{request->size_bytes(), request->fill_id(),
                             TraitsFrom(request->inherited()), TraitsFrom(request->required())};
      const absl::StatusOr<OpenedRegion> opened = access_.BeginFill(name, fill, Requester::kPeer);
      AuditFill(*context, name, opened.status());
      WEFT_RETURN_IF_ERROR(opened.status());
      if (context->IsCancelled()) {
        // The caller gave up while the region was being made, and will never hear of it.
        access_.EndFill(name, request->fill_id(), FillOutcome::kUntouched).IgnoreError();
        return absl::CancelledError("the caller gave up");
      }
      response->set_key(opened->key);
      response->set_generation(opened->generation);
      response->set_was_incomplete(opened->was_incomplete);
      return absl::OkStatus();
    });
  }

  grpc::Status EndFill(grpc::ServerContext* context, const v1::EndFillRequest* request,
                       v1::EndFillResponse* response) {
    return Serve(*context, *request, *response, [&](FabricId /*fabric*/) -> absl::Status {
      if (request->fill_id() == 0) return absl::InvalidArgumentError("fill_id: must not be 0");
      WEFT_ASSIGN_OR_RETURN(const FillOutcome outcome, FromProto(request->outcome()));
      return access_.EndFill(RegionOf(*request), request->fill_id(), outcome);
    });
  }

  grpc::Status ChecksumRegion(grpc::ServerContext* context,
                              const v1::ChecksumRegionRequest* request,
                              v1::ChecksumRegionResponse* response) {
    return Serve(*context, *request, *response, [&](FabricId /*fabric*/) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const auto purpose, FromProto(request->purpose()));
      const ChecksumRequest wanted{request->key(), request->fill_id(), request->length(), purpose,
                                   request->for_writing()};
      WEFT_ASSIGN_OR_RETURN(const uint64_t checksum,
                            region_work_.Checksum(RegionOf(*request), wanted,
                                                  [&] { return context->IsCancelled(); }));
      response->set_checksum(checksum);
      return absl::OkStatus();
    });
  }

 private:
  struct Caller {
    IpPort address;
    PreparedPaths paths;
  };

  void AuditFill(const grpc::ServerContext& context, const ShortName& region,
                 const absl::Status& outcome) const {
    if (policy_.audit == nullptr) return;
    policy_.audit->Write({.user = "gateway",
                          .role = "peer",
                          .address = CallerAddress(context.peer()),
                          .method = "BeginFill",
                          .resource = resources::FullName(resources::Kind::kRegion, region),
                          .code = outcome.code()});
  }

  template <typename Request, typename Response>
  absl::StatusOr<Caller> SwapOffers(FabricId fabric, ConnectionId dialler, const Request& request,
                                    Response& response) {
    const std::optional<IpPort> peer = IpPort::Parse(request.identity().address());
    if (!peer.has_value())
      return absl::FailedPreconditionError("the caller's address is no IP:PORT");
    WEFT_RETURN_IF_ERROR(policy_.CheckAddress(*peer));  // We would send datagrams there.
    const RouteAddress route = Node::RouteOfDialler(*peer, dialler);
    Result<TransportOffers> ours = node_.OfferTransports(fabric, route.here);
    if (!ours.ok()) return ForDialler(ours.status());
    const Result<PreparedPaths> paths = node_.PreparePaths(fabric, route, *ours, OfferIn(request));
    if (!paths.ok()) return ForDialler(paths.status());
    *response.mutable_identity() = identity_;
    *response.mutable_offer() = peering::ToProto(*ours);
    return Caller{*peer, *paths};
  }

  template <typename Request, typename Response, typename Handle>
  grpc::Status Serve(grpc::ServerContext& context, const Request& request, const Response& response,
                     Handle handle) {
    return AnswerWithProof(lookup_, shared_, context, request, response, KindOfJob<Request>(),
                           handle);
  }

  absl::Status AnswerHandshake(FabricId fabric, const v1::HandshakeRequest& request,
                               v1::HandshakeResponse& response) {
    if (IpPort::Parse(request.callee_address()) != address_) {
      return absl::FailedPreconditionError(absl::StrCat("it advertises ", identity_.address(),
                                                        ", which is not the address dialled"));
    }
    WEFT_ASSIGN_OR_RETURN(const SealOffer seal,
                          peering::FromProto(request.seal(), node_.wants_seal()));
    WEFT_ASSIGN_OR_RETURN(const Caller caller,
                          SwapOffers(fabric, request.connection_id(), request, response));
    const Result<HandshakeAnswer> answer =
        node_.AnswerHandshake(fabric, caller.address,
                              {.dialler = request.connection_id(),
                               .callee = request.callee_connection_id(),
                               .seal = seal},
                              caller.paths);
    if (!answer.ok()) return ForDialler(answer.status());
    response.set_connection_id(answer->callee);
    *response.mutable_seal() = peering::ToProto(answer->seal);
    return absl::OkStatus();
  }

  Node& node_;
  const resources::Lookup& lookup_;
  SharedResources& shared_;
  resources::RegionAccess& access_;
  RegionWork& region_work_;
  const PeerPolicy& policy_;
  const IpPort address_;
  v1::PeerIdentity identity_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewPeeringService(Node& node, const resources::Lookup& lookup,
                                                 SharedResources& shared,
                                                 resources::RegionAccess& access,
                                                 RegionWork& region_work,
                                                 const GatewayIdentity& self,
                                                 const PeerPolicy& policy) {
  return std::make_shared<PeeringService>(node, lookup, shared, access, region_work, self, policy);
}

}  // namespace weft::peering
