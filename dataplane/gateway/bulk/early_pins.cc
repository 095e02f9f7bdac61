#include "dataplane/gateway/bulk/early_pins.h"

#include "dataplane/link/rdma/read_peer.h"

namespace weft::gateway {
namespace {

// Sends move a smaller region in less time than a device takes to register it.
constexpr size_t kLeastBytesToPinEarly = 1 * kMiB;

}  // namespace

void EarlyPins::OnRouteUp(Instant now, const PeerGateway& peer) {
  const FabricConfig& config = peer.fabric();
  if (peer.reads() == nullptr) return;
  if (!fabrics_.try_emplace(config.id, Fabric{config, peer.reads()->fabric()}).second) return;
  regions_.ForEach([&](const ServedRegion& region) {
    if (region.config.fabric == config.id) OnRegion(now, region);
  });
}

void EarlyPins::OnRegion(Instant now, const ServedRegion& region) {
  const auto fabric = fabrics_.find(region.config.fabric);
  if (fabric == fabrics_.end() || region.memory.bytes().size() < kLeastBytesToPinEarly) return;
  const auto& [config, devices] = fabric->second;
  // Only what any peer may read is opened to remote reads without being asked for.
  if (region.config.peers_may_read && region.config.readable) {
    pins_.Prepare(now, config, devices, region.memory, Pins::Use::kLastingSource);
  }
  pins_.Prepare(now, config, devices, region.memory, Pins::Use::kDestination);
}

}  // namespace weft::gateway
