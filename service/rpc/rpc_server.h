// Serves the gRPC API: it finds out who is calling, checks their rights, and passes each call to
// the part of the gateway that answers it.
//
// May use: api/proto, dataplane/base, dataplane/formats, dataplane/gateway, service/bench,
// service/calls, service/devices, service/doctor, service/peering, service/reconciler,
// service/resources, service/resources/catalog, service/resources/model,
// service/resources/provisioning, service/resources/regions, service/resources/sharing,
// service/security, service/text, service/transfers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace weft::resources {
class ResourceManager;
}  // namespace weft::resources

namespace weft {

namespace security {
class AuditLog;
class Credentials;
}  // namespace security

class Benchmarks;
class Health;
class Peering;
class Node;
class Reconciler;
class RoundTrips;

// Called on a gRPC thread as each call of a registered method ends. `method` is such as
// "weft.v1.GatewayService/GetNode", and `code` such as "OK" or "NOT_FOUND".
using RpcObserver =
    std::function<void(std::string_view method, std::string_view code, Duration latency)>;

struct RpcServerOptions {
  IpPort listen;                               // Port 0 takes a free one.
  std::string version;                         // GetNode reports this.
  std::vector<grpc::Service*> extra_services;  // Peering::service() is one of these.
  RpcObserver observer;                        // This may be empty.
  std::string region_dir;                      // Diagnose checks this directory.
  const Reconciler* reconciler = nullptr;      // GetNode reports its state. It may be null.
  Health* health = nullptr;                    // This is required, and must outlive the server.
  const RoundTrips* round_trips = nullptr;     // This is required, and must outlive the server.
  size_t max_connections = 0;
  // These must outlive the server. With no credentials it serves plaintext, and trusts everybody.
  const security::Credentials* credentials = nullptr;
  security::AuditLog* audit = nullptr;  // This is required.
  Benchmarks* benchmarks = nullptr;     // This is required, and must outlive the server.
};

class RpcServer {
 public:
  // Serves at once, and starts again the transfers that the last process left running. A port in
  // use is ALREADY_EXISTS. All three must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(RpcServerOptions options,
                                                          resources::ResourceManager& resources,
                                                          Node& node, Peering& peering);
  ~RpcServer();

  uint16_t port() const;

  // Ends watches and streams, and halts transfers so that the next process takes them up. It
  // returns promptly and is safe to repeat. It stops the Peering too, since calls may be waiting
  // for peers. Call it before Node::Stop.
  void Stop();

 private:
  class Impl;
  explicit RpcServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
