// One connection between two gateways, with its path, keys and backlog. It lasts from the first
// handshake that names its id until the connection ends. An id never serves two connections, so no
// nonce repeats.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "dataplane/gateway/peer/backlog.h"
#include "dataplane/gateway/peer/path_choice.h"
#include "dataplane/transport/connection.h"
#include "dataplane/transport/sealed_link.h"

namespace weft::gateway {

// The UDP socket as sessions use it. It is to udp what a Port is to an RDMA device.
struct UdpPort {
  explicit UdpPort(Link& socket) : link(socket), resources(socket.receive_capacity()) {}

  std::shared_ptr<Rivals> RivalsAt(const IpPort& peer);

  Link& link;
  TransportResources resources;
  std::map<IpPort, std::weak_ptr<Rivals>> rivals;
  bool wants_seal = false;
  std::unique_ptr<SealWorkspace> seal_workspace;  // It is made for the first sealed session.
};

class Session {
 public:
  enum class Trial : uint8_t { kNoNews, kConnected, kFailed, kCalledOff };
  enum class Ending : uint8_t { kReplaced, kPeerRestarting, kLost };

  // All references must outlive it.
  Session(UdpPort& udp, const FabricConfig& fabric, Tenant& tenant, const RouteAddress& route,
          ConnectionHandler& handler, ConnectionCounters& counters);

  const SealParty& local() const { return local_; }
  // It is 0 until Agree.
  ConnectionId remote_id() const { return remote_id_; }
  // Of the two ends of a handshake, one chooses the transport and the other follows.
  bool chooses() const { return local_.id < remote_id_; }

  // Takes the result of a handshake, in which some candidate has a path, and starts a trial of the
  // paths. If it is connected already, it tries only for a better transport than it has.
  void Agree(Instant now, const SealParty& remote, Candidates candidates);
  bool has_trial() const { return choice_ != nullptr; }
  // Brings `due` forward to when the trial next needs a poll.
  Trial PollTrial(Instant now, Instant& due);
  // Connects on the transport that the peer chose. False if no path of it is known to work.
  bool Follow(Instant now, Transport transport);
  // Says what is wrong with each transport of the trial.
  std::string ExplainTrial() const { return choice_->Explain(Transport::kNone); }

  // Whether what arrives on `transport` must pass through Unseal.
  bool is_sealed_on(Transport transport) const {
    return seal_ != nullptr && transport == Transport::kUdp;
  }
  PacketRun Unseal(const PacketRun& run) { return seal_->Open(run); }
  void Receive(Instant now, const PacketRun& run, Transport transport) {
    if (run.is_trial) [[unlikely]] {
      if (has_trial()) choice_->Receive(run);
    } else if (transport == transport_) {
      connection_->Receive(now, run);
    }
  }
  void OnLinkEvent(const Link& link, const LinkEvent& event);
  // Has the session end at its next poll, for a new one to take its place. The first cause stands.
  void Replace(std::string cause);

  // The rest is for a session that is connected.
  bool connected() const { return connection_.has_value(); }
  Connection& connection() { return *connection_; }
  const Connection& connection() const { return *connection_; }
  Backlog& backlog() { return backlog_; }
  Transport transport() const { return transport_; }
  bool sealed() const { return is_sealed_on(transport_); }
  uint32_t mtu() const;
  // Why a better transport that both policies allow is not in use.
  const std::string& fallback() const { return fallback_; }
  // Its `reads` are null unless bulk can come by RDMA read.
  const ReadAccess& read_access() const { return read_access_; }

  // False if the message has to join the backlog.
  bool TrySend(ConstBytes head, ByteParts body) {
    return backlog_.empty() && connection_->SendParts(head, body);
  }
  void SendBacklog() {
    while (!backlog_.empty() && connection_->SendMessage(backlog_.front())) backlog_.Pop();
  }
  void Transmit(Instant now) {
    SendBacklog();
    if (connection_->NextDeadline() <= now) connection_->Transmit(now, *path_.link, path_.address);
  }
  Instant NextDeadline() const {
    const bool backlog_fits =
        !backlog_.empty() &&
        connection_->message_room() >= static_cast<int64_t>(backlog_.front().size());
    return backlog_fits ? Instant() : connection_->NextDeadline();
  }
  void SayGoodbye(Instant now, GoodbyeReason reason);

  bool must_end() const {
    return connection_->state() != ConnectionState::kOpen || backlog_.overflowed() ||
           !replace_cause_.empty();
  }
  // Once must_end(), this says how and why.
  std::pair<Ending, std::string> ending() const;

 private:
  void Connect(Instant now, const PathChoice::Choice& choice);

  UdpPort& udp_;
  const FabricConfig& fabric_;
  Tenant& tenant_;
  const IpPort& peer_;
  ConnectionHandler& handler_;
  ConnectionCounters& counters_;

  const SealParty local_;
  ConnectionId remote_id_ = 0;
  std::unique_ptr<SealedLink> seal_;
  std::unique_ptr<PathChoice> choice_;
  std::string replace_cause_;

  Path path_;
  Transport transport_ = Transport::kNone;
  std::string fallback_;
  ReadAccess read_access_;
  Backlog backlog_;
  std::optional<Connection>
      connection_;  // It is last, as it uses the resources of the path's port.
};

}  // namespace weft::gateway
