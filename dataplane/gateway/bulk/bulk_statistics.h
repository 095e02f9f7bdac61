// Counts what transfers have moved, what this gateway has refused, and what grants have received.
#pragma once

#include <array>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/node/region_table.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class BulkStatistics {
 public:
  explicit BulkStatistics(UplinkTable& uplinks) : uplinks_(uplinks) {}

  // Counts the bytes under the domain of the local region, unless that has gone meanwhile.
  void CountTransfer(const PeerGateway& peer, const CheckedRange& local, Operation operation,
                     uint64_t bytes);
  // Counts `error` if it is a refusal, and only once however many pieces of the request meet it.
  void CountRefusal(const PeerGateway& peer, RequestId request, EndpointId grantor,
                    ErrorCode error);
  // Does the same for a request that may be one of several for an operation, which counts once.
  void CountRefusedPart(const PeerGateway& peer, RequestId request, EndpointId grantor,
                        uint64_t key, bool continues, ErrorCode error);
  // Adds to the statistics of a grant's endpoint. A `grantor` of 0 means a region, which has none.
  void CountReceived(const PeerGateway& peer, EndpointId grantor, uint64_t bytes);
  void ForgetFabric(FabricId fabric);

  std::vector<TransferStats> transfers() const;
  std::vector<RefusalStats> refusals() const;

 private:
  // A request's pieces come close together, so a small table finds nearly all repeats.
  static constexpr size_t kRememberedRefusals = 1024;

  UplinkTable& uplinks_;
  std::map<std::tuple<FabricId, std::string, Operation, Transport>, TransferStats> transfers_;
  std::map<std::tuple<FabricId, bool, ErrorCode>, RefusalStats> refusals_;
  std::array<std::pair<RouteId, RequestId>, kRememberedRefusals> refused_{};
  uint64_t last_refused_key_ = 0;
};

}  // namespace weft::gateway
