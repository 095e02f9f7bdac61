// What the Node's methods take and return.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/memory.h"
#include "dataplane/base/unique_fd.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/fairness/share_types.h"
#include "dataplane/gateway/peer/peer_types.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

struct NodeOptions {
  IpPort listen;         // Port 0 takes a free one.
  IpPort advertise;      // A wildcard IP or port 0 is taken from the address that was bound.
  uint32_t max_mtu = 0;  // The largest IP packet to send. 0 takes the link's default.
  Duration spin_time = std::chrono::microseconds(200);  // How long to poll before sleeping.
  uint32_t pollers = 0;    // One for each shard. 0 follows the devices and the usable CPUs.
  uint64_t link_rate = 0;  // Bytes a second that tenants share, each way. 0 means no limit.
  DeviceFilter devices;
  bool seal_udp = false;  // Without it, a connection is sealed only if the peer wants that.
};

constexpr uint32_t TransportBit(Transport transport) {
  return uint32_t{1} << static_cast<unsigned>(transport);
}

struct EndpointConfig {
  FabricId fabric = 0;
  EndpointId id = 0;
  std::shared_ptr<const Mapping> uplink;  // It is sealed, and has UplinkLayout::kMappedBytes.
  UniqueFd doorbell;                      // The gateway's end of the socket pair.
  Capabilities capabilities = Capabilities::kAll;
  std::string domain;  // The domain's own id, which selects the share that it uses.
  UniqueFd uplink_fd;  // The rest of its staging area is mapped from this file.
  // Counts more staging against the fabric's share. Returns it, or null if there is no room for it.
  std::function<std::shared_ptr<const Mapping>(std::shared_ptr<const Mapping>)> charge_staging;
  size_t max_held_bytes = kMaxHeldBytes;
};

// What the poller and the service both know of a region's fills.
struct FillSigns {
  // The service raises it once the region is not readable, and before the fill's first byte.
  std::atomic<uint64_t> generation = 0;
  // The poller sets it at each write of a fill, which shows that its sender lives.
  std::atomic<bool> written = false;
  // The pollers count each write that is not a fill's, before its first byte.
  std::atomic<uint64_t> other_writes = 0;
};

struct RegionConfig {
  FabricId fabric = 0;
  std::string domain;  // The domain's own id, which selects its share and counts its transfers.
  RegionKey read_key = 0;
  RegionKey write_key = 0;
  std::shared_ptr<const Mapping> mapping;  // The region's bytes begin at its start.
  uint64_t size = 0;
  bool guarded = false;  // The file is not sealed, so touching it may raise SIGBUS.
  bool readable = true;
  bool peers_may_read = false;  // Its policy gives any gateway of the fabric a key.
  std::shared_ptr<FillSigns> fills = std::make_shared<FillSigns>();
};

using CopyId = uint64_t;

struct RegionCopy {
  enum class Direction : uint8_t { kPull, kPush };  // A pull fills the local region.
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
  uint32_t mtu = 0;      // It is 0 within the node.
  std::string fallback;  // Why a better transport that both policies allow is not in use.
};

// One round trip to a peer, with all the waits that a message of the domain would have had.
struct RoundTripSample {
  FabricId fabric = 0;
  std::string domain;
  IpPort peer;
  Duration time{};
};

// What the gateway itself saw of an endpoint's traffic: records, and the bytes of its copies.
struct RelayStats {
  EndpointId endpoint = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  uint64_t records_dropped = 0;
};

// What Node::Copy moved, here or at a peer's request. kRead counts under the source's domain and
// kWrite under the destination's.
struct TransferStats {
  std::string fabric;
  std::string domain;
  Operation operation = Operation::kNone;
  Transport transport = Transport::kNone;
  uint64_t bytes = 0;
  uint64_t operations = 0;
};

// Reads, writes and atomics that this gateway, as their target, refused.
struct RefusalStats {
  std::string fabric;
  bool of_grant = false;  // Whether the key was a grant's, and not a region's.
  ErrorCode cause = ErrorCode::kOk;
  uint64_t count = 0;
};

// A poller's time is divided among passes that found work, passes that found none, and sleep.
struct PollerStats {
  Duration busy_time{};
  Duration spin_time{};
  Duration sleep_time{};
  uint64_t sleeps = 0;
  uint64_t endpoints = 0;
};

struct NodeStats {
  std::vector<LinkStats> links;
  std::vector<PeerStats> peers;
  std::vector<RelayStats> endpoints;
  std::vector<TransferStats> transfers;
  std::vector<RefusalStats> refusals;
  std::vector<ShareStats> shares;
  std::vector<PollerStats> pollers;
  uint64_t atomic_sessions = 0;
  uint64_t registered_bytes = 0;  // A byte counts once, however many devices pin it.
  uint64_t registration_failures = 0;
  uint64_t pulls_by_sends = 0;  // Pulls that began by RDMA read, and could not go on that way.
  uint64_t pulls_before_registration = 0;  // Those that took to sends while memory was registered.
};

}  // namespace weft
