#include "dataplane/gateway/bulk/bulk_statistics.h"

namespace weft::gateway {
namespace {

bool IsRefusal(ErrorCode error) {
  return error == ErrorCode::kInvalidKey || error == ErrorCode::kOutOfRange ||
         error == ErrorCode::kPermissionDenied || error == ErrorCode::kInvalidArgument ||
         error == ErrorCode::kPeerGone;
}

template <typename Map>
std::vector<typename Map::mapped_type> AllCountsIn(const Map& map) {
  std::vector<typename Map::mapped_type> all;
  all.reserve(map.size());
  for (const auto& [key, counts] : map) all.push_back(counts);
  return all;
}

}  // namespace

void BulkStatistics::CountTransfer(const PeerGateway& peer, const CheckedRange& local,
                                   Operation operation, uint64_t bytes) {
  if (!local.ok()) return;
  const std::string& domain = local.region->config.domain;
  TransferStats& stats = transfers_[{peer.fabric().id, domain, operation, peer.transport()}];
  if (stats.operations == 0) stats = {peer.fabric().name, domain, operation, peer.transport()};
  stats.bytes += bytes;
  ++stats.operations;
}

void BulkStatistics::CountRefusal(const PeerGateway& peer, RequestId request, EndpointId grantor,
                                  ErrorCode error) {
  if (!IsRefusal(error)) return;
  const std::pair refused(peer.route_id(), request);
  if (std::exchange(refused_[request % kRememberedRefusals], refused) == refused) return;
  RefusalStats& stats = refusals_[{peer.fabric().id, grantor != 0, error}];
  if (stats.count == 0) stats = {peer.fabric().name, grantor != 0, error};
  ++stats.count;
}

void BulkStatistics::CountRefusedPart(const PeerGateway& peer, RequestId request,
                                      EndpointId grantor, uint64_t key, bool continues,
                                      ErrorCode error) {
  if (!IsRefusal(error)) return;
  const bool same_key = std::exchange(last_refused_key_, key) == key;
  if (!continues || !same_key) CountRefusal(peer, request, grantor, error);
}

void BulkStatistics::CountReceived(const PeerGateway& peer, EndpointId grantor, uint64_t bytes) {
  if (grantor == 0) return;
  if (Uplink* owner = uplinks_.Find(peer.fabric().id, grantor)) {
    owner->stats.bytes_received += bytes;
  }
}

void BulkStatistics::ForgetFabric(FabricId fabric) {
  const auto is_of_fabric = [&](const auto& entry) { return std::get<0>(entry.first) == fabric; };
  std::erase_if(transfers_, is_of_fabric);
  std::erase_if(refusals_, is_of_fabric);
}

std::vector<TransferStats> BulkStatistics::transfers() const { return AllCountsIn(transfers_); }

std::vector<RefusalStats> BulkStatistics::refusals() const { return AllCountsIn(refusals_); }

}  // namespace weft::gateway
