// Passes what happens at peer gateways to the part of the engine that it concerns.
#include "dataplane/gateway/shard/shard.h"

namespace weft::gateway {

void Shard::OnRouteUp(Instant /*now*/, PeerGateway& peer) {
  SourcePacer::Announce(peer, shares_.LimitsAnyOf(peer.fabric().id));
  relay_.OnRouteUp(peer);
  Reader::OnRouteUp(peer);
  copier_.OnRouteUp(peer);
  atomics_.OnRouteUp(peer);
}

// The notice goes first, so that a library does not repeat its commands on the stale route.
void Shard::OnRouteDown(Instant /*now*/, PeerGateway& peer) {
  Relay::OnRouteDown(peer);
  source_pacer_.OnRouteDown(peer);
  lender_.OnRouteDown(peer);
  reader_.OnRouteDown(peer);
  copier_.OnRouteDown(peer);
  atomics_.OnRouteDown(peer);
}

void Shard::OnRouteFailed(Instant /*now*/, PeerGateway& peer, const Status& cause) {
  relay_.OnRouteFailed(peer, cause);
  source_pacer_.OnRouteDown(peer);
  lender_.OnRouteDown(peer);
  reader_.OnRouteDown(peer);
  copier_.OnRouteFailed(peer, cause);
  atomics_.OnRouteDown(peer);
}

void Shard::OnMessage(PeerGateway& peer, ConstBytes message) {
  drowsy_ = false;
  if (message.empty()) return;
  if (const auto type = static_cast<MessageType>(message[0]);
      type > MessageType::kWatch && type != MessageType::kResend) {
    if (type >= MessageType::kPacing) return OnPacingMessage(peer, message);
    if (type >= MessageType::kAtomic) return OnAtomicMessage(peer, type, message);
    if (type >= MessageType::kLeaseWanted) return OnLeaseMessage(peer, message);
    if (JobMessage job; Take(message, job)) copier_.OnMessage(peer, job, message);
    return;
  }
  ChannelMessage channel;
  if (!Take(message, channel)) return;
  switch (channel.type) {
    case MessageType::kData:
    case MessageType::kSignal:
      return relay_.Deliver(peer, channel, message);
    case MessageType::kFlush:
      return relay_.OnFlush(peer, channel);
    case MessageType::kFlushed:
      return relay_.OnFlushed(peer, channel);
    case MessageType::kGone:
      atomics_.sessions().Forget(peer.fabric().id, {peer.address(), channel.source});
      return relay_.OnGone(peer, channel);
    case MessageType::kWatch:
      return relay_.OnWatch(peer, channel);
    case MessageType::kResend:
      return relay_.OnResend(peer, channel);
    default:
      return;
  }
}

void Shard::OnAtomicMessage(PeerGateway& peer, MessageType type, ConstBytes message) {
  if (type == MessageType::kAtomic) {
    if (AtomicMessage request; Take(message, request)) atomics_.OnRequest(peer, request, message);
  } else if (type == MessageType::kAtomicAnswer) {
    if (AtomicAnswer answer; Take(message, answer)) atomics_.OnAnswer(peer, answer, message);
  }
}

void Shard::OnPacingMessage(PeerGateway& peer, ConstBytes message) {
  JobMessage head;
  if (!Take(message, head)) return;
  if (head.type == MessageType::kPacing) {
    peer.paces = head.length != 0;
  } else if (head.type == MessageType::kTurn) {
    pull_pacer_.OnTurn(peer, head.job, head.length);
  } else if (head.type == MessageType::kTurnWanted) {
    const PullSource source{
        .name = {head.grantor, head.key, head.job}, .offset = head.offset, .length = head.length};
    source_pacer_.OnWanted(peer, head.job, head.length,
                           head.length == 0 ? nullptr : copier_.ShareOfSource(peer, source));
  }
}

void Shard::OnLeaseMessage(PeerGateway& peer, ConstBytes message) {
  LeaseMessage head;
  if (!Take(message, head)) return;
  switch (head.type) {
    case MessageType::kLeaseWanted:
      return lender_.OnWanted(peer, head.lease, message);
    case MessageType::kLeaseGranted:
      return reader_.OnGranted(peer, head, message);
    case MessageType::kLeaseReturned:
      return lender_.OnReturned(peer, head);
    case MessageType::kLeaseSettled:
      return reader_.OnSettled(peer, head);
    case MessageType::kRails:
      return reader_.OnRails(peer, message);
    default:
      return;
  }
}

ErrorCode Shard::OnPullData(PullId id, const PullData& data) {
  drowsy_ = false;
  return copier_.OnPullData(id, data);
}

uint64_t Shard::AllowPull(PullId id, uint64_t wanted, uint64_t rest) {
  return copier_.AllowPull(id, wanted, rest);
}

void Shard::OnPullDone(PullId id, ErrorCode error) { copier_.OnPullDone(id, error); }

ResolvedSource Shard::ResolveSource(PeerGateway& peer, const PullSource& source) {
  drowsy_ = false;
  const Memory memory = copier_.ResolveSource(peer, source);
  return {.error = memory.error, .data = memory.data};
}

void Shard::OnSourceRead(PeerGateway& peer, const PullSource& source, uint64_t bytes) {
  copier_.OnSourceRead(peer, source, bytes);
}

}  // namespace weft::gateway
