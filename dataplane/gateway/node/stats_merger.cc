#include "dataplane/gateway/node/stats_merger.h"

#include <algorithm>
#include <tuple>

namespace weft::gateway {
namespace {

auto KeyOf(const TransferStats& of) {
  return std::tie(of.fabric, of.domain, of.operation, of.transport);
}
auto KeyOf(const RefusalStats& of) { return std::tie(of.fabric, of.of_grant, of.cause); }
auto KeyOf(const ShareStats& of) { return std::tie(of.fabric, of.domain); }

void AddCounts(const TransferStats& part, TransferStats& sum) {
  sum.bytes += part.bytes;
  sum.operations += part.operations;
}

void AddCounts(const RefusalStats& part, RefusalStats& sum) { sum.count += part.count; }

void AddCounts(const ShareStats& part, ShareStats& sum) {
  sum.received_bytes += part.received_bytes;
  for (size_t direction = 0; direction < kDirections; ++direction) {
    sum.traffic[direction].bytes += part.traffic[direction].bytes;
    sum.traffic[direction].throttled += part.traffic[direction].throttled;
  }
}

void AddCounts(const PeerStats& part, PeerStats& sum) {
  sum.traffic.packets_sent += part.traffic.packets_sent;
  sum.traffic.packets_received += part.traffic.packets_received;
  sum.traffic.bytes_sent += part.traffic.bytes_sent;
  sum.traffic.bytes_received += part.traffic.bytes_received;
  sum.retransmissions += part.retransmissions;
  sum.connections += part.connections;
  sum.packets_forged += part.packets_forged;
  sum.packets_replayed += part.packets_replayed;
}

template <typename Row>
void Append(std::vector<Row>& part, std::vector<Row>& all) {
  all.insert(all.end(), std::make_move_iterator(part.begin()), std::make_move_iterator(part.end()));
}

template <typename Row>
void SumAlike(std::vector<Row>& rows) {
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return KeyOf(row); });
  std::vector<Row> sums;
  for (Row& row : rows) {
    if (!sums.empty() && KeyOf(sums.back()) == KeyOf(row)) {
      AddCounts(row, sums.back());
    } else {
      sums.push_back(std::move(row));
    }
  }
  rows = std::move(sums);
}

// The route that an operator most needs to see speaks for its gateway: the worst of those that are
// connected, if any is.
auto ConcernOf(const PeerStats& route) {
  using enum PeerStats::State;
  constexpr std::array kRising = {kDown, kConnecting, kRestarting, kUp, kSilent};
  return std::tuple(std::ranges::find(kRising, route.state) - kRising.begin(),
                    !route.fallback.empty(), !route.reads, route.round_trip);
}

}  // namespace

NodeStats StatsMerger::Merge(std::vector<NodeStats> shards, const IpPort& own_address) {
  NodeStats all{.links = {LinkStats()}};
  Peers present;
  for (NodeStats& shard : shards) {
    Append(shard.endpoints, all.endpoints);
    Append(shard.transfers, all.transfers);
    Append(shard.refusals, all.refusals);
    Append(shard.shares, all.shares);
    Append(shard.pollers, all.pollers);
    for (const LinkStats& link : shard.links)
      all.links[0].packets_rejected += link.packets_rejected;
    all.atomic_sessions += shard.atomic_sessions;
    all.pulls_by_sends += shard.pulls_by_sends;
    all.pulls_before_registration += shard.pulls_before_registration;
    for (const PeerStats& route : shard.peers) {
      if (route.address != own_address)
        present[{route.fabric, route.address}].routes[route.serial] = route;
    }
  }
  SumAlike(all.transfers);
  SumAlike(all.refusals);
  SumAlike(all.shares);
  all.peers = MergePeers(std::move(present));
  return all;
}

std::vector<PeerStats> StatsMerger::MergePeers(Peers present) {
  std::vector<PeerStats> merged;
  for (auto& [name, peer] : present) {
    const Peer& before = peers_[name];
    peer.of_past_routes = before.of_past_routes;
    for (const auto& [serial, route] : before.routes) {
      if (!peer.routes.contains(serial)) AddCounts(route, peer.of_past_routes);
    }
    const auto speaker = std::ranges::max_element(
        peer.routes, {}, [](const auto& entry) { return ConcernOf(entry.second); });
    PeerStats& sum = merged.emplace_back(speaker->second);
    AddCounts(peer.of_past_routes, sum);
    for (const auto& [serial, route] : peer.routes) {
      if (serial == sum.serial) continue;
      AddCounts(route, sum);
      if (route.state == PeerStats::State::kUp) sum.window_bytes += route.window_bytes;
      // A gateway that is back on any route is no longer out of reach.
      sum.unreachable |= route.unreachable && sum.state != PeerStats::State::kUp;
    }
  }
  peers_ = std::move(present);
  return merged;
}

}  // namespace weft::gateway
