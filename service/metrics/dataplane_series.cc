#include "service/metrics/dataplane_series.h"

namespace weft::metrics {
namespace {

constexpr Metric kLinkPackets = {"weft_link_packets_total", "Datagrams through the link."};
constexpr Metric kLinkBytes = {"weft_link_bytes_total", "Bytes of datagrams through the link."};
constexpr Metric kLinkSendErrors = {"weft_link_send_errors_total", "Sends that the link refused."};
constexpr Metric kLinkRejected = {"weft_link_rejected_packets_total",
                                  "Datagrams that were malformed or for no connection."};
constexpr Metric kPeerUp = {"weft_peer_up", "1 while the connection to the peer gateway is up."};
constexpr Metric kPeerPackets = {"weft_peer_packets_total", "Datagrams exchanged with the peer."};
constexpr Metric kPeerBytes = {"weft_peer_bytes_total",
                               "Bytes of datagrams exchanged with the peer."};
constexpr Metric kPeerRetransmissions = {"weft_peer_retransmissions_total",
                                         "Datagrams sent to the peer again."};
constexpr Metric kPeerConnections = {"weft_peer_connections_total",
                                     "Connections made with the peer."};
constexpr Metric kPeerRtt = {"weft_peer_rtt_seconds", "The smoothed round-trip time to the peer."};
constexpr Metric kPeerMtu = {"weft_peer_mtu_bytes", "The MTU in use towards the peer."};
constexpr Metric kPollerTime = {"weft_poller_seconds_total", "The poller's time, by what it did."};
constexpr Metric kPollerSleeps = {"weft_poller_sleeps_total", "Times that the poller fell asleep."};

double Seconds(Duration span) { return std::chrono::duration<double>(span).count(); }

void AddTraffic(const Metric& packets, const Metric& bytes, const TrafficStats& traffic,
                const Labels& labels, Exposition& out) {
  out.Add(packets, traffic.packets_sent, labels, {{"direction", "sent"}});
  out.Add(packets, traffic.packets_received, labels, {{"direction", "received"}});
  out.Add(bytes, traffic.bytes_sent, labels, {{"direction", "sent"}});
  out.Add(bytes, traffic.bytes_received, labels, {{"direction", "received"}});
}

}  // namespace

void AddDataplaneSeries(const PollerStats& poller, Exposition& out) {
  for (const LinkStats& link : poller.links) {
    const Labels labels = {{"link", link.name},
                           {"transport", std::string(TransportName(link.transport))}};
    AddTraffic(kLinkPackets, kLinkBytes, link.traffic, labels, out);
    out.Add(kLinkSendErrors, link.send_errors, labels);
    out.Add(kLinkRejected, link.packets_rejected, labels);
  }
  for (const PeerStats& peer : poller.peers) {
    const Labels labels = {{"fabric", peer.fabric},
                           {"peer", peer.address.ToString()},
                           {"transport", std::string(TransportName(peer.transport))}};
    const bool up = peer.state == PeerStats::State::kUp;
    out.Add(kPeerUp, up ? 1 : 0, labels);
    AddTraffic(kPeerPackets, kPeerBytes, peer.traffic, labels, out);
    out.Add(kPeerRetransmissions, peer.retransmissions, labels);
    out.Add(kPeerConnections, peer.connections, labels);
    if (!up) continue;
    out.Add(kPeerRtt, Seconds(peer.round_trip), labels);
    out.Add(kPeerMtu, peer.mtu, labels);
  }
  out.Add(kPollerTime, Seconds(poller.busy_time), {{"state", "busy"}});
  out.Add(kPollerTime, Seconds(poller.spin_time), {{"state", "spinning"}});
  out.Add(kPollerTime, Seconds(poller.sleep_time), {{"state", "asleep"}});
  out.Add(kPollerSleeps, poller.sleeps);
}

}  // namespace weft::metrics
