// What the Poller's methods take and return.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/memory.h"
#include "dataplane/base/unique_fd.h"
#include "dataplane/shm/address.h"
#include "dataplane/shm/region_layout.h"
#include "dataplane/transport/connection_types.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

struct PollerOptions {
  IpPort listen;         // Port 0 takes a free one.
  IpPort advertise;      // A wildcard IP or port 0 is taken from the address that was bound.
  uint32_t max_mtu = 0;  // The largest IP packet to send. 0 takes the link's default.
  Duration spin_time = std::chrono::microseconds(200);  // How long to poll before sleeping.
};

struct FabricConfig {
  FabricId id = 0;
  std::string name;  // "F", for messages and statistics.
  Duration peer_timeout = std::chrono::seconds(30);
  Duration restart_grace = std::chrono::minutes(5);
};

struct EndpointConfig {
  FabricId fabric = 0;
  EndpointId id = 0;
  std::shared_ptr<const Mapping> uplink;  // Sealed, of UplinkLayout::kFileBytes.
  UniqueFd doorbell;                      // The gateway's end.
};

struct RegionConfig {
  FabricId fabric = 0;
  std::string domain;  // "D", under which transfers are counted.
  RegionKey read_key = 0;
  RegionKey write_key = 0;
  std::shared_ptr<const Mapping> mapping;  // The region's bytes start it.
  uint64_t size = 0;
  bool guarded = false;  // The file is not sealed, so touching it may raise SIGBUS.
  bool readable = true;
};

// What the dialler offers. The answer is the other gateway's id.
struct HandshakeIds {
  ConnectionId dialler = 0;
  // Not 0: the dialler has a connection to this id, and only asks whether it still exists. If it
  // does not, the answer is 0.
  ConnectionId callee = 0;
};

struct PeerEvent {
  enum class Kind : uint8_t { kUp, kDown, kFailed };
  Kind kind = Kind::kUp;
  std::string fabric;
  IpPort peer;
  Transport transport = Transport::kNone;
  std::string cause;  // Empty for kUp.
};

using CopyId = uint64_t;

struct RegionCopy {
  enum class Direction : uint8_t { kPull, kPush };  // To the local region, or from it.
  Direction direction = Direction::kPull;
  FabricId fabric = 0;
  IpPort peer;  // Our own advertised address copies within the node.
  RegionKey local_key = 0;
  uint64_t local_offset = 0;
  RegionKey remote_key = 0;
  uint64_t remote_offset = 0;
  uint64_t length = 0;
};

struct PingReply {
  Duration round_trip{};
  Transport transport = Transport::kNone;
  uint32_t mtu = 0;  // 0 within the node.
};

struct TrafficStats {
  uint64_t packets_sent = 0;
  uint64_t packets_received = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
};

struct LinkStats {
  std::string name;
  Transport transport = Transport::kNone;
  IpPort address;  // As bound.
  uint32_t max_mtu = 0;
  TrafficStats traffic;
  uint64_t send_errors = 0;
  uint64_t sends_blocked = 0;      // Bursts that met a full queue.
  uint64_t receive_overflows = 0;  // Arrivals dropped for lack of buffer space.
  uint64_t packets_rejected = 0;   // Malformed, or for no connection of ours.
};

// Counters run on across the connections to one peer.
struct PeerStats {
  enum class State : uint8_t { kConnecting, kUp, kRestarting, kDown };
  std::string fabric;
  IpPort address;
  State state = State::kDown;
  Transport transport = Transport::kNone;
  TrafficStats traffic;
  uint64_t retransmissions = 0;
  uint64_t connections = 0;
  Duration round_trip{};  // Smoothed.
  uint32_t mtu = 0;
};

constexpr std::string_view PeerStateName(PeerStats::State state) {
  constexpr std::string_view kNames[] = {"connecting", "up", "restarting", "down"};
  return kNames[static_cast<size_t>(state)];
}

// What the gateway itself saw of an endpoint's traffic: records, and the bytes of its copies.
struct RelayStats {
  EndpointId endpoint = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  uint64_t records_dropped = 0;
};

// What Poller::Copy moved, here or at a peer's request. kRead counts under the source's domain and
// kWrite under the destination's.
struct TransferStats {
  std::string fabric;
  std::string domain;
  Operation operation = Operation::kNone;
  Transport transport = Transport::kNone;
  uint64_t bytes = 0;
  uint64_t operations = 0;
};

struct PollerStats {
  std::vector<LinkStats> links;
  std::vector<PeerStats> peers;
  std::vector<RelayStats> endpoints;
  std::vector<TransferStats> transfers;
  Duration busy_time{};   // In polls that found work.
  Duration spin_time{};   // In polls that found none.
  Duration sleep_time{};  // Asleep.
  uint64_t sleeps = 0;
};

}  // namespace weft
