#include "dataplane/gateway/bulk/pings.h"

#include <utility>

#include "dataplane/gateway/bulk/copy.h"

namespace weft::gateway {

RequestId Pings::Start(Instant now, PeerGateway& peer, Done done, EndpointId owner) {
  const RequestId id = ++last_request_;
  Ping& ping = pings_[id] = {.peer = &peer, .owner = owner, .done = std::move(done)};
  peer.AwaitAnswer();
  peer.Hold();
  if (peer.up()) Send(now, id, ping);
  return id;
}

void Pings::Send(Instant now, RequestId id, Ping& ping) {
  ping.sent_at = now;
  const PingMessage message{.request = id};
  if (ping.owner == PeerGateway::kGateway || !ping.peer->Send(ping.owner, AsBytes(message))) {
    ping.peer->SendSurely(AsBytes(message));
  }
}

void Pings::OnPing(PeerGateway& peer, const PingMessage& message) {
  peer.SendSurely(AsBytes(ResultMessage{.request = message.request}));
}

void Pings::OnResult(Instant now, const PeerGateway& peer, const ResultMessage& message) {
  const auto found = pings_.find(message.request);
  if (found == pings_.end() || found->second.peer != &peer) return;
  if (message.error != ErrorCode::kOk) {
    return End(message.request, DescribeResult(peer.address(), VettedResult(message.error)));
  }
  End(message.request, PingReply{.round_trip = now - found->second.sent_at,
                                 .transport = peer.transport(),
                                 .mtu = peer.mtu(),
                                 .fallback = peer.fallback()});
}

void Pings::OnRouteUp(Instant now, const PeerGateway& peer) {
  for (auto& [id, ping] : pings_) {
    if (ping.peer == &peer) Send(now, id, ping);
  }
}

void Pings::OnRouteDown(const PeerGateway& peer, const Status& cause) {
  for (auto next = pings_.begin(); next != pings_.end();) {
    const auto& [id, ping] = *next++;
    if (ping.peer != &peer) continue;
    End(id, cause.ok() ? DescribeResult(peer.address(), ErrorCode::kTryAgain) : cause);
  }
}

void Pings::FailAll(const Status& cause) {
  while (!pings_.empty()) End(pings_.begin()->first, cause);
}

void Pings::End(RequestId id, Result<PingReply> result) {
  const auto ended = pings_.extract(id);
  if (ended.empty()) return;
  ended.mapped().peer->StopAwaitingAnswer();
  ended.mapped().peer->Release();
  ended.mapped().done(std::move(result));
}

}  // namespace weft::gateway
