// The callee's side of proven_call.h.
#pragma once

#include <grpcpp/server_context.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "dataplane/base/executor.h"
#include "service/peering/caller_address.h"
#include "service/peering/proof.h"
#include "service/peering/wire_version.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::peering {

// The fabric, domain or region that a request is about.
template <typename Request>
ShortName SubjectOf(const Request& request) {
  ShortName name{.fabric = request.fabric()};
  if constexpr (requires { name.domain = request.domain(); }) name.domain = request.domain();
  if constexpr (requires { name.id = request.region(); }) name.id = request.region();
  return name;
}

// The address that the caller advertises, if its request gives one, or else its IP.
template <typename Request>
std::string AddressOfCaller(const grpc::ServerContext& context, const Request& request) {
  if constexpr (requires { request.identity(); }) {
    if (const auto given = IpPort::Parse(request.identity().address())) return given->ToString();
  }
  const std::string address = CallerAddress(context.peer());
  return address.substr(0, address.rfind(':'));
}

// Runs handle(the fabric's id) only for a caller that proves the secret, and proves it in turn.
// It runs as that fabric's job of the given kind, in one of the fabric's places for calls.
template <typename Request, typename Response, typename Handle>
grpc::Status AnswerWithProof(const resources::Lookup& lookup, SharedResources& shared,
                             grpc::ServerContext& context, const Request& request,
                             const Response& response, JobKind kind, Handle handle) {
  const std::string_view nonce = MetadataValue(context.client_metadata(), kNonceKey);
  const absl::StatusOr<FabricInfo> fabric = lookup.FindFabric(request.fabric());
  if (!fabric.ok() || fabric->secret.empty() ||
      !SameProof(MetadataValue(context.client_metadata(), kProofKey),
                 Prove(fabric->secret, Prover::kCaller, nonce, request))) {
    // These failures all get one answer, so that a stranger cannot learn the fabrics' names.
    return {grpc::PERMISSION_DENIED,
            "it lacks the fabric or has another secret for it; create the fabric on both "
            "gateways with the same secret"};
  }
  context.AddTrailingMetadata(kWireVersionKey, std::to_string(kWireVersion));
  if (const uint32_t version = WireVersionIn(context.client_metadata()); version != kWireVersion) {
    ReportOtherVersion(shared.refusals(), *fabric, AddressOfCaller(context, request),
                       DescribeOtherVersion(version, kWireVersion));
    return {grpc::FAILED_PRECONDITION, DescribeOtherVersion(kWireVersion, version)};
  }
  const absl::StatusOr<Holding> place = shared.Take(fabric->id, Shared::kCalls);
  absl::Status status = place.status();
  if (status.ok()) {
    this_job::ContinueAs(fabric->id, kind);
    status = lookup.CheckOpenToPeers(SubjectOf(request));
  }
  if (status.ok()) status = handle(fabric->id);
  if (!status.ok()) {
    return {static_cast<grpc::StatusCode>(status.code()), absl::StrCat(status.message())};
  }
  context.AddTrailingMetadata(kProofKey, Prove(fabric->secret, Prover::kCallee, nonce, response));
  return grpc::Status::OK;
}

}  // namespace weft::peering
