// Carries control between gateways: it serves weft.v1.PeeringService, calls that of other gateways,
// and makes the handshakes that the node asks for.
//
// May use: api/include, api/proto, dataplane/base, dataplane/formats, dataplane/gateway,
// dataplane/gateway/node, dataplane/gateway/peer, dataplane/transport, service/calls,
// service/resources/catalog, service/resources/model, service/resources/regions,
// service/resources/sharing, service/security, service/text.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "dataplane/gateway/node/node_types.h"
#include "service/peering/peer_policy.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/model/resource_types.h"
#include "service/resources/regions/region_access.h"
#include "service/resources/sharing/shared_resources.h"
#include "weft/types.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace weft {

class PeerClient;
class Node;
class RegionWork;

// "HOST:PORT/F/D/NAME", in parts.
struct RemoteName {
  std::string gateway;  // "HOST:PORT", where HOST is a name or an address.
  std::string fabric;
  std::string domain;
  std::string name;
};

struct RemoteRegion {
  IpPort gateway;  // This is the advertised address.
  RegionKey key = 0;
  uint64_t size = 0;
  Access access = Access::kNone;
  uint64_t generation = 0;
  RegionTraits traits;
};

// The writes of a fill must name this key and generation.
struct FillPermit {
  RegionKey key = 0;
  uint64_t generation = 0;
  bool was_incomplete = false;  // An earlier fill stopped part way.
};

struct PingResult {
  IpPort gateway;  // This is the advertised address.
  std::string gateway_id;
  PingReply reply;
  std::vector<PathProbe> paths;  // Only Probe fills these in.
};

// The calls are thread-safe and block for up to `timeout`. Their errors name the peer:
//   UNAVAILABLE         it does not answer
//   ABORTED             the region's owner has yet to re-attach: ask again
//   NOT_FOUND           no such fabric here, or no such endpoint or region there
//   PERMISSION_DENIED   it lacks the fabric, has another secret, or either's policy forbids
class Peering {
 public:
  // Takes the node's OnDialNeeded, and its OnPeerEvent, which it logs. The parts must outlive this.
  Peering(Node& node, const resources::Lookup& lookup, SharedResources& shared,
          resources::RegionAccess& access, RegionWork& region_work, std::string gateway_id,
          PeerPolicy policy = {});
  ~Peering();

  // Register this with the gRPC server, which must shut down before the Peering is destroyed.
  grpc::Service* service();
  // Stops dialling, and fails the calls in progress and all later ones.
  void Stop();

  absl::StatusOr<EndpointAddress> ResolveEndpoint(const RemoteName& endpoint, Duration timeout);
  absl::StatusOr<RemoteRegion> OpenRegion(const RemoteName& region, Duration timeout);
  absl::StatusOr<PingResult> Ping(const std::string& gateway, const std::string& fabric,
                                  Duration timeout);
  // Tries every transport that both policies allow, and then pings if one works. The reply's
  // transport is kNone if there is no connection.
  absl::StatusOr<PingResult> Probe(const std::string& gateway, const std::string& fabric,
                                   Duration timeout);

  // Transfers make their calls to other gateways through this.
  PeerClient& client();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
