// The gateway's dataplane, as the service sees it. The folders below this one do the work.
//
// Any thread may call any method of a Node. The call runs on the pollers that it concerns, between
// two of their passes, and has taken effect when it returns, within microseconds. Handlers and
// callbacks run on the executor, so they may take locks and call the Node. Only the handlers of
// broken endpoints and faulted regions may wait for anything, because the others run one at a time.
//
// May use: dataplane/base, dataplane/formats, dataplane/link/rdma, dataplane/gateway/peer,
// dataplane/gateway/node, dataplane/gateway/shard, api/include.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/link/rdma/device.h"
#include "weft/status.h"

namespace weft {

class Node {
 public:
  // What a call that takes memory away returns. Dropping it waits until no RDMA device can touch
  // that memory, which may take long: a caller that holds a lock keeps it until it has let go.
  using Withdrawal = std::shared_ptr<const void>;

  // Binds the link. No peer is answered before Serve, so that reservations can be added first.
  static Result<std::unique_ptr<Node>> Create(const NodeOptions& options);
  ~Node();

  void Serve();
  // Drains the uplinks, flushes for at most `flush_time` and says goodbye to the peers. Nobody is
  // answered afterwards, so endpoints that are removed then are not reported as gone. Call this
  // before taking the attachments down.
  void Stop(Duration flush_time = std::chrono::seconds(1));

  // These pass the sessions to the next gateway process, so that it neither repeats nor fails an
  // atomic. Save after Stop, which gives an empty string if there is nothing to keep. Restore
  // before Serve and after the reservations, and never the same bytes twice.
  std::string SaveAtomicSessions();
  Status RestoreAtomicSessions(std::string_view saved);
  // These pass on the records that endpoints have sent and that their receivers do not have yet.
  // They are called at the same points as the two above.
  std::string SaveUndelivered();
  Status RestoreUndelivered(std::string_view saved);

  const IpPort& listen_address() const;
  const IpPort& advertised_address() const;
  bool wants_seal() const;
  // The devices in use, with their counters, and those that are not.
  const Discovery& rdma_devices() const;
  size_t pollers() const;
  // The transports that this node has, each as its TransportBit.
  uint32_t transports() const;

  // Each On method replaces the earlier handler, and returns once that is not running. Clear yours
  // (with nullptr) before what it uses goes away, and not under a lock that it takes.
  void OnDialNeeded(std::function<void(FabricId, const RouteAddress& peer)> handler);
  void OnPeerEvent(std::function<void(const PeerEvent&)> handler);
  // The endpoint broke the uplink's protocol and is served no more. RemoveEndpoint is still due.
  void OnEndpointBroken(std::function<void(EndpointId, const std::string& reason)> handler);
  // The region's file lost pages, so every access answers kDataLoss. RemoveRegion is still due.
  void OnRegionFaulted(std::function<void(RegionKey write_key)> handler);

  // Adds the fabric, or updates it. A new link policy or a shorter timeout replaces its
  // connections.
  void SetFabric(const FabricConfig& fabric);
  // Ends its connections. Its endpoints and regions are removed separately, before or after.
  Withdrawal RemoveFabric(FabricId fabric);
  // A share outlasts RemoveFabric. An empty `domain` means the fabric's own.
  void SetShare(const ShareConfig& share);
  void RemoveShare(FabricId fabric, const std::string& domain);

  // The number for the id of a new endpoint, whose program is confined to `numa_node` if any.
  ShardNumber ChooseShard(FabricId fabric, std::optional<unsigned> numa_node);
  // Keeps the place of an endpoint that has yet to re-attach: peers hear "try again", not "gone".
  void ReserveEndpoint(FabricId fabric, EndpointId id);
  // Takes over a reservation, if there is one. kAlreadyExists if the id is being served.
  Status AddEndpoint(EndpointConfig endpoint);
  // Tells each peer that the endpoint is gone, once that peer has all that it sent. Also ends a
  // reservation. The poller's hold on the mapping goes with the result, unless the records that are
  // still to be delivered are too many to copy.
  Withdrawal RemoveEndpoint(EndpointId id);

