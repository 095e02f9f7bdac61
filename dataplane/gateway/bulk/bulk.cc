#include "dataplane/gateway/bulk/bulk.h"

namespace weft::gateway {

Bulk::Bulk(UplinkTable& uplinks, PeerTable& peers, RegionTable& regions, Pins& pins,
           ShareTable& shares, SharedState& shared, CallQueue& calls, size_t receive_capacity)
    : ranges(uplinks, regions),
      statistics(uplinks),
      sources(uplinks, copy_table, ranges, regions, lists, statistics, shares.sent(),
              shared.sibling_pulls),
      leases(uplinks, sources, pins),
      pull_pacer(shares.pulled(), shares.local(), receive_capacity, copies),
      rails(shared, calls,
            [this](uint64_t piece, ErrorCode error) { by_read.OnReadDone(piece, error); }),
      early_pins(regions, pins),
      within_node(copy_table, ranges, regions, sources, shares.local(), copies),
      by_sends(copy_table, ranges, regions, pull_pacer, shared.sibling_pulls, copies),
      by_read(copy_table, ranges, pull_pacer, pins, rails, shared, /*fallback=*/by_sends, copies),
      copies(copy_table, ranges, regions, uplinks, peers, lists, leases, pull_pacer, statistics,
             by_read, {&within_node, &by_read, &by_sends}),
      outgoing_atomics(uplinks),
      incoming_atomics(uplinks, regions, ranges, statistics, peers.place().own_address),
      uplinks_(uplinks) {}

void Bulk::Fence(Uplink& uplink, CommandId id) {
  if (!uplink.AcceptCommand()) return;
  if (leases.empty() && by_read.empty()) return uplink.FinishCommand(id, ErrorCode::kOk);
  const EndpointId endpoint = uplink.id();
  const Pending answer = WhenReleased([this, endpoint, id] {
    if (Uplink* asker = uplinks_.FindAny(endpoint)) asker->FinishCommand(id, ErrorCode::kOk);
  });
  leases.RecallWithdrawn(endpoint, answer);
  copies.EndPushesIntoWithdrawnGrants(endpoint);
  by_read.AwaitAborted(endpoint, answer);
}

void Bulk::SendLeaseAhead(Uplink& uplink, const LeaseAhead& record) {
  const Route* route = uplink.routes().Find(record.route);
  if (route == nullptr || IsGrantKey(record.loan)) return;
  leases.SendAhead(route->peer, {.name = {uplink.id(), record.loan}, .length = record.length},
                   {0, record.length}, record.length);
}

void Bulk::OnResult(Instant now, const PeerGateway& peer, const ResultMessage& message) {
  if (message.request >= Pings::kFirstRequest) return pings.OnResult(now, peer, message);
  copies.OnResult(peer, message);
}

void Bulk::OnRouteUp(Instant now, PeerGateway& peer) {
  rails.OnRouteUp(peer);
  early_pins.OnRouteUp(now, peer);
  copies.OnRouteUp(peer);
  pings.OnRouteUp(now, peer);
  incoming_atomics.OnRouteUp(peer);
}

// The parts that hold on to the peer let go of it first, since ending its copies calls them.
void Bulk::OnRouteDown(PeerGateway& peer, const Status& cause) {
  sources.OnRouteDown(peer);
  leases.OnRouteDown(peer);
  pull_pacer.OnRouteDown(&peer);
  rails.OnRouteDown(peer);
  by_read.OnRouteDown(peer);
  copies.OnRouteDown(peer, cause);
  pings.OnRouteDown(peer, cause);
  outgoing_atomics.OnRouteDown(peer);
}

void Bulk::AwaitReadsOf(EndpointId endpoint, const Pending& pending) {
  by_read.AwaitAborted(endpoint, pending);
  leases.RecallAll(endpoint, pending);
}

void Bulk::ForgetFabric(FabricId fabric) {
  statistics.ForgetFabric(fabric);
  early_pins.ForgetFabric(fabric);
  incoming_atomics.sessions().ForgetFabric(fabric);
}

void Bulk::FailAll(const Status& cause) {
  copies.FailAll(cause);
  pings.FailAll(cause);
}

void Bulk::StopReading() {
  rails.Close();
  by_read.Clear();
}

void Bulk::FillStats(NodeStats& stats) const {
  stats.transfers = statistics.transfers();
  stats.refusals = statistics.refusals();
  stats.atomic_sessions = incoming_atomics.sessions().size();
  stats.pulls_by_sends = by_read.fallbacks();
  stats.pulls_before_registration = by_read.detours();
}

}  // namespace weft::gateway
