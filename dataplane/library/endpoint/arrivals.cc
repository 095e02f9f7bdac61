#include "dataplane/library/endpoint/arrivals.h"

#include <algorithm>
#include <string>

#include "dataplane/base/text.h"
#include "dataplane/library/channel/remote_channel.h"
#include "dataplane/library/endpoint/pairings.h"

namespace weft {
namespace {

std::string PrintableName(ConstBytes bytes) {
  constexpr size_t kMaxNameBytes = 256;
  std::string text(reinterpret_cast<const char*>(bytes.data()),
                   std::min(bytes.size(), kMaxNameBytes));
  const auto unprintable = [](char c) { return c <= ' ' || c > '~'; };
  std::ranges::replace_if(text, unprintable, '?');
  return text;
}

}  // namespace

bool Arrivals::OnUnusualRecord(PeerState& peer, Transport transport, RecordKind kind,
                               ConstBytes record) {
  if (!peer.lost.ok()) [[unlikely]] {
    return false;
  }
  const auto flags = static_cast<uint8_t>(static_cast<uint8_t>(kind) & MessageFlags::kAll);
  if (kind == MessageKind(flags)) return to_.receives.OnMessage(peer, transport, flags, record);
  if (kind == RecordKind::kPart) return to_.receives.OnPart(peer, record);
  const bool had_receives = quick_.matchers.has_receives();
  if (!OnControlRecord(peer, kind, record)) {
    peers_.MarkBroken(peer, Concat("a record of kind ", static_cast<int>(kind), " is malformed"));
  }
  return !had_receives || quick_.matchers.has_receives();
}

bool Arrivals::OnControlRecord(PeerState& peer, RecordKind kind, ConstBytes record) {
  // Takes a struct off the front of the record, and passes it on.
  const auto with = [&]<typename Head>(Head head, auto handle) {
    if (!Take(record, head)) return false;
    handle(head);
    return true;
  };
  switch (kind) {
    case RecordKind::kEnvelope:
      return with(Envelope(), [&](const Envelope& head) { to_.receives.OnEnvelope(peer, head); });
    case RecordKind::kAccept:
    case RecordKind::kAcceptRest:
      return with(Reply(), [&](const Reply& head) {
        to_.rendezvous.OnAccepted(peer, head, kind == RecordKind::kAcceptRest);
      });
    case RecordKind::kPiece:
      return with(Piece(), [&](const Piece& head) { to_.rendezvous.OnPiece(peer, head); });
    case RecordKind::kReturned:
      return with(Reply(), [&](const Reply& head) { to_.rendezvous.OnReturned(peer, head); });
    case RecordKind::kAbort:
      return with(Reply(), [&](const Reply& head) {
        to_.request_server.OnAborted(peer, head.my_id);
        if (!to_.receives.DropEnvelope(peer, head)) to_.rendezvous.OnAborted(peer, head);
      });
    case RecordKind::kName:
      return OnName(peer, record);
    case RecordKind::kRanges: {
      uint64_t id = 0;
      return Take(record, id) && RequestServer::OnRanges(peer, id, kRangesPerRecord, record);
    }
    case RecordKind::kRequest: {
      Request request;
      return Take(record, request) &&
             (close_state_.closed() || to_.request_server.OnRequest(peer, request, record));
    }
    case RecordKind::kDone:
      return with(Reply(), [&](const Reply& head) { to_.requests.OnDone(peer, head, record); });
    case RecordKind::kConnect:
    case RecordKind::kQueued:
    case RecordKind::kRejected:
    case RecordKind::kAccepted:
    case RecordKind::kConfirmed:
      return record.size() <= sizeof(Reply) + kMaxConnectionData &&
             with(Reply(),
                  [&](const Reply& head) { to_.connector.OnRecord(peer, kind, head, record); });
    case RecordKind::kPart:
    case RecordKind::kMessage:
      break;
  }
  return false;
}

bool Arrivals::OnName(PeerState& peer, ConstBytes record) const {
  uint64_t version = 0;
  // The gateway names the peers that it pairs.
  if (peer.local != nullptr || !Take(record, version) || version != kRecordsVersion) return false;
  // A name that the gateways resolved is worth more than the peer's own word.
  if (peer.resolved) return true;
  const IpPort& gateway = peer.address.gateway;
  peer.name = (gateway == settings_.address.gateway ? "" : gateway.ToString() + "/") +
              PrintableName(record);
  return true;
}

void Arrivals::OnPeerLostInDoubt(PeerState& peer, bool has_sent_records) {
  // The doubt matters only to an endpoint that listens to this peer.
  if (!has_sent_records && peer.unfinished_receives == 0) return peers_.MarkLost(peer, PeerGone());
  peers_.MarkLost(peer, {ErrorCode::kPeerGone,
                         Concat(PeerGone().message(),
                                ", and its last messages may be lost, as its gateway has restarted "
                                "or could not reach this node")});
}

RemoteChannel* Arrivals::OnNewRemotePeer(const IpPort& gateway, EndpointId id) {
  if (close_state_.closed()) return nullptr;
  const Result<PeerState*> peer = peers_.FindOrAdd(gateway, id, false);
  if (!peer.ok()) return nullptr;
  if ((*peer)->local == nullptr) return static_cast<RemoteChannel*>((*peer)->channel.get());
  peers_.MarkLost(**peer, PoliciesDiffer());
  return nullptr;
}

void Arrivals::OnRouteUp(const LibraryRoute& route) {
  to_.copies.Resume(route);
  to_.atomics.Resume(route);
}

void Arrivals::OnRouteFailed(const LibraryRoute& route, const Status& cause) {
  if (operations_.unfinished_sends() == 0) return;
  operations_.ForEach([&](Op& op) {
    const bool on_route = op.way() == OpRma::Way::kGateway && op.rma->route == &route;
    if (on_route && op.stage != Op::Stage::kTriggered) endings_.Fail(op, cause);
  });
}

void Arrivals::OnCommandResult(const CommandResult& result) { to_.copies.OnResult(*this, result); }

void Arrivals::OnAtomicResult(const AtomicResult& result, ConstBytes fetched) {
  if (const std::optional<uint64_t> op = to_.atomics.OnResult(result)) {
    to_.region_operations.OnAtomicDone(*operations_.Find(*op), result.error, fetched);
  }
}

void Arrivals::OnEarlyNotice(PeerState* peer, const EarlyNotice& notice) {
  const bool listens = peer != nullptr && peer->lost.ok() && !close_state_.closed();
  to_.request_server.OnEarlyNotice(listens ? peer : nullptr, notice);
}

void Arrivals::OnGatewayChanged(bool connected) {
  to_.copies.OnGatewayChanged(*this, connected);
  to_.atomics.OnGatewayChanged();
}

void Arrivals::OnCopied(const CopyRequest& copy, ErrorCode error) {
  Op& op = *operations_.Find(copy.op);
  if (op.failed()) return;
  op.outcome.transport = copy.route->transport;
  if (op.way() == OpRma::Way::kGateway) return to_.region_operations.OnCopied(op, copy, error);
  // Any other operation's copy is of a peer's loan.
  PeerState& peer = *peers_.Find(op.peer);
  if (error == ErrorCode::kOk) {
    to_.rendezvous.OnFetched(peer, op, {copy.remote_key, copy.remote_offset, copy.length});
  } else if (error == ErrorCode::kInvalidKey) {
    to_.rendezvous.OnLoanWithdrawn(peer, op);
  } else {
    endings_.Fail(op, GatewayFailure(error, false), Endings::Tell::kPeer);
  }
}

}  // namespace weft
