// Another gateway of one fabric: dialling it, the connection to it, and giving up on it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "dataplane/base/record_queue.h"
#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/peer/path_choice.h"
#include "dataplane/transport/connection.h"
#include "dataplane/transport/sealed_link.h"

namespace weft::gateway {

class PeerGateway;
class Uplink;

// Hears of all peers. The last six are those of ConnectionHandler.
class PeerObserver {
 public:
  virtual ~PeerObserver() = default;

  virtual void OnRouteUp(PeerGateway& peer) = 0;
  virtual void OnRouteDown(PeerGateway& peer) = 0;
  // Every hold must be released.
  virtual void OnRouteFailed(PeerGateway& peer, const Status& cause) = 0;

  virtual void OnMessage(PeerGateway& peer, ConstBytes message) = 0;
  virtual ErrorCode OnPullData(PullId id, const PullData& data) = 0;
  virtual void OnPullDone(PullId id, ErrorCode error) = 0;
  virtual ResolvedSource ResolveSource(PeerGateway& peer, const PullSource& source) = 0;
  virtual void OnSourceRead(PeerGateway& peer, const PullSource& source, uint64_t bytes) = 0;
  virtual uint64_t AllowPull(PullId id, uint64_t wanted, uint64_t rest) = 0;
};

// What all peers share.
struct PeerContext {
  RouteId NextRouteId() { return ++last_route_id != 0 ? last_route_id : ++last_route_id; }

  Link& udp;
  PeerObserver& observer;
  PeerEventSink& events;
  TransportResources udp_resources;
  RouteId last_route_id = 0;
  bool wants_seal = false;
  std::unique_ptr<SealWorkspace> seal_workspace;  // Made for the first sealed connection.
  size_t peer_count = 0;
  size_t udp_connections = 0;
  std::vector<PeerGateway*> due;  // To be polled in this pass.
  absl::flat_hash_map<ConnectionId, PeerGateway*> by_local_id;
  absl::flat_hash_map<ConnectionId, PeerGateway*> by_remote_id;
};

class PeerGateway final : private ConnectionHandler {
 public:
  // The owner of messages that no local endpoint sent.
  static constexpr EndpointId kGateway = 0;

  // Without a `udp_address` it is this gateway itself, which is always up and hands what is sent
  // back to the observer. `fabric` must outlive it.
  PeerGateway(PeerContext& context, const FabricConfig& fabric, const IpPort& address,
              std::optional<LinkAddress> udp_address);
  ~PeerGateway() override;

  const FabricConfig& fabric() const { return fabric_; }
  const IpPort& address() const { return address_; }
  bool is_local() const { return !udp_address_.has_value(); }
  // That of the connection, or of the last one.
  Transport transport() const { return transport_; }
  bool up() const { return route_id_ != 0; }
  RouteId route_id() const { return route_id_; }
  bool sealed() const { return seal_ != nullptr && path_.link == seal_.get(); }
  uint32_t mtu() const;
  PeerStats stats() const;
  const std::string& fallback() const { return fallback_; }
  // Until when PeerStats::unreachable holds.
  Instant unreachable_until() const { return unreachable_until_; }
  // The likely reason why nothing gets through, and the fix.
  std::string Diagnose() const;
  // Null unless the connection's bulk can go by RDMA read.
  const std::shared_ptr<ReadPeer>& reads() const { return reads_; }
  // Needs reads().
  const std::shared_ptr<RdmaFabric>& rdma_fabric() const { return rdma_fabric_; }

  // False if the route is down, or `owner` has its share of the backlog.
  bool Send(EndpointId owner, ConstBytes head, ConstBytes body = {}) {
    MarkDue();
    if (connection_ != nullptr && backlog_.empty() && connection_->SendMessage(head, body))
        [[likely]] {
      return true;
    }
    return Defer(owner, head, body, kMaxBacklogOfEndpoint);
  }
  // For what nobody would repeat: it arrives, or the connection ends.
  void SendSurely(ConstBytes head, ConstBytes body = {});
  // These three need a connection.
  bool StartPull(PullId id, const PullSource& source);
  void CancelPull(PullId id);
  void ResumePull(PullId id);
  // Whether the peer has had all that was sent, or never will.
  bool flushed() const;

  // The peer is dialled and redialled while anyone holds it.
  void Hold();
  void Release();
  // While it owes an answer, a short silence of the peer's is enough to ask by gRPC what became of
  // it.
  void AwaitAnswer() { ++awaited_answers_; }
  void StopAwaitingAnswer() { --awaited_answers_; }
  bool awaits_answers() const { return awaited_answers_ != 0; }

  HandshakeOffer OfferHandshake();
  HandshakeAnswer AnswerHandshake(Instant now, const HandshakeOffer& offer, uint8_t version,
                                  const PreparedPaths& paths);
  void FinishHandshake(Instant now, const HandshakeOffer& offer, const HandshakeAnswer& answer,
                       uint8_t version, const PreparedPaths& paths);
  void FailDial(Instant now, const Status& cause, bool refused);

