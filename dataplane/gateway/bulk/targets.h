// The memory that a request from a gateway names, this gateway included: a region, or an endpoint's
// grant or offer. It also counts the requests that are refused.
#pragma once

#include <array>
#include <map>
#include <tuple>
#include <vector>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/node/pins.h"
#include "dataplane/gateway/node/region_table.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

struct TargetRange {
  EndpointId endpoint = 0;  // 0: the key is a region's.
  uint64_t key = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

class Targets {
 public:
  Targets(UplinkTable& uplinks, RegionTable& regions) : uplinks_(uplinks), regions_(regions) {}

  // A grant's endpoint must have `capability`. Offers serve only reads with kRma.
  Memory Resolve(const PeerGateway& peer, const TargetRange& range, Access access,
                 Capabilities capability = Capabilities::kRma);

  // Counts `error` if it is a refusal, once however many of the job's pieces meet it.
  void CountRefusal(const PeerGateway& peer, RequestId job, EndpointId endpoint, ErrorCode error);
  // Adds to the statistics of a grant's endpoint.
  void CountReceived(const PeerGateway& peer, EndpointId endpoint, uint64_t bytes);
  void ForgetCounts(FabricId fabric);
  std::vector<RefusalStats> refusal_stats() const;

 private:
  static constexpr size_t kRememberedRefusals = 1024;

  UplinkTable& uplinks_;
  RegionTable& regions_;
  std::array<std::pair<RouteId, RequestId>, kRememberedRefusals> refused_{};
  std::map<std::tuple<FabricId, bool, ErrorCode>, RefusalStats> refusals_;
};

// `uplink` is whose command, offer or grant it is, if anyone's.
Exposure ExposureOf(const Memory& memory, const Uplink* uplink);

}  // namespace weft::gateway
