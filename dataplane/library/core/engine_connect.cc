// Connections: a handshake that joins two endpoints by way of a listener, and news of its end.
//
//   client -kConnect-> listener -kQueued-> client <-kAccepted- server <-kConfirmed- client
#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

// A program may close its listener straight after it has accepted, and that news can come first.
constexpr Duration kAcceptGrace = std::chrono::seconds(3);

std::string_view Explain(uint64_t rejection) {
  switch (static_cast<Rejection>(rejection)) {
    case Rejection::kNotListening:
      return " is not listening";
    case Rejection::kQueueFull:
      return " has a full event queue";
    default:
      return " rejected the connection";
  }
}

}  // namespace

Status Engine::CheckConnectable(ConstBytes data, Connection::State wanted) const {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  if (events_ == nullptr) {
    return {ErrorCode::kInvalidArgument,
            Concat("bind an event queue to ", config_.name, " first: connections report there")};
  }
  if (data.size() > kMaxConnectionData || (data.data() == nullptr && !data.empty())) {
    return {ErrorCode::kInvalidArgument,
            Concat("private data has ", kMaxConnectionData, " bytes at most, and is not null; got ",
                   data.size())};
  }
  if (connection_.state == wanted) return {};
  if (wanted == Connection::State::kListening) {
    return {ErrorCode::kInvalidArgument, Concat(config_.name, " is not listening")};
  }
  return {ErrorCode::kBusy, Concat(config_.name, " listens already, or has had a connection")};
}

Status Engine::Listen() {
  if (Status allowed = CheckConnectable({}, Connection::State::kNone); !allowed.ok()) {
    return Refuse(std::move(allowed));
  }
  connection_.state = Connection::State::kListening;
  return {};
}

Status Engine::Connect(const Address& listener, ConstBytes data) {
  return Call(listener, RecordKind::kConnect, RandomId(), data);
}

Status Engine::Accept(const ConnectionRequest& request, ConstBytes data) {
  return Call(request.from, RecordKind::kAccepted, request.number, data);
}

Status Engine::Reject(const ConnectionRequest& request, ConstBytes data) {
  return Call(request.from, RecordKind::kRejected, request.number, data);
}

Status Engine::Call(const Address& address, RecordKind kind, uint64_t number, ConstBytes data) {
  using State = Connection::State;
  const bool rejects = kind == RecordKind::kRejected;
  if (Status allowed = CheckConnectable(data, rejects ? State::kListening : State::kNone);
      !allowed.ok()) {
    return Refuse(std::move(allowed));
  }
  const Result<PeerState*> found = FindOrAdd(EndpointAddress::From(address));
  if (!found.ok()) return Refuse(found.status());
  PeerState& peer = **found;
  if (!rejects) {
    connection_ = {.state = kind == RecordKind::kConnect ? State::kConnecting : State::kAccepting,
                   .peer = peer.handle,
                   .number = number};
    if (!peer.lost.ok()) EndConnection(WhyUnusable(peer.handle));
  }
  SendReply(peer, kind, {.your_id = number}, data);
  if (uplink_.HasWork()) uplink_.Submit();
  return {};
}

void Engine::OnConnectionRequest(PeerState& peer, uint64_t number, ConstBytes data) {
  const bool listening = connection_.state == Connection::State::kListening && closing_.ok();
  if (!listening || events_->full()) {
    const Rejection why = listening ? Rejection::kQueueFull : Rejection::kNotListening;
    SendReply(peer, RecordKind::kRejected,
              {.your_id = number, .value = static_cast<uint64_t>(why)});
    return;
  }
  SendReply(peer, RecordKind::kQueued, {.your_id = number});
  Emit({.kind = Event::Kind::kConnectionRequest,
        .request = {peer.address.ToPublic(), number},
        .data = {data.begin(), data.end()}},
       &peer);
}

void Engine::OnConnectionRecord(PeerState& peer, RecordKind kind, const Reply& reply,
                                ConstBytes data) {
  using State = Connection::State;
  if (!closed_.ok()) return;
  if (kind == RecordKind::kConnect) {
    OnConnectionRequest(peer, reply.your_id, data);
    return;
  }
  const State awaiting = kind == RecordKind::kConfirmed ? State::kAccepting : State::kConnecting;
  const bool ours = connection_.state == awaiting && connection_.number == reply.your_id;
  if (kind == RecordKind::kAccepted) {
    SendReply(peer, RecordKind::kConfirmed, {.your_id = reply.your_id, .value = ours ? 1U : 0U});
  } else if (peer.handle != connection_.peer) {
    return;
  }
  if (!ours) return;

  if (kind == RecordKind::kQueued) {
    connection_.queued = true;
  } else if (kind == RecordKind::kRejected) {
    EndConnection({ErrorCode::kRejected, Concat(peer.name, Explain(reply.value))}, data);
  } else if (kind == RecordKind::kConfirmed && reply.value == 0) {
    EndConnection({ErrorCode::kRejected, Concat(peer.name, " no longer wants the connection")});
  } else {
    connection_ = {.state = State::kConnected, .peer = peer.handle};
    Emit({.kind = Event::Kind::kConnected, .data = {data.begin(), data.end()}}, &peer);
  }
}

void Engine::OnConnectionTrouble(PeerState& peer, const Status& cause) {
  const bool may_be_accepted = connection_.queued && cause.code() == ErrorCode::kPeerGone;
  if (may_be_accepted) {
    connection_.listener_lost = cause;
    connection_.give_up = Now() + kAcceptGrace;
    return;
  }
  // Should the other end come back into reach, it must not take the connection for alive.
  if (connection_.state != Connection::State::kConnecting) OnPeerLost(peer, cause);
  EndConnection(cause);
}

void Engine::EndConnection(const Status& cause, ConstBytes data) {
  const bool connected = connection_.state == Connection::State::kConnected;
  PeerState* peer = Find(connection_.peer);
  Event event{.kind = connected ? Event::Kind::kDisconnected : Event::Kind::kConnectFailed,
              .status = cause,
              .data = {data.begin(), data.end()}};
  // An attempt that failed may be made again.
  connection_ = {.state = connected ? Connection::State::kEnded : Connection::State::kNone};
  if (!connected) CountError(event.status);
  Emit(std::move(event), peer);
}

}  // namespace weft
