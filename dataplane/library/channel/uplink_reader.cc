#include "dataplane/library/channel/uplink_reader.h"

#include "dataplane/formats/uplink_room.h"
#include "dataplane/library/channel/mailbox.h"
#include "dataplane/library/channel/remote_channel.h"

namespace weft {

size_t UplinkReader::Drain(UplinkListener& listener, size_t most) {
  const uint64_t start = ring_.position();
  size_t count = 0;
  RingRecord record;
  for (bool more = true; more && count < most; ++count) {
    if (ring_.Peek(record) != RingReader::Peeked::kRecord) break;
    more = Dispatch(listener, record);
    ring_.Pop(record);
  }
  if (count != 0) {
    ring_.Release();
    if (MayUnblockWriter(start, ring_.position())) writer_.WakeGateway();
  }
  return count;
}

void UplinkReader::DrainAll(UplinkListener& listener) {
  // This reads one lap at most, as peers could keep the ring full for ever.
  const uint64_t end = ring_.position() + UplinkLayout::kDownRingBytes;
  while (ring_.position() < end && Drain(listener) != 0) continue;
}

bool UplinkReader::Dispatch(UplinkListener& listener, const RingRecord& record) {
  const auto kind = static_cast<UplinkKind>(record.kind);
  ConstBytes payload = record.payload;
  ChannelHeader header;
  const auto known_channel = [&] {
    return Take(payload, header) ? routes_.FindChannel(header.route, header.peer) : nullptr;
  };
  switch (kind) {
    case UplinkKind::kData:
      if (!Take(payload, header)) break;
      if (RemoteChannel* channel = FindOrOpenChannel(listener, header)) {
        return channel->OnData(listener, header, payload);
      }
      break;
    case UplinkKind::kSignal:
      if (!Take(payload, header)) break;
      if (RemoteChannel* channel = FindOrOpenChannel(listener, header)) {
        channel->OnSignal(listener, header, payload);
      } else if (routes_.connected()) {
        RemoteChannel::Refuse(writer_.ring(), header);
      }
      break;
    case UplinkKind::kPeerGone:
      if (RemoteChannel* channel = known_channel()) channel->OnPeerGone(listener, header);
      break;
    case UplinkKind::kFlushed:
      if (RemoteChannel* channel = known_channel()) channel->OnFlushed(header);
      break;
    case UplinkKind::kDone:
      if (CommandResult result; Take(payload, result)) listener.OnCommandResult(result);
      break;
    case UplinkKind::kAtomicDone:
      if (AtomicResult result; Take(payload, result)) listener.OnAtomicResult(result, payload);
      break;
    case UplinkKind::kRoundTrip:
      if (RoundTripNotice notice; Take(payload, notice)) routes_.SetRoundTrip(notice);
      break;
    case UplinkKind::kLanded: {
      const RemoteChannel* channel = known_channel();
      if (EarlyNotice notice; Take(payload, notice)) {
        listener.OnEarlyNotice(channel != nullptr ? channel->PeerIfReceived(notice.mark) : nullptr,
                               notice);
      }
      break;
    }
    case UplinkKind::kHello:
      ++gateways_seen_;
      OnGatewayChanged(listener, true);
      break;
    case UplinkKind::kRouteUp:
    case UplinkKind::kRouteDown:
    case UplinkKind::kRouteFailed:
      OnRouteNotice(listener, kind, payload);
      break;
    default:  // A newer gateway sends nothing that we must understand.
      break;
  }
  return true;
}

RemoteChannel* UplinkReader::FindOrOpenChannel(UplinkListener& listener,
                                               const ChannelHeader& header) {
  if (RemoteChannel* known = routes_.FindChannel(header.route, header.peer)) return known;
  const LibraryRoute* route = routes_.FindUp(header.route);
  return route != nullptr ? listener.OnNewRemotePeer(route->gateway, header.peer) : nullptr;
}

void UplinkReader::OnRouteNotice(UplinkListener& listener, UplinkKind kind, ConstBytes payload) {
  RouteNotice notice;
  if (!Take(payload, notice)) return;
  LibraryRoute* route = routes_.FindOrAdd(notice.gateway, notice.shard);
  if (route == nullptr) return;
  if (kind == UplinkKind::kRouteDown) {
    routes_.SetDown(*route);
  } else if (kind == UplinkKind::kRouteFailed) {
    const ErrorCode code =
        notice.error == ErrorCode::kOk ? ErrorCode::kPeerUnreachable : notice.error;
    FailRoute(listener, *route,
              {code, {reinterpret_cast<const char*>(payload.data()), payload.size()}});
  } else if (notice.route != route->id) {
    routes_.SetUp(*route, notice.route, notice.transport);
    listener.OnRouteUp(*route);
    for (const auto& [id, channel] : route->channels) channel->OnRouteUp();
  }
}

void UplinkReader::FailRoute(UplinkListener& listener, LibraryRoute& route, const Status& cause) {
  routes_.SetFailed(route);
  for (const auto& [id, channel] : route.channels) channel->OnRouteFailed(listener, cause);
  listener.OnRouteFailed(route, cause);
}

void UplinkReader::OnGatewayChanged(UplinkListener& listener, bool connected) {
  routes_.OnGatewayChanged(connected);
  listener.OnGatewayChanged(connected);
}

void UplinkReader::Disconnect(UplinkListener& listener) {
  writer_.outbox().Freeze();
  DrainAll(listener);
  OnGatewayChanged(listener, false);
}

std::optional<Instant> UplinkReader::AwaitGateway(UplinkListener& listener, Instant now,
                                                  Instant deadline) {
  // What the old gateway left still counts. A kHello among it may be from a living successor,
  // which came after the deadline was read. The mailbox will say so if that one has gone too.
  const uint32_t seen = gateways_seen_;
  DrainAll(listener);
  if (seen != gateways_seen_) return now;
  if (routes_.connected()) OnGatewayChanged(listener, false);
  if (now < deadline) return deadline;
  for (auto& [key, route] : routes_.all()) {
    if (route.requested) FailRoute(listener, route, GatewayGone());
  }
  return std::nullopt;
}

}  // namespace weft
