#include "service/resources/catalog/dataplane.h"

#include <utility>

#include "dataplane/gateway/node.h"

namespace weft::resources {
namespace {

class NodeDataplane final : public Dataplane {
 public:
  explicit NodeDataplane(Node& node) : node_(node) {}

  const IpPort& advertised_address() const override { return node_.advertised_address(); }
  uint32_t transports() const override { return node_.transports(); }
  void OnRegionFaulted(std::function<void(RegionKey)> handler) override {
    node_.OnRegionFaulted(std::move(handler));
  }

  void SetFabric(const FabricConfig& fabric) override { node_.SetFabric(fabric); }
  Withdrawal RemoveFabric(FabricId fabric) override { return node_.RemoveFabric(fabric); }
  void SetShare(const ShareConfig& share) override { node_.SetShare(share); }
  void RemoveShare(FabricId fabric, const std::string& domain) override {
    node_.RemoveShare(fabric, domain);
  }

  ShardNumber ChooseShard(FabricId fabric, std::optional<unsigned> numa_node) override {
    return node_.ChooseShard(fabric, numa_node);
  }
  void ReserveEndpoint(FabricId fabric, EndpointId id) override {
    node_.ReserveEndpoint(fabric, id);
  }
  Status AddEndpoint(EndpointConfig endpoint) override {
    return node_.AddEndpoint(std::move(endpoint));
  }
  Withdrawal RemoveEndpoint(EndpointId id) override { return node_.RemoveEndpoint(id); }

  void ReserveRegion(FabricId fabric, RegionKey read_key, RegionKey write_key) override {
    node_.ReserveRegion(fabric, read_key, write_key);
  }
  Status AddRegion(const RegionConfig& region) override { return node_.AddRegion(region); }
  Withdrawal SetRegionReadable(RegionKey write_key, bool readable) override {
    return node_.SetRegionReadable(write_key, readable);
  }
  Withdrawal RemoveRegion(RegionKey write_key) override { return node_.RemoveRegion(write_key); }

 private:
  Node& node_;
};

}  // namespace

std::unique_ptr<Dataplane> DataplaneOf(Node& node) { return std::make_unique<NodeDataplane>(node); }

}  // namespace weft::resources
