#include "service/peering/peer_client.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/gateway/node.h"
#include "service/peering/dataplane_status.h"
#include "service/peering/dialler.h"
#include "service/peering/offers.h"
#include "service/peering/proven_call.h"
#include "service/peering/region_traits.h"
#include "service/text/host_port.h"

namespace weft {

using peering::Stub;

namespace {

// Beyond this many, the channel that has gone unused longest is closed.
constexpr size_t kMaxChannels = 128;
// A probe waits this long for datagrams that do not arrive.
constexpr Duration kProbeTime = std::chrono::milliseconds(1500);

template <typename Request>
Request RequestFor(const RemoteName& region) {
  Request request;
  request.set_fabric(region.fabric);
  request.set_domain(region.domain);
  request.set_region(region.name);
  return request;
}

v1::EndFillRequest::Outcome ToProto(FillOutcome outcome) {
  if (outcome == FillOutcome::kWhole) return v1::EndFillRequest::OUTCOME_WHOLE;
  return outcome == FillOutcome::kPartial ? v1::EndFillRequest::OUTCOME_PARTIAL
                                          : v1::EndFillRequest::OUTCOME_UNTOUCHED;
}

v1::ChecksumRegionRequest::Purpose ToProto(ChecksumRequest::Purpose purpose) {
  using enum ChecksumRequest::Purpose;
  if (purpose == kKeepUp) return v1::ChecksumRegionRequest::PURPOSE_KEEP_UP;
  return purpose == kCompare ? v1::ChecksumRegionRequest::PURPOSE_COMPARE
                             : v1::ChecksumRegionRequest::PURPOSE_VERIFY;
}

}  // namespace

class PeerClient::Impl {
 public:
  template <typename Request, typename Response>
  using Method = std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*)(
      grpc::ClientContext*, const Request&, grpc::CompletionQueue*);

  Impl(Node& node, const resources::Lookup& lookup, Refusals& refusals, GatewayIdentity self,
       const PeerPolicy& policy)
      : node_(node),
        lookup_(lookup),
        refusals_(refusals),
        self_(std::move(self)),
        policy_(policy),
        dialler_(node, lookup, refusals, self_, policy, completions_) {}

  void Stop() {
    stopping_.request_stop();
    dialler_.Stop();
  }

  Node& node() { return node_; }
  const GatewayIdentity& self() const { return self_; }
  const resources::Lookup& lookup() const { return lookup_; }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(const std::string& gateway, Method<Request, Response> method,
                                const Request& request, const CallLimits& limits) {
    WEFT_ASSIGN_OR_RETURN(const text::HostPort address, text::ParseHostPort(gateway));
    WEFT_ASSIGN_OR_RETURN(const FabricInfo fabric, lookup_.FindFabric(request.fabric()));
    WEFT_RETURN_IF_ERROR(peering::CheckHasSecret(fabric.name, fabric.secret));
    const std::string target = address.ToString();
    const Instant deadline = After(Now(), limits.timeout);

    Response response;
    const auto attempt = [&](const std::shared_ptr<Stub>& stub) {
      peering::ProvenCall call(fabric.secret, request, deadline - Now());
      const auto cancel = [&call] { call.context().TryCancel(); };
      const std::stop_callback on_cancel(limits.cancel, cancel);
      const std::stop_callback on_stop(stopping_.get_token(), cancel);
      absl::Status status = call.AwaitVerdict(
          *((*stub).*method)(&call.context(), request, completions_.queue()), response);
      if (call.met_other_release()) {
        peering::ReportOtherVersion(refusals_, fabric, target, absl::StrCat(status.message()));
      }
      KeepChannel(target, absl::IsUnavailable(status) ? nullptr : stub);
      return status;
    };
    // A kept channel may lead to a process that has since been replaced. Every call is safe to
    // repeat.
    const std::shared_ptr<Stub> kept = KeptChannel(target);
    absl::Status status;
    if (kept != nullptr) status = attempt(kept);
    if (kept == nullptr || (absl::IsUnavailable(status) && Now() < deadline)) {
      const absl::StatusOr<std::string> allowed = policy_.TargetFor(address, deadline, [&] {
        return limits.cancel.stop_requested() || stopping_.stop_requested();
      });
      status = allowed.ok() ? attempt(peering::NewStub(policy_, *allowed)) : allowed.status();
    }
    if (status.ok()) return response;
    return Explain(target, status, limits);
  }

