#include "dataplane/gateway/bulk/targets.h"

namespace weft::gateway {
namespace {

bool IsRefusal(ErrorCode error) {
  return error == ErrorCode::kInvalidKey || error == ErrorCode::kOutOfRange ||
         error == ErrorCode::kPermissionDenied || error == ErrorCode::kInvalidArgument ||
         error == ErrorCode::kPeerGone;
}

}  // namespace

Memory Targets::Resolve(const PeerGateway& peer, const TargetRange& range, Access access,
                        Capabilities capability) {
  const FabricId fabric = peer.fabric().id;
  const auto [endpoint, key, offset, length] = range;
  if (endpoint == 0) return regions_.For(access, fabric, key, offset, length);
  const Uplink* owner = uplinks_.Find(fabric, endpoint);
  if (owner == nullptr) {
    return {uplinks_.IsReserved(fabric, endpoint) ? ErrorCode::kTryAgain : ErrorCode::kPeerGone};
  }
  if (IsGrantKey(key)) {
    if (!Includes(owner->capabilities(), capability)) return {ErrorCode::kPermissionDenied};
    return regions_.InGrant(access, fabric, owner->layout(), key, offset, length);
  }
  if (access != Access::kRead || capability != Capabilities::kRma) return {ErrorCode::kInvalidKey};
  return regions_.InLoan(fabric, owner->layout(), owner->staging(), key, offset, length);
}

void Targets::CountRefusal(const PeerGateway& peer, RequestId job, EndpointId endpoint,
                           ErrorCode error) {
  if (!IsRefusal(error)) return;
  const std::pair request(peer.route_id(), job);
  if (std::exchange(refused_[job % kRememberedRefusals], request) == request) return;
  RefusalStats& stats = refusals_[{peer.fabric().id, endpoint != 0, error}];
  if (stats.count == 0) stats = {peer.fabric().name, endpoint != 0, error};
  ++stats.count;
}

void Targets::CountReceived(const PeerGateway& peer, EndpointId endpoint, uint64_t bytes) {
  if (endpoint == 0) return;
  if (Uplink* owner = uplinks_.Find(peer.fabric().id, endpoint)) {
    owner->stats.bytes_received += bytes;
  }
}

void Targets::ForgetCounts(FabricId fabric) {
  std::erase_if(refusals_, [&](const auto& entry) { return std::get<0>(entry.first) == fabric; });
}

std::vector<RefusalStats> Targets::refusal_stats() const {
  std::vector<RefusalStats> all;
  all.reserve(refusals_.size());
  for (const auto& [key, stats] : refusals_) all.push_back(stats);
  return all;
}

Exposure ExposureOf(const Memory& memory, const Uplink* uplink) {
  if (!memory.ok()) return {.error = memory.error};
  Exposure exposure{.data = memory.data, .endpoint = uplink == nullptr ? 0 : uplink->id()};
  if (memory.region == nullptr) {
    exposure.mapping = memory.staging->mapping();
    exposure.extent = memory.staging->bytes();
    exposure.is_staging = true;
    return exposure;
  }
  // The generation lies outside the mapping, so no device may be given it.
  if (memory.data == reinterpret_cast<std::byte*>(&memory.region->told_generation)) {
    return {.error = ErrorCode::kOutOfRange};
  }
  const RegionConfig& region = memory.region->config;
  exposure.mapping = region.mapping;
  exposure.lasting = region.peers_may_read;
  exposure.extent = exposure.lasting || memory.offered.empty()
                        ? region.mapping->bytes().first(region.size)
                        : memory.offered;
  return exposure;
}

}  // namespace weft::gateway
