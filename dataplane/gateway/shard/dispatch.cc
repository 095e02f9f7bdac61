#include "dataplane/gateway/shard/dispatch.h"

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// One up ring gets this much of a pass, which is a thousand small records or about one full burst
// of large ones.
constexpr size_t kUpRingBytesPerPass = 64 * kKiB;

// Takes a Head off the front of `bytes` and passes it to `handle`, which finds the rest still in
// `bytes`. Returns false, and calls nothing, if they are too few.
template <typename Head, typename Handle>
[[gnu::always_inline]] inline bool With(ConstBytes& bytes, Handle handle) {
  Head head;
  if (!Take(bytes, head)) return false;
  handle(head);
  return true;
}

}  // namespace

void RecordDispatcher::Serve(Instant now, Uplink& uplink) {
  if (sent_.IsOpenTo(now, *uplink.share())) [[likely]] {
    sent_.Charge(now, *uplink.share(), Drain(now, uplink, kUpRingBytesPerPass));
  } else {
    AwaitTurn(uplink);
  }
}

void RecordDispatcher::AwaitTurn(Uplink& uplink) {
  if (!uplink.queue_entry.serve) {
    uplink.queue_entry.serve = [this, &uplink](Instant now, uint64_t most) {
      const uint64_t bytes = Drain(now, uplink, std::min<uint64_t>(most, kUpRingBytesPerPass));
      if (uplink.has_records()) sent_.Add(uplink.queue_entry);
      return bytes;
    };
  }
  sent_.Add(uplink.queue_entry);
}

uint64_t RecordDispatcher::DrainAll(Instant now, Uplink& uplink) {
  uplink.queue_entry.Withdraw();
  return Drain(now, uplink, UINT64_MAX);
}

[[gnu::always_inline]] inline bool RecordDispatcher::Dispatch(Instant now, Uplink& uplink,
                                                              UplinkKind kind, ConstBytes bytes) {
  using enum UplinkKind;
  const auto forward = [&](const ChannelHeader& header) {
    forwarder_.Forward(now, uplink, kind, header, bytes);
  };
  switch (kind) {
    case kData:
    case kSignal:
    case kFlush:
      return bytes.size() <= sizeof(ChannelHeader) + kMaxChannelPayload &&
             With<ChannelHeader>(bytes, forward);
    case kKept:
      return bytes.size() == sizeof(ChannelHeader) + sizeof(KeptRecord) &&
             With<ChannelHeader>(bytes, forward);
    case kOpenRoute:
      return With<RouteRequest>(bytes, [&](auto& r) { relay_.OpenRoute(now, uplink, r); });
    case kPull:
      return With<CopyCommand>(bytes, [&](auto& c) { bulk_.copies.Pull(uplink, c); });
    case kPush:
      return With<CopyCommand>(bytes, [&](auto& c) { bulk_.copies.Push(uplink, c, bytes); });
    case kWrite: {
      WriteCommand command;
      return Take(bytes, command) && bulk_.copies.Write(uplink, command, bytes);
    }
    case kList:
      return bulk_.lists.OnRecord(uplink, bytes);
    case kAtomic:
      return bytes.size() <= sizeof(AtomicCommand) + OutgoingAtomics::kMaxBody &&
             With<AtomicCommand>(bytes,
                                 [&](auto& c) { bulk_.outgoing_atomics.Submit(uplink, c, bytes); });
    case kCancel:
      return With<CancelCommand>(bytes, [&](auto& c) { bulk_.copies.Cancel(now, uplink, c.id); });
    case kFence:
      return With<FenceCommand>(bytes, [&](auto& c) { bulk_.Fence(uplink, c.id); });
    case kLease:
      return With<LeaseAhead>(bytes, [&](auto& r) { bulk_.SendLeaseAhead(uplink, r); });
    case kHello:
    case kRouteUp:
    case kRouteDown:
    case kRouteFailed:
    case kPeerGone:
    case kFlushed:
    case kDone:
    case kAtomicDone:
    case kRoundTrip:
    case kLanded:
      break;  // Only a gateway writes these.
  }
  return false;
}

uint64_t RecordDispatcher::Drain(Instant now, Uplink& uplink, uint64_t budget) {
  const uint64_t bytes = uplink.Drain(budget, [&](const RingRecord& record) {
    if (Dispatch(now, uplink, static_cast<UplinkKind>(record.kind), record.payload)) return;
    uplink.Break(Concat("it wrote a record of kind ", int{record.kind}, " with ",
                        record.payload.size(),
                        " bytes, which the uplink's protocol does not have"));
  });
  uplink.share()->Count(Direction::kSent, bytes);
  return bytes;
}