  absl::StatusOr<GatewayIdentity> CheckIdentity(const std::string& gateway,
                                                const v1::PeerIdentity& identity) const {
    const std::optional<IpPort> address = IpPort::Parse(identity.address());
    if (!address.has_value() || address->is_wildcard() || address->port == 0) {
      return absl::FailedPreconditionError(absl::StrCat(
          "gateway ", gateway, " advertises no usable address; start it with --advertise"));
    }
    if (*address == self_.address && identity.gateway_id() != self_.id) {
      return absl::FailedPreconditionError(
          absl::StrCat("gateway ", gateway, " advertises ", address->ToString(),
                       ", as this one does; give each its own with --advertise"));
    }
    if (const absl::Status allowed = policy_.CheckAddress(*address); !allowed.ok()) {
      return absl::PermissionDeniedError(
          absl::StrCat("gateway ", gateway, " advertises another address: ", allowed.message()));
    }
    return GatewayIdentity{.id = identity.gateway_id(), .address = *address};
  }

 private:
  struct Channel {
    std::shared_ptr<Stub> stub;
    Instant last_used;
  };

  absl::Status Explain(const std::string& target, const absl::Status& status,
                       const CallLimits& limits) const {
    if (limits.cancel.stop_requested()) return absl::CancelledError("the call was cancelled");
    if (stopping_.stop_requested()) return absl::UnavailableError("this gateway is stopping");
    const char* what = absl::IsUnavailable(status) ? " is unreachable: " : ": ";
    return {status.code(), absl::StrCat("gateway ", target, what, status.message())};
  }

  std::shared_ptr<Stub> KeptChannel(const std::string& target) {
    const std::lock_guard lock(mutex_);
    const auto found = channels_.find(target);
    return found == channels_.end() ? nullptr : found->second.stub;
  }

  // A null `stub` drops the channel.
  void KeepChannel(const std::string& target, const std::shared_ptr<Stub>& stub) {
    const std::lock_guard lock(mutex_);
    if (stub == nullptr) {
      channels_.erase(target);
      return;
    }
    channels_[target] = {stub, Now()};
    if (channels_.size() > kMaxChannels) {
      channels_.erase(std::ranges::min_element(
          channels_, {}, [](const auto& entry) { return entry.second.last_used; }));
    }
  }

  Node& node_;
  const resources::Lookup& lookup_;
  Refusals& refusals_;
  const GatewayIdentity self_;
  const PeerPolicy& policy_;
  std::stop_source stopping_;
  std::mutex mutex_;
  std::map<std::string, Channel> channels_;
  calls::Completions completions_;
  peering::Dialler dialler_;
};

PeerClient::PeerClient(Node& node, const resources::Lookup& lookup, Refusals& refusals,
                       GatewayIdentity self, const PeerPolicy& policy)
    : impl_(std::make_unique<Impl>(node, lookup, refusals, std::move(self), policy)) {}

PeerClient::~PeerClient() = default;

void PeerClient::Stop() { impl_->Stop(); }

absl::StatusOr<GatewayIdentity> PeerClient::Identify(const std::string& gateway,
                                                     const std::string& fabric,
                                                     const CallLimits& limits) {
  v1::IdentifyRequest request;
  request.set_fabric(fabric);
  WEFT_ASSIGN_OR_RETURN(const auto response,
                        impl_->Call(gateway, &Stub::AsyncIdentify, request, limits));
  return impl_->CheckIdentity(gateway, response.identity());
}

absl::StatusOr<std::vector<PathProbe>> PeerClient::Probe(const IpPort& peer,
                                                         const std::string& fabric,
                                                         const CallLimits& limits) {
  const Instant deadline = After(Now(), limits.timeout);
  WEFT_ASSIGN_OR_RETURN(const FabricInfo info, impl_->lookup().FindFabric(fabric));
  Node& node = impl_->node();
  Result<TransportOffers> ours = node.OfferTransports(info.id);
  if (!ours.ok()) return peering::FromDataplane(ours.status());

  v1::ProbeRequest request;
  request.set_fabric(fabric);
  request.mutable_identity()->set_gateway_id(impl_->self().id);
  request.mutable_identity()->set_address(impl_->self().address.ToString());
  const auto call = [&] {
    *request.mutable_offer() = peering::ToProto(*ours);
    return impl_->Call(peer.ToString(), &Stub::AsyncProbe, request,
                       {deadline - Now(), limits.cancel});
  };
  absl::StatusOr<v1::ProbeResponse> response = call();
  WEFT_RETURN_IF_ERROR(response.status());
  const Result<PreparedPaths> paths =
      node.PreparePaths(info.id, {peer}, *ours, peering::OfferIn(*response));
  if (!paths.ok()) return peering::FromDataplane(paths.status());

  request.set_probe_id(RandomId());
  const Duration limit = std::clamp((deadline - Now()) / 3, Duration::zero(), kProbeTime);
  request.set_limit_milliseconds(limit / std::chrono::milliseconds(1));
  Result<std::vector<PathProbe>> findings =
      node.Probe(peer, *paths, request.probe_id(), deadline - Now(), [&] { response = call(); });
  if (!findings.ok()) return peering::FromDataplane(findings.status());
  WEFT_RETURN_IF_ERROR(response.status());
  Node::ConcludeProbe(peer, *findings, peering::ArrivalsIn(*response));
  return *std::move(findings);
}

