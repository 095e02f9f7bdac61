// All that one poller owns: uplinks, connections and copies, and the pass that advances them.
//
// A Shard has no thread or timer of its own. Whoever drives it passes the time in, and must be
// the only thread to use it. In the gateway that is the Poller, and others go through a CallQueue.
//
// May use: dataplane/base, dataplane/link, dataplane/transport, dataplane/gateway/peer,
// dataplane/gateway/fairness, dataplane/gateway/node, dataplane/gateway/relay,
// dataplane/gateway/bulk.
#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "dataplane/gateway/bulk/bulk.h"
#include "dataplane/gateway/node/shared_state.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/gateway/relay/relay.h"
#include "dataplane/gateway/relay/uplink_table.h"
#include "dataplane/gateway/shard/dispatch.h"
#include "dataplane/gateway/shard/round_trip_sampler.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

class Shard {
 public:
  // Peers are answered only while it serves or flushes, and up rings are read only while it serves.
  enum class Phase : uint8_t { kStarting, kServing, kFlushing, kStopped };

  // `epoll` is an empty epoll set, which comes to watch the endpoints' doorbells.
  Shard(UdpLink& link, const ShardPlace& place, UniqueFd epoll, SharedState& shared,
        CallQueue& calls);

  // Makes one pass, and returns the work done, so that the caller alone decides when to idle.
  size_t Poll(Instant now);
  // When a pass is next due, if nothing arrives before.
  Instant NextDeadline();
  // Adds the descriptors that must end a sleep. Returns false if work has turned up instead.
  bool PrepareToSleep(std::vector<pollfd>& sources);
  void OnWoken(Instant now, std::span<const pollfd> sources);
  // Whether an endpoint or a peer has sent something since the last sleep. Timers, heartbeats and
  // calls do not count, because nothing follows them soon enough to be worth spinning for.
  bool saw_traffic() const { return saw_records_ || messages_.saw_traffic(); }

  Phase phase() const { return phase_; }
  void Serve();
  // Flushes until `deadline` at most, and then calls `stopped`, which may be at once.
  void Stop(Instant now, Instant deadline, std::function<void()> stopped);
  // Ends all reads and registrations. No other call may follow but passes.
  void ReleaseDevices(const Pending& pending);

  // Leaves `uplink` with the caller if it fails.
  Status AddEndpoint(Instant now, std::unique_ptr<Uplink>& uplink);
  Status AddRegion(Instant now, const RegionConfig& config,
                   const FaultFlag& faulted = std::make_shared<std::atomic<bool>>());
  // Each removal keeps `pending` until no device touches that memory any more.
  std::unique_ptr<Uplink> RemoveEndpoint(Instant now, EndpointId id, const Pending& pending);
  std::shared_ptr<ServedRegion> RemoveRegion(RegionKey write_key, const Pending& pending);
  void RemoveFabric(Instant now, FabricId fabric, const Pending& pending);
  // Keeps `pending` until no device reads an unreadable region, or writes it for an earlier pull.
  void SetRegionReadable(Instant now, RegionKey write_key, bool readable, const Pending& pending);
  void SetShare(const ShareConfig& share);
  void RemoveShare(FabricId fabric, const std::string& domain);

  // Finds or adds the peer, unless the shard is starting or stopping.
  Result<PeerGateway*> Reach(FabricId fabric, const RouteAddress& address);
  // These are the steps of a handshake, which Node describes.
  Result<HandshakeOffer> OfferHandshake(FabricId fabric, const RouteAddress& address);
  Result<HandshakeAnswer> AnswerHandshake(Instant now, FabricId fabric, const RouteAddress& address,
                                          const HandshakeOffer& offer, const PreparedPaths& paths);
  void FinishHandshake(Instant now, FabricId fabric, const RouteAddress& address,
                       const HandshakeOffer& offer, const HandshakeAnswer& answer,
                       const PreparedPaths& paths);
  void FailDial(Instant now, FabricId fabric, const RouteAddress& address, const Status& cause,
                bool refused);

  // Leaves out what the node counts, and the lists of peers and endpoints, which may be too long
  // for one call.
  void FillStats(NodeStats& stats) const;

  ShareTable& shares() { return shares_; }
  RegionTable& regions() { return regions_; }
  UplinkTable& uplinks() { return uplinks_; }
  PeerTable& peers() { return peers_; }
  OutboxDeliveries& deliveries() { return deliveries_; }
  Bulk& bulk() { return bulk_; }
  RoundTripSampler& round_trips() { return round_trips_; }

 private:
  bool connected() const { return phase_ == Phase::kServing || phase_ == Phase::kFlushing; }
  Result<RemoteGateway*> ReachRemote(FabricId fabric, const RouteAddress& address);
  size_t PollUplinks(Instant now);
  size_t PollReads(Instant now);
  void FinishStopping(Instant now);
  void Retire(Instant now, Uplink& uplink);
  // Tells the fabric's peers if their pulls now need turns and did not before, or the reverse.
  void AnnouncePacing(FabricId fabric, bool paced_before);

  SharedState& shared_;
  ShareTable shares_;
  RegionTable regions_;
  Pins pins_;
  RoomQueue room_;
  UplinkTable uplinks_;
  MessageDispatcher messages_;
  PeerTable peers_;
  OutboxDeliveries deliveries_;
  WaitingSenders waiting_senders_;
  Forwarder forwarder_;
  Relay relay_;
  Bulk bulk_;
  RecordDispatcher records_;
  RoundTripSampler round_trips_;

  Phase phase_ = Phase::kStarting;
  bool saw_records_ = false;
  Instant flush_deadline_ = kNever;
  std::function<void()> on_stopped_;
};

}  // namespace weft::gateway