  void Receive(Instant now, const PacketRun& run, Transport transport);
  void OnLinkEvent(const Link& link, const LinkEvent& event);
  // Replaces the connection in the next Poll, by a new handshake.
  void Reconnect(std::string cause);
  // Sends, and runs the timers. Returns when it is next due, or nothing if it may be forgotten.
  std::optional<Instant> Poll(Instant now);
  // A timer fired this late. Time in which this process did not run is not the peer's silence.
  void Excuse(Duration lateness);
  void MarkDue() {
    if (!std::exchange(due_, true)) context_.due.push_back(this);
  }

  // Ends the connection and fails all that use the peer.
  void Fail(Instant now, ErrorCode code, const std::string& problem);
  // Ends the connection, as this gateway is stopping.
  void SayRestarting(Instant now);

  absl::flat_hash_set<Uplink*> users;  // Those with a route to it.
  bool paces = true;                   // Pulls from it need turns, until it says otherwise.
  uint64_t serial = 0;                 // These two are the PeerTable's.
  Instant alarm = kNever;

 private:
  static constexpr Duration kFirstDialPause = std::chrono::milliseconds(2);
  // On top of the connection's own queue, which all endpoints share.
  static constexpr size_t kMaxBacklogOfEndpoint = 2 * kMiB;
  static constexpr size_t kMaxBacklogOfGateway = 16 * kMiB;

  void OnMessage(ConstBytes message) override;
  ErrorCode OnPullData(PullId id, const PullData& data) override;
  void OnPullDone(PullId id, ErrorCode error) override;
  ResolvedSource ResolveSource(const PullSource& source) override;
  void OnSourceRead(const PullSource& source, uint64_t bytes) override;
  uint64_t AllowPull(PullId id, uint64_t wanted, uint64_t rest) override;

  bool Defer(EndpointId owner, ConstBytes head, ConstBytes body, size_t bound);
  void SendBacklog();
  void DeliverLocally();

  void PollConnection(Instant now);
  // Of a run that is genuine, as far as can be told.
  void Deliver(Instant now, const PacketRun& run, Transport transport);
  ConnectionId TakeLocalId();
  // False, with `trouble_` set, if there is no path to try.
  bool Agree(Instant now, const SealParty& remote, uint8_t version, const PreparedPaths& paths);
  // Makes the keys, if either end wants them and they do not exist, and puts udp's paths on them.
  void SealPaths(const SealParty& remote, Candidates& candidates);
  // Of the two ends of a handshake, one chooses the transport and the other follows.
  bool chooses() const { return local_id_ < remote_id_; }
  // Returns when it is next due.
  Instant PollChoice(Instant now);
  void AbandonChoice(Instant now);
  void Connect(Instant now, const PathChoice::Choice& choice);
  void SayGoodbye(Instant now, GoodbyeReason reason);
  Instant SilenceDeadline() const;
  void Disconnect(Instant now, const std::string& cause);
  void DropConnection(Instant now);
  void GiveUp(Instant now);
  // For a reason of our own, and not for a reset.
  Instant NextDialNeeded() const;
  Instant NextDial() const;
  void BeginDial(Instant now);
  void EndDial(Instant now);
  void Report(PeerEvent::Kind kind, const std::string& cause);

  PeerContext& context_;
  const FabricConfig& fabric_;
  const IpPort address_;
  const std::optional<LinkAddress> udp_address_;

  ConnectionCounters counters_;
  // These two last as long as `local_id_`, which never serves two connections. So no nonce repeats.
  SealOffer seal_offer_;
  std::unique_ptr<SealedLink> seal_;

  std::unique_ptr<PathChoice> choice_;  // Before a connection, or to find a better one.
  Path path_;
  std::shared_ptr<ReadPeer> reads_;
  std::shared_ptr<RdmaFabric> rdma_fabric_;
  Transport transport_ = Transport::kNone;
  std::string fallback_;
  Instant unreachable_until_;
  std::string trouble_;  // Why the last handshake led to no connection.
  std::string reconnect_cause_;
  Instant review_at_ = kNever;  // When to try the better transports again.
  Duration review_pause_{};

  std::unique_ptr<Connection> connection_;
  ConnectionId local_id_ = 0;   // Kept from the first offer until its connection ends.
  ConnectionId remote_id_ = 0;  // From the handshake until then.
  uint8_t version_ = 0;
  RouteId route_id_ = 0;
  uint64_t connections_ = 0;
  bool due_ = false;

  RecordQueue backlog_;
  RecordQueue delivering_;
  absl::flat_hash_map<EndpointId, size_t> backlog_by_owner_;
  bool backlog_overflowed_ = false;

  size_t holds_ = 0;
  size_t awaited_answers_ = 0;
  bool dialling_ = false;
  bool owes_dial_ = false;  // Even if nobody holds it.
  // Anyone who has seen a packet can make a reset, so a sealed connection asks the peer by gRPC.
  bool doubted_ = false;
  bool dial_is_for_doubt_ = false;
  Instant next_doubt_;
  Duration dial_pause_{};
  std::string last_cause_;  // Why the last connection ended, or was given up on.
  std::string dial_error_;
  Instant next_dial_;
  Instant last_proof_;  // That packets pass both ways, or else when the connection was made.
  Instant waiting_since_ = kNever;
  Instant restarting_until_;
  Instant give_up_at_ = kNever;
  Instant forget_at_;
};

}  // namespace weft::gateway
