// What the dialler and the client share: a channel to a peer, and one call that proves the secret.
#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/clock.h"
#include "service/calls/completions.h"
#include "service/peering/peer_policy.h"
#include "service/peering/proof.h"
#include "service/peering/wire_version.h"
#include "service/security/credentials.h"
#include "weft/v1/peering.grpc.pb.h"

namespace weft::peering {

using Stub = v1::PeeringService::Stub;

// `target` comes from the policy. The channel shares no connection with any other, so a
// new one connects at once, whatever back-off an older one has run into.
inline std::shared_ptr<grpc::Channel> NewChannel(const PeerPolicy& policy,
                                                 const std::string& target) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The dataplane sends straight to the peer, so the handshake must not go through a proxy either.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (policy.credentials != nullptr) {
    const security::TlsPem pem = policy.credentials->state().identity->pem;
    credentials = grpc::SslCredentials({pem.ca, pem.key, pem.certificate});
    // Nodes come and go, so one certificate cannot list their addresses.
    arguments.SetSslTargetNameOverride(policy.credentials->peer_name());
  }
  return grpc::CreateCustomChannel(target, credentials, arguments);
}

inline std::shared_ptr<Stub> NewStub(const PeerPolicy& policy, const std::string& target) {
  return v1::PeeringService::NewStub(NewChannel(policy, target));
}

inline absl::Status CheckHasSecret(const std::string& fabric, const std::string& secret) {
  if (!secret.empty()) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("fabric ", fabric,
                   " has no secret here, so it stays on this node; set the same secret on both "
                   "gateways"));
}

class ProvenCall {
 public:
  template <typename Request>
  ProvenCall(std::string secret, const Request& request, Duration timeout)
      : secret_(std::move(secret)) {
    context_.set_deadline(std::chrono::system_clock::now() + std::min(timeout, kLongestCall));
    context_.AddMetadata(kWireVersionKey, std::to_string(kWireVersion));
    context_.AddMetadata(kNonceKey, nonce_);
    context_.AddMetadata(kProofKey, Prove(secret_, Prover::kCaller, nonce_, request));
  }

  grpc::ClientContext& context() { return context_; }
  // Whether that is what the verdict said.
  bool met_other_release() const { return met_other_release_; }

  // Says how the call went. A peer that was not heard from gives UNAVAILABLE.
  template <typename Response>
  absl::Status Verdict(const grpc::Status& status, const Response& response) {
    if (status.ok() && !SameProof(MetadataValue(context_.GetServerTrailingMetadata(), kProofKey),
                                  Prove(secret_, Prover::kCallee, nonce_, response))) {
      return absl::PermissionDeniedError("its answer does not prove the fabric's secret");
    }
    if (IsFromOtherRelease(status)) {
      met_other_release_ = true;
      return absl::FailedPreconditionError(DescribeOtherVersion(callee_version(), kWireVersion));
    }
    return status.ok() ? absl::OkStatus() : Failure(status);
  }

  // Waits for a call that has been started, and says how it went. The job holds no thread
  // meanwhile.
  template <typename Response>
  absl::Status AwaitVerdict(grpc::ClientAsyncResponseReader<Response>& reader, Response& response) {
    grpc::Status status;
    calls::Await([&](void* tag) { reader.Finish(&response, &status, tag); });
    return Verdict(status, response);
  }

 private:
  static constexpr Duration kLongestCall = std::chrono::hours(24);
  static constexpr size_t kMaxErrorBytes = 600;

  uint32_t callee_version() const { return WireVersionIn(context_.GetServerTrailingMetadata()); }

  // Other codes may come from gRPC, or from a gateway that has not accepted the proof, and those
  // give no version.
  bool IsFromOtherRelease(const grpc::Status& status) const {
    const bool was_handled = status.ok() || status.error_code() == grpc::NOT_FOUND ||
                             status.error_code() == grpc::FAILED_PRECONDITION;
    return was_handled && callee_version() != kWireVersion;
  }

  static absl::Status Failure(const grpc::Status& status) {
    const std::string message = status.error_message().substr(0, kMaxErrorBytes);
    switch (status.error_code()) {
      case grpc::DEADLINE_EXCEEDED:
        return absl::UnavailableError("no answer came in time");
      case grpc::CANCELLED:
        return absl::UnavailableError("the call was broken off");
      case grpc::UNAVAILABLE: {
        // gRPC's account of a failed connection is long, and ends with the system's error.
        const size_t last = message.rfind(": ");
        const bool verbose = message.starts_with("failed to connect") && last != std::string::npos;
        return absl::UnavailableError(verbose ? message.substr(last + 2) : message);
      }
      case grpc::UNIMPLEMENTED:
        return absl::FailedPreconditionError("what listens there is not a Weft gateway");
      default:
        return {static_cast<absl::StatusCode>(status.error_code()), message};
    }
  }

  const std::string secret_;
  const std::string nonce_ = NewNonce();
  grpc::ClientContext context_;
  bool met_other_release_ = false;
};

}  // namespace weft::peering
