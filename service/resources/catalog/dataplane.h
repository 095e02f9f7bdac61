#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "dataplane/gateway/node/node_types.h"

namespace weft {
class Node;
}

namespace weft::resources {

// The calls of Node that follow the resources, so that tests can stand in for it. Node's header
// says what each does.
class Dataplane {
 public:
  using Withdrawal = std::shared_ptr<const void>;

  virtual ~Dataplane() = default;

  virtual const IpPort& advertised_address() const = 0;
  virtual uint32_t transports() const = 0;
  virtual void OnRegionFaulted(std::function<void(RegionKey)> handler) = 0;

  virtual void SetFabric(const FabricConfig& fabric) = 0;
  virtual Withdrawal RemoveFabric(FabricId fabric) = 0;
  virtual void SetShare(const ShareConfig& share) = 0;
  virtual void RemoveShare(FabricId fabric, const std::string& domain) = 0;

  virtual ShardNumber ChooseShard(FabricId fabric, std::optional<unsigned> numa_node) = 0;
  virtual void ReserveEndpoint(FabricId fabric, EndpointId id) = 0;
  virtual Status AddEndpoint(EndpointConfig endpoint) = 0;
  virtual Withdrawal RemoveEndpoint(EndpointId id) = 0;

  virtual void ReserveRegion(FabricId fabric, RegionKey read_key, RegionKey write_key) = 0;
  virtual Status AddRegion(const RegionConfig& region) = 0;
  virtual Withdrawal SetRegionReadable(RegionKey write_key, bool readable) = 0;
  virtual Withdrawal RemoveRegion(RegionKey write_key) = 0;
};

// The node must outlive the result.
std::unique_ptr<Dataplane> DataplaneOf(Node& node);

}  // namespace weft::resources