absl::StatusOr<EndpointAddress> PeerClient::ResolveEndpoint(const RemoteName& endpoint,
                                                            const CallLimits& limits) {
  WEFT_ASSIGN_OR_RETURN(const FabricInfo fabric, impl_->lookup().FindFabric(endpoint.fabric));
  v1::ResolveEndpointRequest request;
  request.set_fabric(endpoint.fabric);
  request.set_domain(endpoint.domain);
  request.set_endpoint(endpoint.name);
  WEFT_ASSIGN_OR_RETURN(
      const auto response,
      impl_->Call(endpoint.gateway, &Stub::AsyncResolveEndpoint, request, limits));
  WEFT_ASSIGN_OR_RETURN(const GatewayIdentity identity,
                        impl_->CheckIdentity(endpoint.gateway, response.identity()));
  return EndpointAddress{
      .gateway = identity.address, .fabric = fabric.id, .endpoint = response.endpoint_id()};
}

absl::StatusOr<RemoteRegion> PeerClient::OpenRegion(const RemoteName& region,
                                                    const CallLimits& limits) {
  const auto request = RequestFor<v1::OpenRegionRequest>(region);
  WEFT_ASSIGN_OR_RETURN(const auto response,
                        impl_->Call(region.gateway, &Stub::AsyncOpenRegion, request, limits));
  WEFT_ASSIGN_OR_RETURN(const GatewayIdentity identity,
                        impl_->CheckIdentity(region.gateway, response.identity()));
  return RemoteRegion{.gateway = identity.address,
                      .key = response.key(),
                      .size = response.size_bytes(),
                      .access = response.writable() ? Access::kReadWrite : Access::kRead,
                      .generation = response.generation(),
                      .traits = peering::TraitsFrom(response.traits())};
}

absl::StatusOr<FillPermit> PeerClient::BeginFill(const RemoteName& region, const FillRequest& fill,
                                                 const CallLimits& limits) {
  auto request = RequestFor<v1::BeginFillRequest>(region);
  request.set_size_bytes(fill.size);
  request.set_fill_id(fill.fill_id);
  *request.mutable_inherited() = peering::MessageFor(fill.inherited);
  *request.mutable_required() = peering::MessageFor(fill.required);
  WEFT_ASSIGN_OR_RETURN(const auto response,
                        impl_->Call(region.gateway, &Stub::AsyncBeginFill, request, limits));
  return FillPermit{response.key(), response.generation(), response.was_incomplete()};
}

absl::Status PeerClient::EndFill(const RemoteName& region, uint64_t fill_id, FillOutcome outcome,
                                 const CallLimits& limits) {
  auto request = RequestFor<v1::EndFillRequest>(region);
  request.set_fill_id(fill_id);
  request.set_outcome(ToProto(outcome));
  return impl_->Call(region.gateway, &Stub::AsyncEndFill, request, limits).status();
}

absl::StatusOr<uint64_t> PeerClient::Checksum(const RemoteName& region,
                                              const ChecksumRequest& wanted,
                                              const CallLimits& limits) {
  auto request = RequestFor<v1::ChecksumRegionRequest>(region);
  request.set_key(wanted.key);
  request.set_fill_id(wanted.fill_id);
  request.set_length(wanted.length);
  request.set_purpose(ToProto(wanted.purpose));
  request.set_for_writing(wanted.for_writing);
  WEFT_ASSIGN_OR_RETURN(const auto response,
                        impl_->Call(region.gateway, &Stub::AsyncChecksumRegion, request, limits));
  return response.checksum();
}

}  // namespace weft
