// A gateway of one fabric, as those who send to it on one route see it. It is either a
// RemoteGateway or the Loopback that stands for this shard.
#pragma once

#include <memory>
#include <string>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/peer/poll_schedule.h"
#include "dataplane/gateway/peer/session.h"

namespace weft::gateway {

class PeerGateway;
class RemoteGateway;

// Hears what happens at all peers.
class PeerObserver {
 public:
  virtual ~PeerObserver() = default;

  virtual void OnRouteUp(Instant now, PeerGateway& peer) = 0;
  // The connection has ended, and another may follow.
  virtual void OnRouteDown(Instant now, PeerGateway& peer) = 0;
  // We have given up on the peer, so every hold on it must be released.
  virtual void OnRouteFailed(Instant now, PeerGateway& peer, const Status& cause) = 0;

  // These mean what their namesakes in ConnectionHandler do.
  virtual void OnMessage(PeerGateway& peer, const SplitBytes& message) = 0;
  virtual ErrorCode OnPullData(PullId id, const PullData& data) = 0;
  virtual void OnPullDone(PullId id, ErrorCode error) = 0;
  virtual ErrorCode ReadSource(PeerGateway& peer, const PullSource& source,
                               const PullRoom& room) = 0;
  virtual void OnSourceRead(PeerGateway& peer, const PullSource& source, uint64_t bytes) = 0;
  virtual uint64_t AllowPull(PullId id, uint64_t wanted, uint64_t rest) = 0;
};

class PeerGateway : public PollSchedule::Member {
 public:
  // The owner of messages that no local endpoint sent.
  static constexpr EndpointId kGateway = Backlog::kGateway;

  const FabricConfig& fabric() const { return fabric_; }
  const RouteAddress& route() const { return address_; }
  const IpPort& address() const { return address_.gateway; }
  bool is_loopback() const { return is_loopback_; }
  // Whether it is this shard, or a sibling that has been connected.
  bool is_on_node() const { return transport_ == Transport::kShm; }
  // Null for the loopback.
  virtual RemoteGateway* remote() { return nullptr; }

  bool up() const { return route_id_ != 0; }
  // Each connection has a new one, so that a library can tell when to send its records again.
  RouteId route_id() const { return route_id_; }
  // The transport of the connection, or else of the last one.
  Transport transport() const { return transport_; }
  uint32_t mtu() const { return session_ != nullptr ? session_->mtu() : 0; }
  // Why a better transport that both policies allow is not in use.
  std::string fallback() const { return session_ != nullptr ? session_->fallback() : ""; }
  // Null unless the connection's bulk can go by RDMA read.
  const std::shared_ptr<ReadPeer>& reads() const { return read_access().reads; }

  // The round trip without queues. It is zero while unknown, and for the loopback.
  Duration min_round_trip() const {
    return session_ != nullptr ? session_->connection().min_round_trip() : Duration::zero();
  }
  // About how many bytes of our pulls the path holds.
  uint64_t bulk_in_path() const {
    return session_ != nullptr ? session_->connection().bulk_in_path() : 0;
  }

  // Whether a message that is sent now would soon leave. Those who have many should ask before
  // each, since nothing can pass what has been sent. Only a poll of the peers makes room.
  bool has_room() const {
    if (session_ == nullptr) return up() && backlog_->size_bytes() < kRoomOfLoopback;
    return backlog_->empty() && session_->connection().wants_messages();
  }
  // False if the route is down, or `owner` has filled its part of the backlog.
  bool Send(EndpointId owner, ConstBytes head, ConstBytes body = {}) {
    return SendParts(owner, head, {&body, 1});
  }
  bool SendParts(EndpointId owner, ConstBytes head, ByteParts body) {
    MarkDue();
    if (session_ != nullptr && session_->TrySend(head, body)) [[likely]] {
      return true;
    }
    return up() && backlog_->Push(owner, head, body);
  }
  // Sends more of something whose first message Send has just taken, and which is of no use in
  // part.
  void SendRest(EndpointId owner, ConstBytes head, ConstBytes body = {}) {
    if (!Send(owner, head, body)) backlog_->PushRest(owner, head, body);
  }
  // Sends what nobody would repeat: it arrives, or the connection ends.
  void SendSurely(ConstBytes head, ConstBytes body = {});
  // Whether messages wait outside the connection, where a pull that starts now overtakes them.
  bool has_backlog() const { return up() && !backlog_->empty(); }
  // Whether the peer has had all that was sent, or never will.
  bool flushed() const;

  // Pulls need a remote gateway that is up. See Connection for their meaning.
  bool StartPull(PullId id, const PullSource& source) { return Wake().StartPull(id, source); }
  void CancelPull(PullId id) { Wake().CancelPull(id); }
  void ResumePull(PullId id) { Wake().ResumePull(id); }

  // The peer is dialled and redialled while anyone holds it.
  virtual void Hold() {}
  virtual void Release() {}
  // While the peer owes an answer, a short silence is enough to ask by gRPC what became of it.
  void AwaitAnswer() { ++awaited_answers_; }
  void StopAwaitingAnswer() { --awaited_answers_; }
  bool awaits_answers() const { return awaited_answers_ != 0; }

  // Replaces the connection at the next poll, by a new handshake.
  virtual void Reconnect(const std::string& /*cause*/) {}
  // Ends the connection and fails all that use the peer. `problem` follows the peer's name.
  virtual void Fail(Instant now, ErrorCode code, const std::string& problem);

 protected:
  // The references must outlive it.
  PeerGateway(PollSchedule& schedule, PeerObserver& observer, const FabricConfig& fabric,
              const RouteAddress& address, bool is_loopback = false)
      : Member(schedule),
        observer_(observer),
        fabric_(fabric),
        address_(address),
        is_loopback_(is_loopback) {}

  PeerObserver& observer() const { return observer_; }
  // Messages now go to `session` if there is one and it has room, and else to `backlog`.
  void SetRoute(RouteId id, Transport transport, Backlog& backlog, Session* session);
  void ClearRoute();

 private:
  // The loopback delivers this much in one pass.
  static constexpr size_t kRoomOfLoopback = 256 * kKiB;
  static const ReadAccess kNoReads;

  const ReadAccess& read_access() const {
    return session_ != nullptr ? session_->read_access() : kNoReads;
  }
  Connection& Wake() {
    MarkDue();
    return session_->connection();
  }

  PeerObserver& observer_;
  const FabricConfig& fabric_;
  const RouteAddress address_;
  const bool is_loopback_;
  RouteId route_id_ = 0;
  Transport transport_ = Transport::kNone;
  Backlog* backlog_ = nullptr;
  Session* session_ = nullptr;
  size_t awaited_answers_ = 0;
};

}  // namespace weft::gateway