  void ReserveRegion(FabricId fabric, RegionKey read_key, RegionKey write_key);
  // Takes over a reservation, if there is one. kAlreadyExists if a key is being served.
  Status AddRegion(const RegionConfig& region);
  // While a region is not readable, reads answer kDataLoss. Writes go on.
  Withdrawal SetRegionReadable(RegionKey write_key, bool readable);
  // Also ends a reservation. The poller's hold on the mapping goes with the result.
  Withdrawal RemoveRegion(RegionKey write_key);

  // Before a handshake or a probe, the gateways swap offers and each prepares the paths. Both calls
  // block on the devices. The callee prepares before it answers, which may add to `ours`.
  Result<TransportOffers> OfferTransports(FabricId fabric, ShardNumber here = 0);
  Result<PreparedPaths> PreparePaths(FabricId fabric, const RouteAddress& peer,
                                     TransportOffers& ours, const TransportOffers& theirs);

  // Tries every path of shard number 0 while `meanwhile` runs, or else until all work, for `limit`
  // at most. The peer runs a probe with the same `random`. What arrived here is in each finding's
  // `inbound`.
  Result<std::vector<PathProbe>> Probe(const IpPort& peer, const PreparedPaths& paths,
                                       ConnectionId random, Duration limit,
                                       const std::function<void()>& meanwhile = nullptr);
  // Fills in `outbound` and `problem` from the peer's findings.
  static void ConcludeProbe(const IpPort& peer, std::vector<PathProbe>& ours,
                            const std::vector<PathProbe>& theirs);

  // The handshake: the dialler makes an offer, the other gateway answers it, and the dialler
  // finishes. Each OnDialNeeded ends in FinishHandshake or FailDial, and is not repeated till then.
  Result<HandshakeOffer> OfferHandshake(FabricId fabric, const RouteAddress& peer);
  // The route at the end that answers, which the dialler's connection id tells.
  static RouteAddress RouteOfDialler(const IpPort& peer, ConnectionId dialler) {
    return {peer, ShardOf(OwnShardOf(dialler)), ShardOf(OtherShardOf(dialler))};
  }
  // kTryAgain before Serve and after Stop.
  Result<HandshakeAnswer> AnswerHandshake(FabricId fabric, const IpPort& peer,
                                          const HandshakeOffer& offer,
                                          const PreparedPaths& paths = nullptr);
  void FinishHandshake(FabricId fabric, const RouteAddress& peer, const HandshakeOffer& offer,
                       const HandshakeAnswer& answer, const PreparedPaths& paths = nullptr);
  // With `refused`, the peer's routes fail at once. Otherwise it is dialled again shortly.
  void FailDial(FabricId fabric, const RouteAddress& peer, const Status& cause, bool refused);

  // Copies between two regions on the next shard in turn, dialling if need be. `done` is called
  // once, when the local memory is no longer touched, with an error of CommandResult or that of the
  // route. After kTryAgain the copy may be repeated.
  CopyId Copy(const RegionCopy& copy, std::function<void(Status)> done);
  void CancelCopy(CopyId id);

  // One round trip through the dataplane, dialling if need be. Blocks for up to `timeout`.
  Result<PingReply> Ping(FabricId fabric, const IpPort& peer, Duration timeout);

  // Starts to measure a round trip for each domain that has sent something to another node since
  // the last call. Returns the measurements that have ended since then.
  std::vector<RoundTripSample> SampleRoundTrips();

  // Returns once each poller has finished a pass, which shows the health check that it is alive.
  void AwaitPoll();

  // Collects the statistics in short steps, so that a scrape does not hold up traffic.
  NodeStats GetStats();

 private:
  class Impl;
  explicit Node(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
