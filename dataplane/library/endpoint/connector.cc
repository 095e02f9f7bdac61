#include "dataplane/library/endpoint/connector.h"

#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

// A program may close its listener straight after it has accepted, and that news can come first.
constexpr Duration kAcceptGrace = std::chrono::seconds(3);

std::string_view ExplainRejection(uint64_t rejection) {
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

Status Connector::CheckConnectable(ConstBytes data, State wanted) const {
  WEFT_RETURN_IF_ERROR(close_state_.CheckOpen());
  if (bindings_.events() == nullptr) {
    return {ErrorCode::kInvalidArgument,
            Concat("bind an event queue to ", settings_.name, " first: connections report there")};
  }
  if (data.size() > kMaxConnectionData || (data.data() == nullptr && !data.empty())) {
    return {ErrorCode::kInvalidArgument,
            Concat("private data has ", kMaxConnectionData, " bytes at most, and is not null; got ",
                   data.size())};
  }
  if (connection_.state == wanted) return {};
  if (wanted == State::kListening) {
    return {ErrorCode::kInvalidArgument, Concat(settings_.name, " is not listening")};
  }
  return {ErrorCode::kBusy, Concat(settings_.name, " listens already, or has had a connection")};
}

Status Connector::Listen() {
  WEFT_RETURN_IF_ERROR(CheckConnectable({}, State::kNone));
  connection_.state = State::kListening;
  return {};
}

Status Connector::Connect(const Address& listener, ConstBytes data) {
  return Call(listener, RecordKind::kConnect, RandomId(), data);
}

Status Connector::Accept(const ConnectionRequest& request, ConstBytes data) {
  return Call(request.from, RecordKind::kAccepted, request.number, data);
}

Status Connector::Reject(const ConnectionRequest& request, ConstBytes data) {
  return Call(request.from, RecordKind::kRejected, request.number, data);
}

Status Connector::Call(const Address& address, RecordKind kind, uint64_t number, ConstBytes data) {
  const bool rejects = kind == RecordKind::kRejected;
  WEFT_RETURN_IF_ERROR(CheckConnectable(data, rejects ? State::kListening : State::kNone));
  WEFT_ASSIGN_OR_RETURN(PeerState* const found, peers_.FindOrAdd(EndpointAddress::From(address)));
  PeerState& peer = *found;
  if (!rejects) {
    connection_ = {.state = kind == RecordKind::kConnect ? State::kConnecting : State::kAccepting,
                   .peer = peer.handle,
                   .number = number};
    if (!peer.lost.ok()) End(peers_.WhyUnusable(peer.handle));
  }
  backlog_.SendReply(peer, kind, {.your_id = number}, data);
  return {};
}

void Connector::OnRequest(PeerState& peer, uint64_t number, ConstBytes data) {
  const bool listening = connection_.state == State::kListening && !close_state_.closing();
  if (!listening || bindings_.events()->full()) {
    const Rejection why = listening ? Rejection::kQueueFull : Rejection::kNotListening;
    backlog_.SendReply(peer, RecordKind::kRejected,
                       {.your_id = number, .value = static_cast<uint64_t>(why)});
    return;
  }
  backlog_.SendReply(peer, RecordKind::kQueued, {.your_id = number});
  reports_.Emit({.kind = Event::Kind::kConnectionRequest,
                 .request = {peer.address.ToPublic(), number},
                 .data = {data.begin(), data.end()}},
                &peer);
}

void Connector::OnRecord(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes data) {
  if (close_state_.closed()) return;
  if (kind == RecordKind::kConnect) {
    OnRequest(peer, reply.your_id, data);
    return;
  }
  const State awaiting = kind == RecordKind::kConfirmed ? State::kAccepting : State::kConnecting;
  const bool ours = connection_.state == awaiting && connection_.number == reply.your_id;
  if (kind == RecordKind::kAccepted) {
    backlog_.SendReply(peer, RecordKind::kConfirmed,
                       {.your_id = reply.your_id, .value = ours ? 1U : 0U});
  } else if (peer.handle != connection_.peer) {
    return;
  }
  if (!ours) return;

  if (kind == RecordKind::kQueued) {
    connection_.queued = true;
  } else if (kind == RecordKind::kRejected) {
    End({ErrorCode::kRejected, Concat(peer.name, ExplainRejection(reply.value))}, data);
  } else if (kind == RecordKind::kConfirmed && reply.value == 0) {
    End({ErrorCode::kRejected, Concat(peer.name, " no longer wants the connection")});
  } else {
    connection_ = {.state = State::kConnected, .peer = peer.handle};
    reports_.Emit({.kind = Event::Kind::kConnected, .data = {data.begin(), data.end()}}, &peer);
  }
}

void Connector::OnTrouble(PeerState& peer, const Status& cause) {
  const bool may_be_accepted = connection_.queued && cause.code() == ErrorCode::kPeerGone;
  if (may_be_accepted) {
    connection_.listener_lost = cause;
    connection_.give_up = Now() + kAcceptGrace;
    return;
  }
  // Should the other end come back into reach, it must not take the connection for alive.
  if (connection_.state != State::kConnecting) peers_.MarkLost(peer, cause);
  End(cause);
}

void Connector::End(const Status& cause, ConstBytes data) {
  const bool connected = connection_.state == State::kConnected;
  PeerState* peer = peers_.Find(connection_.peer);
  Event event{.kind = connected ? Event::Kind::kDisconnected : Event::Kind::kConnectFailed,
              .status = cause,
              .data = {data.begin(), data.end()}};
  // An attempt that failed may be made again.
  connection_ = {.state = connected ? State::kEnded : State::kNone};
  if (!connected) reports_.CountError(event.status);
  reports_.Emit(std::move(event), peer);
}

}  // namespace weft
