#include "service/metrics/dataplane_series.h"

namespace weft::metrics {
namespace {

// Reference: Links. Every series here has the labels `link` and `transport`. A link is called udp,
// or DEVICE/FABRIC. `direction` is `sent` or `received`.
constexpr Metric kLinkPackets = {"weft_link_packets_total", "Datagrams through the link.",
                                 "direction"};
constexpr Metric kLinkBytes = {"weft_link_bytes_total", "Bytes of datagrams through the link.",
                               "direction"};
constexpr Metric kLinkSendErrors = {"weft_link_send_errors_total", "Sends that the link refused."};
constexpr Metric kLinkRejected = {
    "weft_link_rejected_packets_total",
    "Datagrams that were malformed or for no connection. All links' count under udp."};
constexpr Metric kLinkBlocked = {"weft_link_blocked_sends_total", "Bursts that met a full queue."};
constexpr Metric kLinkBuffers = {"weft_link_receive_buffers",
                                 "Buffers in an RDMA link's receive queue."};

// Reference: Peer gateways. Every series here has the labels `fabric`, `peer` and `transport`.
// Gauges other than the first two exist only while the connection is up.
constexpr Metric kPeerUp = {
    "weft_peer_up",
    "1 while the connection to the peer gateway is up, and the peer is not silent."};
constexpr Metric kPeerUnreachable = {
    "weft_peer_unreachable",
    "1 from giving up on a peer that was needed until it connects, or for 10 minutes. A "
    "gateway with over 1,024 peers does not keep those that never connected."};
constexpr Metric kPeerPackets = {"weft_peer_packets_total", "Datagrams exchanged with the peer.",
                                 "direction"};
constexpr Metric kPeerBytes = {"weft_peer_bytes_total",
                               "Bytes of datagrams exchanged with the peer.", "direction"};
constexpr Metric kPeerRetransmissions = {"weft_peer_retransmissions_total",
                                         "Datagrams sent to the peer again."};
constexpr Metric kPeerConnections = {"weft_peer_connections_total",
                                     "Connections made with the peer."};
constexpr Metric kPeerRtt = {"weft_peer_rtt_seconds", "The smoothed round-trip time to the peer."};
constexpr Metric kPeerLeastRtt = {
    "weft_peer_min_rtt_seconds",
    "The least recent round-trip time to the peer. What the smoothed one has more is spent in "
    "queues."};
constexpr Metric kPeerWindow = {
    "weft_peer_congestion_window_bytes",
    "How much may be in flight to the peer, or 0 where the device controls congestion."};
constexpr Metric kPeerFlows = {"weft_peer_flows",
                               "How many source ports a fast stream to the peer is spread over."};
constexpr Metric kPeerMtu = {"weft_peer_mtu_bytes", "The MTU in use towards the peer."};
constexpr Metric kPeerFallback = {
    "weft_peer_fallback", "1 while a better transport that both policies allow is not in use."};
constexpr Metric kPeerReads = {"weft_peer_rdma_read",
                               "1 if bulk from the peer comes by RDMA read."};
constexpr Metric kPeerSealed = {"weft_peer_sealed",
                                "1 if the connection's datagrams are encrypted and authenticated."};
constexpr Metric kPeerDropped = {
    "weft_peer_dropped_packets_total",
    "Datagrams for the connection that were forged, or replayed, which includes the "
    "network's own duplicates.",
    "reason"};

// Reference: Rails. Every series here has the label `device`, and counts the work of all fabrics.
constexpr Metric kRailUp = {"weft_rail_up", "0 from a failure of the rail until it next works."};
constexpr Metric kRailReads = {"weft_rail_reads_total", "Pieces that arrived by RDMA read."};
constexpr Metric kRailReadBytes = {"weft_rail_read_bytes_total",
                                   "Bytes that arrived by RDMA read."};
constexpr Metric kRailReposts = {"weft_rail_reposted_reads_total",
                                 "Pieces that failed on the rail and were read again."};
constexpr Metric kRailErrors = {
    "weft_rail_errors_total",
    "Failed work requests, by EFA's vendor code. Codes above 19 count under 19, and other "
    "devices under 0.",
    "code"};
constexpr Metric kRailPauses = {"weft_rail_receiver_pauses_total",
                                "Pauses for a peer that was not ready to receive."};
constexpr Metric kRailRebuilds = {"weft_rail_rebuilds_total",
                                  "Queue pairs rebuilt after a failure."};

// Reference: The gateway.
constexpr Metric kPollerTime = {
    "weft_poller_seconds_total",
    "Each poller's time: busy, spinning or asleep. The rate of busy is its load.", "poller state"};
constexpr Metric kPollerSleeps = {"weft_poller_sleeps_total", "Times that the poller fell asleep.",
                                  "poller"};
constexpr Metric kPollerEndpoints = {"weft_poller_endpoints", "Endpoints that the poller serves.",
                                     "poller"};
constexpr Metric kRegistered = {"weft_rdma_registered_bytes",
                                "Memory registered for RDMA reads, counted once for all devices."};
constexpr Metric kRegistrationFailures = {
    "weft_rdma_registration_failures_total",
    "Registrations that failed, at the memlock limit or at the fabric's share, and "
    "deregistrations that a device refused."};
constexpr Metric kReadFallbacks = {"weft_rdma_read_fallbacks_total",
                                   "Pulls that began by RDMA read and went on by sends."};
constexpr Metric kUnregisteredPulls = {
    "weft_rdma_unregistered_pulls_total",
    "Pulls that took to sends because their memory was still being registered."};
constexpr Metric kAccessRefusals = {
    "weft_refused_accesses_total",
    "Reads, writes and atomics that the gateway refused as their target, a region or a "
    "grant. An expired or revoked grant counts as invalid_key.",
    "fabric target cause"};
constexpr Metric kAtomicSessions = {"weft_atomic_sessions",
                                    "Endpoints whose atomics the gateway keeps track of."};

void AddTraffic(const Metric& packets, const Metric& bytes, const TrafficStats& traffic,
                const Labels& labels, Exposition& out) {
  out.Add(packets, traffic.packets_sent, labels, {{"direction", "sent"}});
  out.Add(packets, traffic.packets_received, labels, {{"direction", "received"}});
  out.Add(bytes, traffic.bytes_sent, labels, {{"direction", "sent"}});
  out.Add(bytes, traffic.bytes_received, labels, {{"direction", "received"}});
}

}  // namespace

void AddDataplaneSeries(const NodeStats& stats, Exposition& out) {
  for (const LinkStats& link : stats.links) {
    const Labels labels = {{"link", link.name},
                           {"transport", std::string(TransportName(link.transport))}};
    AddTraffic(kLinkPackets, kLinkBytes, link.traffic, labels, out);
    out.Add(kLinkSendErrors, link.send_errors, labels);
    out.Add(kLinkBlocked, link.sends_blocked, labels);
    out.Add(kLinkRejected, link.packets_rejected, labels);
    out.Add(kLinkBuffers, link.receive_buffers, labels);
  }
  for (const PeerStats& peer : stats.peers) {
    const Labels labels = {{"fabric", peer.fabric},
                           {"peer", peer.address.ToString()},
                           {"transport", std::string(TransportName(peer.transport))}};
    const bool up = peer.state == PeerStats::State::kUp;
    out.Add(kPeerUp, up ? 1 : 0, labels);
    out.Add(kPeerUnreachable, peer.unreachable ? 1 : 0, labels);
    AddTraffic(kPeerPackets, kPeerBytes, peer.traffic, labels, out);
    out.Add(kPeerRetransmissions, peer.retransmissions, labels);
    out.Add(kPeerConnections, peer.connections, labels);
    out.Add(kPeerDropped, peer.packets_forged, labels, {{"reason", "forged"}});
    out.Add(kPeerDropped, peer.packets_replayed, labels, {{"reason", "replayed"}});
    if (!up) continue;
    out.Add(kPeerSealed, peer.sealed ? 1 : 0, labels);
    out.Add(kPeerRtt, Seconds(peer.round_trip), labels);
    out.Add(kPeerLeastRtt, Seconds(peer.least_round_trip), labels);
    out.Add(kPeerWindow, peer.window_bytes, labels);
    out.Add(kPeerFlows, peer.flows, labels);
    out.Add(kPeerMtu, peer.mtu, labels);
    out.Add(kPeerFallback, peer.fallback.empty() ? 0 : 1, labels);
    out.Add(kPeerReads, peer.reads ? 1 : 0, labels);
  }
  for (size_t index = 0; index < stats.pollers.size(); ++index) {
    const PollerStats& poller = stats.pollers[index];
    const Labels labels = {{"poller", std::to_string(index)}};
    out.Add(kPollerTime, Seconds(poller.busy_time), labels, {{"state", "busy"}});
    out.Add(kPollerTime, Seconds(poller.spin_time), labels, {{"state", "spinning"}});
    out.Add(kPollerTime, Seconds(poller.sleep_time), labels, {{"state", "asleep"}});
    out.Add(kPollerSleeps, poller.sleeps, labels);
    out.Add(kPollerEndpoints, poller.endpoints, labels);
  }
  out.Add(kRegistered, stats.registered_bytes);
  out.Add(kRegistrationFailures, stats.registration_failures);
  out.Add(kReadFallbacks, stats.pulls_by_sends);
  out.Add(kUnregisteredPulls, stats.pulls_before_registration);
  out.Add(kAtomicSessions, stats.atomic_sessions);
  for (const RefusalStats& refused : stats.refusals) {
    out.Add(kAccessRefusals, refused.count,
            {{"fabric", refused.fabric},
             {"target", refused.of_grant ? "grant" : "region"},
             {"cause", std::string(ErrorCodeName(refused.cause))}});
  }
}

void AddRailSeries(const RdmaDevices& devices, Exposition& out) {
  for (const std::shared_ptr<RdmaDevice>& device : devices) {
    const RailCounters& counters = device->counters();
    const Labels labels = {{"device", device->info().name}};
    out.Add(kRailUp, counters.down.Get() == 0 ? 1 : 0, labels);
    out.Add(kRailReads, counters.reads.Get(), labels);
    out.Add(kRailReadBytes, counters.read_bytes.Get(), labels);
    out.Add(kRailReposts, counters.reads_moved.Get(), labels);
    out.Add(kRailPauses, counters.rnr_pauses.Get(), labels);
    out.Add(kRailRebuilds, counters.rebuilds.Get(), labels);
    for (size_t code = 0; code < counters.errors.size(); ++code) {
      const uint64_t errors = counters.errors[code].Get();
      if (errors != 0) out.Add(kRailErrors, errors, labels, {{"code", std::to_string(code)}});
    }
  }
}

}  // namespace weft::metrics
