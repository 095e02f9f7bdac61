// A shard of another gateway, or a sibling. It turns handshakes into sessions, one after another,
// and tells the observer and the service what becomes of them. Dialling and Liveness keep its
// timers.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "dataplane/gateway/peer/dialling.h"
#include "dataplane/gateway/peer/liveness.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/gateway/peer/session_index.h"

namespace weft::gateway {

class RemoteGateway final : public PeerGateway, private ConnectionHandler {
 public:
  // All references but the addresses must outlive it.
  RemoteGateway(PollSchedule& schedule, PeerObserver& observer, PeerEventSink& events,
                SessionIndex& index, UdpPort& udp, const FabricConfig& fabric, Tenant& tenant,
                const RouteAddress& address, const LinkAddress& udp_address);
  ~RemoteGateway() override { EndSession({}); }

  RemoteGateway* remote() override { return this; }
  void Hold() override;
  void Release() override;
  void Reconnect(const std::string& cause) override;
  void Fail(Instant now, ErrorCode code, const std::string& problem) override;

  PeerStats stats(Instant now) const;
  // The likely reason why nothing gets through, and the fix.
  std::string Diagnose() const;

  // The service carries these between the two gateways. Both may dial at once.
  HandshakeOffer OfferHandshake();
  HandshakeAnswer AnswerHandshake(Instant now, const HandshakeOffer& offer,
                                  const PreparedPaths& paths);
  void FinishHandshake(Instant now, const HandshakeOffer& offer, const HandshakeAnswer& answer,
                       const PreparedPaths& paths);
  // With `refused`, dialling again would not help, so those who use the peer fail at once.
  void FailDial(Instant now, const Status& cause, bool refused);

  // Takes a run that the index has found to be for this peer.
  void Receive(Instant now, const PacketRun& run, Transport transport);
  void OnLinkEvent(const Link& link, const LinkEvent& event);
  // Ends the connection, and tells the peer that this gateway will be back.
  void SayRestarting(Instant now);

 private:
  std::optional<Instant> Poll(Instant now) override;
  void OnAlarm(Duration lateness) override { liveness_.Excuse(lateness); }

  void OnMessage(const SplitBytes& message) override { observer().OnMessage(*this, message); }
  ErrorCode OnPullData(PullId id, const PullData& data) override {
    return observer().OnPullData(id, data);
  }
  void OnPullDone(PullId id, ErrorCode error) override { observer().OnPullDone(id, error); }
  ErrorCode ReadSource(const PullSource& source, const PullRoom& room) override {
    return observer().ReadSource(*this, source, room);
  }
  void OnSourceRead(const PullSource& source, uint64_t bytes) override {
    observer().OnSourceRead(*this, source, bytes);
  }
  uint64_t AllowPull(PullId id, uint64_t wanted, uint64_t rest) override {
    return observer().AllowPull(id, wanted, rest);
  }

  // Each of these ids is 0 while there is none.
  ConnectionId local_id() const { return session_ != nullptr ? session_->local().id : 0; }
  ConnectionId remote_id() const { return session_ != nullptr ? session_->remote_id() : 0; }
  bool is_choosing() const { return dialling_.state() == Dialling::State::kChoosing; }

  Session& EnsureSession();
  // False, with `trouble_` set, if there is no path to try.
  bool Agree(Instant now, const SealParty& remote, const PreparedPaths& paths);
  // Takes a run that is genuine, as far as can be told.
  void Deliver(Instant now, const PacketRun& run, Transport transport);
  // Returns when the trial is next due.
  Instant PollTrial(Instant now);
  void OnTrialFailed(Instant now);
  void OnConnected(Instant now);
  void PollConnection(Instant now);
  Duration longest_silence() const;
  Instant SilenceDeadline() const;
  // A sibling is silent only while the whole process is stopped.
  Instant GiveUpAt() const { return is_on_node() ? kNever : liveness_.give_up_at(); }
  // Ends the session, and reports `cause` if it was connected.
  void Disconnect(Instant now, const std::string& cause);
  void EndSession(Instant now);
  void GiveUp(Instant now);
  void Report(PeerEvent::Kind kind, const std::string& cause);

  PeerEventSink& events_;
  SessionIndex& index_;
  UdpPort& udp_;
  Tenant& tenant_;
  const LinkAddress udp_address_;

  Dialling dialling_;
  Liveness liveness_;
  ConnectionCounters counters_;  // They run on from one session to the next.
  const uint64_t serial_ = RandomId();
  uint64_t connections_ = 0;
  std::string trouble_;     // Why the last handshake led to no connection.
  std::string last_cause_;  // Why the last connection ended, or why we gave up.
  std::unique_ptr<Session> session_;
};

}  // namespace weft::gateway
