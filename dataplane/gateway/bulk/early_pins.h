// Has a fabric's large regions registered ahead of use, from when it first has a peer to read with.
#pragma once

#include <map>
#include <memory>

#include "dataplane/gateway/node/pins.h"
#include "dataplane/gateway/node/region_table.h"

namespace weft::gateway {

class EarlyPins {
 public:
  EarlyPins(RegionTable& regions, Pins& pins) : regions_(regions), pins_(pins) {}

  void OnRouteUp(Instant now, const PeerGateway& peer);
  // The region is new, or has become readable.
  void OnRegion(Instant now, const ServedRegion& region);
  void ForgetFabric(FabricId id) { fabrics_.erase(id); }

 private:
  struct Fabric {
    const FabricConfig& config;
    std::shared_ptr<RdmaFabric> devices;
  };

  RegionTable& regions_;
  Pins& pins_;
  std::map<FabricId, Fabric> fabrics_;
};

}  // namespace weft::gateway