[[gnu::always_inline]] inline bool MessageDispatcher::Dispatch(PeerGateway& peer, MessageType type,
                                                               ConstBytes bytes) {
  using enum MessageType;
  switch (type) {
    case kData:
    case kSignal:
      return With<RecordMessage>(bytes, [&](auto& m) { relay_.Deliver(now_, peer, m, bytes); });
    case kFlush:
      return With<FlushMessage>(bytes, [&](auto& m) { relay_.OnFlush(now_, peer, m); });
    case kFlushed:
      return With<FlushedMessage>(bytes, [&](auto& m) { relay_.OnFlushed(peer, m); });
    case kGone:
      return With<GoneMessage>(bytes, [&](auto& m) { OnGone(peer, m); });
    case kWatch:
      return With<WatchMessage>(bytes, [&](auto& m) { relay_.OnWatch(peer, m); });
    case kResend:
      return With<ResendMessage>(bytes, [&](auto& m) { relay_.OnResend(peer, m); });
    case kWrite:
      return With<WriteMessage>(bytes, [&](auto& m) { bulk_.copies.OnWrite(peer, m, bytes); });
    case kPush:
      return With<PushMessage>(bytes, [&](auto& m) { bulk_.copies.OnPush(peer, m, bytes); });
    case kList:
      return With<ListMessage>(bytes, [&](auto& m) { bulk_.lists.OnMessage(peer, m, bytes); });
    case kListDone:
      return With<ListDoneMessage>(bytes, [&](auto& m) { bulk_.lists.Drop(peer, m.request); });
    case kCancel:
      return With<CancelMessage>(bytes, [&](auto& m) { bulk_.copies.OnCancel(peer, m); });
    case kPing:
      return With<PingMessage>(bytes, [&](auto& m) { Pings::OnPing(peer, m); });
    case kResult:
      return With<ResultMessage>(bytes, [&](auto& m) { bulk_.OnResult(now_, peer, m); });
    case kPulled:
      return With<PulledMessage>(bytes, [&](auto& m) { bulk_.copies.OnPulled(peer, m); });
    case kLeaseWanted:
      return With<LeaseWantedMessage>(bytes, [&](auto& m) { bulk_.leases.OnLeaseWanted(peer, m); });
    case kLease:
      return With<LeaseMessage>(bytes, [&](auto& m) { bulk_.by_read.OnLease(peer, m, bytes); });
    case kLeaseUsed:
      return With<LeaseUsedMessage>(bytes, [&](auto& m) { bulk_.leases.OnLeaseUsed(peer, m); });
    case kLeaseRecall:
      return With<LeaseRecallMessage>(bytes,
                                      [&](auto& m) { bulk_.by_read.OnLeaseRecall(peer, m); });
    case kRails:
      return With<RailsMessage>(bytes, [&](auto& m) { bulk_.rails.OnRails(peer, m, bytes); });
    case kAtomic:
      return With<AtomicMessage>(
          bytes, [&](auto& m) { bulk_.incoming_atomics.OnRequest(peer, m, bytes); });
    case kAtomicAnswer:
      return With<AtomicAnswerMessage>(
          bytes, [&](auto& m) { bulk_.outgoing_atomics.OnAnswer(peer, m, bytes); });
    case kPacing:
      return With<PacingMessage>(
          bytes, [&](auto& m) { bulk_.pull_pacer.SetPeerPaces(&peer, m.paces != 0); });
    case kTurnWanted:
      return With<TurnWantedMessage>(bytes, [&](auto& m) { bulk_.sources.OnTurnWanted(peer, m); });
    case kTurn:
      return With<TurnMessage>(
          bytes, [&](auto& m) { bulk_.pull_pacer.OnTurn(&peer, m.request, m.length); });
  }
  return false;
}

void MessageDispatcher::OnMessage(PeerGateway& peer, const SplitBytes& message) {
  saw_traffic_ = true;
  const ConstBytes bytes = message.Join(joined_);
  if (!bytes.empty()) Dispatch(peer, static_cast<MessageType>(bytes[0]), bytes);
}

void MessageDispatcher::OnGone(PeerGateway& peer, const GoneMessage& message) {
  bulk_.incoming_atomics.sessions().Forget(peer.fabric().id, peer.address(), message.source);
  relay_.OnGone(peer, message);
}

void MessageDispatcher::OnRouteUp(Instant now, PeerGateway& peer) {
  PullSources::AnnouncePacing(peer, shares_.LimitsAnyOf(peer.fabric().id));
  relay_.OnRouteUp(now, peer);
  bulk_.OnRouteUp(now, peer);
}

// The relay's notice goes first, so that a library does not repeat its commands on the stale route.
void MessageDispatcher::OnRouteDown(Instant /*now*/, PeerGateway& peer) {
  relay_.OnRouteDown(peer);
  bulk_.OnRouteDown(peer, {});
}

void MessageDispatcher::OnRouteFailed(Instant /*now*/, PeerGateway& peer, const Status& cause) {
  relay_.OnRouteFailed(peer, cause);
  bulk_.OnRouteDown(peer, cause);
}

ErrorCode MessageDispatcher::OnPullData(PullId id, const PullData& data) {
  saw_traffic_ = true;
  return bulk_.by_sends.OnPullData(id, data);
}

uint64_t MessageDispatcher::AllowPull(PullId id, uint64_t wanted, uint64_t rest) {
  return bulk_.by_sends.AllowPull(now_, id, wanted, rest);
}

void MessageDispatcher::OnPullDone(PullId id, ErrorCode error) {
  bulk_.by_sends.OnPullDone(id, error);
}

ErrorCode MessageDispatcher::ReadSource(PeerGateway& peer, const PullSource& source,
                                        const PullRoom& room) {
  saw_traffic_ = true;
  return bulk_.sources.Read(peer, source, room);
}

void MessageDispatcher::OnSourceRead(PeerGateway& peer, const PullSource& source, uint64_t bytes) {
  bulk_.sources.CountSent(peer, source, bytes);
}

}  // namespace weft::gateway
