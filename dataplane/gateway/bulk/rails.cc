#include "dataplane/gateway/bulk/rails.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/formats/gateway_messages.h"

namespace weft::gateway {
namespace {

// Any shard may rebuild a queue pair that our peers read from. A shard looks for that this often
// while it is awake, and heartbeats see to it that it sometimes is.
constexpr Duration kReviewInterval = std::chrono::milliseconds(50);

}  // namespace

Status Rails::Open(const RdmaDevices& devices, const RdmaReaderOptions& options) {
  if (std::ranges::none_of(devices, [](const auto& device) { return device->info().can_read(); })) {
    return {};
  }
  WEFT_ASSIGN_OR_RETURN(reader_, RdmaReader::Create(options, *this));
  return {};
}

bool Rails::PrepareToSleep(std::vector<pollfd>& sources) {
  if (!is_open()) return true;
  sources.push_back({.fd = reader_->wait_descriptor(), .events = POLLIN});
  return reader_->PrepareToSleep();
}

void Rails::OnRouteUp(PeerGateway& peer) {
  const std::shared_ptr<ReadPeer>& reads = peer.reads();
  if (reads == nullptr) return;
  Announce(peer, connections_[&peer]);
  if (reads->fabric()->rail_count() > 1 || reads->rails.size() > 1) MakeWidePaths(peer);
}

void Rails::Announce(PeerGateway& peer, Connection& connection) {
  const RdmaFabric& fabric = *peer.reads()->fabric();
  connection.announced_version = fabric.rails_version();
  const std::vector<RailAddress> rails = fabric.DescribeRails();
  peer.SendSurely(AsBytes(RailsMessage{.is_wide = static_cast<uint8_t>(connection.is_wide)}),
                  std::as_bytes(std::span(rails)));
}

void Rails::AnnounceNewAddresses(Instant now) {
  next_review_ = now + kReviewInterval;
  for (auto& [peer, connection] : connections_) {
    if (peer->reads() == nullptr) continue;
    if (connection.announced_version != peer->reads()->fabric()->rails_version()) {
      Announce(*peer, connection);
    }
  }
}

void Rails::MakeWidePaths(PeerGateway& peer) {
  const auto make = [this, peer = &peer, route = peer.route_id(), theirs = peer.reads()->rails,
                     weak = std::weak_ptr(peer.reads()), fabric = peer.reads()->fabric()] {
    if (weak.expired()) return;
    ReadPeer::Paths paths = ReadPeer::MakeWidePaths(*fabric, theirs);
    calls_.Call([&] {
      const auto found = connections_.find(peer);
      if (found == connections_.end() || peer->route_id() != route) return;
      Connection& connection = found->second;
      connection.wide_paths = std::move(paths);
      connection.is_wide = true;
      Announce(*peer, connection);
      AddWidePathsIfAgreed(*peer, connection);
    });
  };
  shared_.jobs.PostInOrder(peer.fabric().id, JobKind::kSlow, make);
}

void Rails::AddWidePathsIfAgreed(const PeerGateway& peer, Connection& connection) {
  if (!connection.peer_is_wide || !connection.wide_paths || !is_open()) return;
  peer.reads()->AddWidePaths(*std::exchange(connection.wide_paths, std::nullopt));
  reader_->OnPathsChanged();
}

void Rails::OnRails(PeerGateway& peer, const RailsMessage& message, ConstBytes addresses) {
  const auto connection = connections_.find(&peer);
  if (connection == connections_.end()) return;
  std::vector<RailAddress> rails;
  for (RailAddress rail; rails.size() < kMaxRails && Take(addresses, rail);) rails.push_back(rail);
  if (!peer.reads()->Update(rails)) return peer.Reconnect("its devices have changed");
  reader_->OnPathsChanged();
  connection->second.peer_is_wide = message.is_wide != 0;
  AddWidePathsIfAgreed(peer, connection->second);
}

void Rails::OnRailEvent(const RailEvent& event) {
  const std::string& device = event.fabric->device(event.rail).info().name;
  const std::string_view cause = event.cause.message();
  const auto concerned = std::ranges::find_if(connections_, [&](const auto& entry) {
    const ReadPeer* reads = entry.first->reads().get();
    return reads != nullptr && reads->fabric().get() == event.fabric &&
           (event.peer == nullptr || reads == event.peer);
  });
  if (concerned == connections_.end()) return;
  PeerGateway& peer = *concerned->first;
  const auto warn = [&](const auto&... parts) {
    shared_.events.Warn(peer.fabric().name, Concat(parts...));
  };
  const std::string address = peer.address().ToString();
  switch (event.kind) {
    case RailEvent::Kind::kPathDown:
      return warn("reads from gateway ", address, " avoid a path of ", device, ": ", cause);
    case RailEvent::Kind::kPathUp:
      return warn("reads from gateway ", address, " use a path of ", device, " again");
    case RailEvent::Kind::kPeerFailed:
      return peer.Reconnect(Concat("reading from it failed: ", cause));
    case RailEvent::Kind::kRailFailed:
      return warn("rebuilding the queue pair for reads on ", device, ": ", cause);
    case RailEvent::Kind::kReadRefused:
      return warn(device, " refused a read from gateway ", address, ": ", cause);
  }
}

}  // namespace weft::gateway
