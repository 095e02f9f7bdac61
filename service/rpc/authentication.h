// Finds out who is calling.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/security/credentials.h"

namespace grpc {
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace weft::rpc {

// `path` is as the caller wrote it: "/SERVICE/METHOD", or anything else.
using RefusalObserver = std::function<void(std::string_view path, absl::StatusCode code)>;

// Makes credentials that speak TLS with the current certificate. Before a call's request is read,
// they refuse all but gateways on PeeringService, and all but listed users elsewhere. Health checks
// are open to everybody. One thread must hand all connections to gRPC, and `credentials` must
// outlive the server.
std::shared_ptr<grpc::ServerCredentials> MakeTlsServerCredentials(
    const security::Credentials& credentials, RefusalObserver on_refusal);

// Finds the user by the call's bearer token if it has one, and otherwise by its certificate.
absl::StatusOr<security::User> Authenticate(const security::Credentials& credentials,
                                            const grpc::ServerContext& context);

}  // namespace weft::rpc
