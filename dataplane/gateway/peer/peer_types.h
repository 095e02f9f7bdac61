// What the service tells this gateway about its fabrics and peers, and what it hears back.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/handshake.h"
#include "dataplane/gateway/peer/transport_offer.h"
#include "weft/types.h"

namespace weft {

// Chooses the RDMA devices to use: either those named, or all others.
struct DeviceFilter {
  bool excludes = true;
  std::vector<std::string> names;
};

inline constexpr std::array kLinksBestFirst = {Transport::kEfa, Transport::kVerbs, Transport::kUdp};

// The links between nodes that a fabric allows.
struct LinkPolicy {
  std::vector<Transport> allowed{kLinksBestFirst.begin(), kLinksBestFirst.end()};  // Best first.
  bool named = false;  // The operator listed them, and so expects even one that has no device.

  bool operator==(const LinkPolicy&) const = default;
};

// A fabric's receive queue on each RDMA device that carries its messages.
struct ReceiveQueueShape {
  uint32_t buffers = 1024;
  uint32_t groups = 64;  // Spent buffers are posted again once they fill one group.
};

struct FabricConfig {
  FabricId id = 0;
  std::string name;  // It appears in messages and statistics.
  Duration peer_timeout = std::chrono::seconds(30);
  Duration restart_grace = std::chrono::minutes(5);
  LinkPolicy links;
  std::string secret;               // It goes into the keys of sealed connections.
  ReceiveQueueShape receive_queue;  // It is read only when the fabric's devices open.
};

// The first half of a handshake, which the gateway that dials sends.
struct HandshakeOffer {
  ConnectionId dialler = 0;
  // If this is not 0, the dialler has a connection to this id, and only asks whether it still
  // exists. The answer's id is 0 if it does not.
  ConnectionId callee = 0;
  SealOffer seal;
};

struct HandshakeAnswer {
  ConnectionId callee = 0;
  SealOffer seal;
};

namespace gateway {
struct Candidates;
}  // namespace gateway
// The paths that two offers give, ready for one handshake or probe. Null stands for udp alone.
using PreparedPaths = std::shared_ptr<const gateway::Candidates>;

struct PeerEvent {
  // A kWarning has only a fabric and a cause.
  enum class Kind : uint8_t { kUp, kDown, kFailed, kWarning };
  Kind kind = Kind::kUp;
  std::string fabric;
  RouteAddress peer;
  Transport transport = Transport::kNone;
  std::string cause;  // For kUp, it says why a better transport is not in use, if one is not.
  bool sealed = false;
};

// Takes the poller's news of peers to the service. No call may block or call back into the poller.
class PeerEventSink {
 public:
  virtual ~PeerEventSink() = default;

  // Asks for a handshake with `peer`, which must end in FinishHandshake or FailDial.
  virtual void DialNeeded(FabricId fabric, const RouteAddress& peer) = 0;
  virtual void PeerChanged(PeerEvent event) = 0;

  void Warn(const std::string& fabric, std::string text) {
    PeerChanged({.kind = PeerEvent::Kind::kWarning, .fabric = fabric, .cause = std::move(text)});
  }
};

struct TrafficStats {
  uint64_t packets_sent = 0;
  uint64_t packets_received = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
};

struct LinkStats {
  std::string name;  // "udp", or "DEVICE/FABRIC".
  Transport transport = Transport::kNone;
  std::string address;  // The socket's address as bound, or the device's GID.
  uint32_t max_mtu = 0;
  TrafficStats traffic;
  uint64_t send_errors = 0;
  uint64_t sends_blocked = 0;      // Bursts that met a full queue.
  uint64_t receive_overflows = 0;  // Arrivals that were dropped for lack of buffer space.
  uint64_t packets_rejected = 0;   // Arrivals that were malformed, or for no connection of ours.
  uint32_t receive_buffers = 0;    // Only an RDMA link has these.
};

// The counts run on across all connections to one peer.
struct PeerStats {
  enum class State : uint8_t { kConnecting, kUp, kSilent, kRestarting, kDown };
  std::string fabric;
  IpPort address;
  uint64_t serial = 0;  // Tells one route to that gateway from any other, also from an earlier one.
  State state = State::kDown;
  bool unreachable = false;  // We lately gave up on it while it was needed, and it is not back.
  Transport transport = Transport::kNone;
  TrafficStats traffic;
  uint64_t retransmissions = 0;
  uint64_t connections = 0;
  Duration round_trip{};  // This is a smoothed estimate.
  Duration least_round_trip{};
  uint64_t window_bytes = 0;  // It is 0 where the device controls congestion.
  uint64_t flows = 1;
  uint32_t mtu = 0;
  std::string fallback;  // Why a better transport that both policies allow is not in use.
  bool reads = false;    // Bulk from it comes by RDMA read.
  bool sealed = false;
  uint64_t packets_forged = 0;
  uint64_t packets_replayed = 0;
  std::optional<Duration> silent_for;  // It is missing if the peer has never been connected.
  std::string problem;                 // Why it is not up.
};

constexpr std::string_view PeerStateName(PeerStats::State state) {
  constexpr std::string_view kNames[] = {"connecting", "up", "silent", "restarting", "down"};
  return kNames[static_cast<size_t>(state)];
}

}  // namespace weft
