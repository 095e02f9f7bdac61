#include <utility>

#include "dataplane/gateway/node.h"
#include "service/resources/catalog/dataplane.h"
#include "service/resources/resource_manager.h"

namespace weft {
namespace {

class NodeDataplane final : public resources::Dataplane {
 public:
  explicit NodeDataplane(Node& poller) : poller_(poller) {}

  const IpPort& advertised_address() const override { return poller_.advertised_address(); }
  uint32_t transports() const override { return poller_.transports(); }
  void OnRegionFaulted(std::function<void(RegionKey)> handler) override {
    poller_.OnRegionFaulted(std::move(handler));
  }

  void SetFabric(const FabricConfig& fabric) override { poller_.SetFabric(fabric); }
  Withdrawal RemoveFabric(FabricId fabric) override { return poller_.RemoveFabric(fabric); }
  void SetShare(const ShareConfig& share) override { poller_.SetShare(share); }
  void RemoveShare(FabricId fabric, const std::string& domain) override {
    poller_.RemoveShare(fabric, domain);
  }

  void ReserveEndpoint(FabricId fabric, EndpointId id) override {
    poller_.ReserveEndpoint(fabric, id);
  }
  Status AddEndpoint(EndpointConfig endpoint) override {
    return poller_.AddEndpoint(std::move(endpoint));
  }
  Withdrawal RemoveEndpoint(EndpointId id) override { return poller_.RemoveEndpoint(id); }

  void ReserveRegion(FabricId fabric, RegionKey read_key, RegionKey write_key) override {
    poller_.ReserveRegion(fabric, read_key, write_key);
  }
  Status AddRegion(const RegionConfig& region) override { return poller_.AddRegion(region); }
  Withdrawal SetRegionReadable(RegionKey write_key, bool readable) override {
    return poller_.SetRegionReadable(write_key, readable);
  }
  Withdrawal RemoveRegion(RegionKey write_key) override { return poller_.RemoveRegion(write_key); }

 private:
  Node& poller_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ResourceManager>> ResourceManager::Open(
    const ResourceOptions& options, Node& poller) {
  return Open(options, std::make_unique<NodeDataplane>(poller));
}

}  // namespace weft
