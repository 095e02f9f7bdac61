#include "dataplane/gateway/bulk/outgoing_atomics.h"

#include <algorithm>
#include <vector>

#include "dataplane/transport/connection_types.h"

namespace weft::gateway {
namespace {

static_assert(sizeof(AtomicMessage) + OutgoingAtomics::kMaxBody <= kMaxMessageSize);

bool IsAtomicResult(ErrorCode error) {
  using enum ErrorCode;
  constexpr ErrorCode kResults[] = {kOk,         kTryAgain,         kOutcomeUnknown,
                                    kInvalidKey, kPermissionDenied, kOutOfRange,
                                    kDataLoss,   kInvalidArgument,  kPeerGone};
  return std::ranges::find(kResults, error) != std::end(kResults);
}

void FinishAtomic(Uplink& uplink, const AtomicResult& result, ConstBytes values = {}) {
  uplink.Notify(UplinkKind::kAtomicDone, AsBytes(result), values);
}

}  // namespace

void OutgoingAtomics::Submit(Uplink& uplink, const AtomicCommand& command, ConstBytes body) {
  if (!uplink.AcceptCommand()) return;
  if (!Includes(uplink.capabilities(), Capabilities::kAtomics)) {
    return FinishAtomic(uplink, {.id = command.id, .error = ErrorCode::kPermissionDenied});
  }
  const AtomicMessage message{.spec = command.spec,
                              .ranges = command.ranges,
                              .request = ++last_request_,
                              .source = uplink.id(),
                              .grantor = command.remote_endpoint,
                              .session = command.session,
                              .serial = command.serial,
                              .settled = command.settled};
  const Route* route = uplink.routes().Find(command.route);
  if (route == nullptr || !route->peer.Send(uplink.id(), AsBytes(message), body)) {
    return FinishAtomic(uplink, {.id = command.id, .error = ErrorCode::kTryAgain});
  }
  awaited_[message.request] = {&route->peer, uplink.id(), command.id};
  route->peer.AwaitAnswer();
  uplink.stats.bytes_sent += body.size();
}

void OutgoingAtomics::OnAnswer(PeerGateway& peer, const AtomicAnswerMessage& answer,
                               ConstBytes values) {
  const auto found = awaited_.find(answer.request);
  if (found == awaited_.end() || found->second.peer != &peer) return;
  const Awaited awaited = found->second;
  awaited_.erase(found);
  peer.StopAwaitingAnswer();
  Uplink* uplink = uplinks_.FindAny(awaited.endpoint);
  if (uplink == nullptr) return;
  if (!IsAtomicResult(answer.error) || values.size() > kMaxAtomicBytes) {
    return FinishAtomic(*uplink, {.id = awaited.command, .error = ErrorCode::kProtocolError});
  }
  uplink->stats.bytes_received += values.size();
  FinishAtomic(*uplink, {.id = awaited.command, .session = answer.session, .error = answer.error},
               values);
}

void OutgoingAtomics::OnRouteDown(PeerGateway& peer) {
  if (!peer.awaits_answers()) return;
  std::vector<RequestId> lost;
  for (const auto& [request, awaited] : awaited_) {
    if (awaited.peer == &peer) lost.push_back(request);
  }
  std::sort(lost.begin(), lost.end());
  for (const RequestId request : lost)
    OnAnswer(peer, {.error = ErrorCode::kTryAgain, .request = request}, {});
}

}  // namespace weft::gateway
