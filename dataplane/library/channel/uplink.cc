#include "dataplane/library/channel/uplink.h"

#include <utility>

#include "dataplane/formats/ring_pages.h"
#include "dataplane/library/channel/mailbox.h"

namespace weft {
namespace {

constexpr Duration kRetryInterval = std::chrono::milliseconds(10);

}  // namespace

Uplink::Uplink(UplinkEvents& events, UplinkLayout layout, int memory_fd, int doorbell,
               std::string endpoint_name)
    : down_(layout.down_ring()),
      up_(layout.up_ring()),
      doorbell_(&layout.header().gateway_sleep_flag, doorbell),
      events_(events),
      layout_(layout),
      memory_fd_(memory_fd),
      endpoint_name_(std::move(endpoint_name)),
      outbox_(layout.outbox(), memory_fd, UplinkLayout::kOutboxOffset),
      staging_(layout, memory_fd),
      offers_(layout),
      copier_(events, up_, staging_, offers_),
      atomics_(events, up_) {
  sleep_flag().Adopt();
}

LibraryRoute* Uplink::RouteTo(const IpPort& gateway) {
  if (const auto known = routes_.find(gateway); known != routes_.end()) return &known->second;
  if (routes_.size() >= kMaxRoutes) return nullptr;
  if (routes_.empty()) RingPages(layout_).AllocateRest(memory_fd_);
  LibraryRoute& route = routes_[gateway];
  route.gateway = gateway;
  return &route;
}

void Uplink::Open(LibraryRoute& route) {
  if (route.id != 0 || std::exchange(route.requested, true)) return;
  if (connected_) to_request_.Include(route);
}

size_t Uplink::Poll(size_t most) {
  const size_t drained = Drain(most);
  return drained + Submit();
}

size_t Uplink::Submit() {
  size_t work = 0;
  while (LibraryRoute* route = to_request_.first()) {
    if (!up_.Write(UplinkKind::kOpenRoute, RouteRequest{route->gateway})) break;
    to_request_.Remove(*route);
    ++work;
  }
  work += copier_.Issue();
  work += atomics_.Issue();
  while (RemoteChannel* channel = behind_.first()) {
    if (!channel->CatchUp()) break;
    behind_.Remove(*channel);
    ++work;
  }
  // A replay that fills the ring has written without counting as work.
  if (work != 0 || !behind_.empty()) doorbell_.RingIfAsleep();
  return work;
}

size_t Uplink::Drain(size_t most) {
  size_t count = 0;
  RingRecord record;
  for (bool more = true; more && count < most; ++count) {
    if (down_.Peek(record) != RingReader::Peeked::kRecord) break;
    more = Dispatch(record);
    down_.Pop(record);
  }
  if (count != 0) {
    down_.Release();
    doorbell_.RingIfAsleep();
  }
  return count;
}

bool Uplink::Dispatch(const RingRecord& record) {
  const auto kind = static_cast<UplinkKind>(record.kind);
  ConstBytes payload = record.payload;
  switch (kind) {
    case UplinkKind::kData:
    case UplinkKind::kSignal:
    case UplinkKind::kPeerGone:
    case UplinkKind::kFlushed: {
      ChannelHeader header;
      if (!Take(payload, header)) break;
      RemoteChannel* channel =
          ChannelOf(header, kind == UplinkKind::kData || kind == UplinkKind::kSignal);
      if (channel == nullptr) {
        if (kind == UplinkKind::kSignal && connected_) RemoteChannel::Refuse(up_, header);
        break;
      }
      if (kind == UplinkKind::kData) return channel->OnData(header, payload);
      if (kind == UplinkKind::kSignal) channel->OnSignal(header, payload);
      if (kind == UplinkKind::kPeerGone) channel->OnPeerGone(header);
      if (kind == UplinkKind::kFlushed) channel->OnFlushed(header);
      break;
    }
    case UplinkKind::kDone:
      if (CommandResult result; Take(payload, result)) copier_.OnResult(result);
      break;
    case UplinkKind::kAtomicDone:
      if (AtomicResult result; Take(payload, result)) atomics_.OnResult(result, payload);
      break;
    case UplinkKind::kHello:
      ++hellos_;
      OnGatewayChanged(true);
      break;
    case UplinkKind::kRouteUp:
    case UplinkKind::kRouteDown:
    case UplinkKind::kRouteFailed:
      OnRouteNotice(kind, payload);
      break;
    default:  // From a newer gateway, which sends nothing that we must understand.
      break;
  }
  return true;
}

RemoteChannel* Uplink::ChannelOf(const ChannelHeader& header, bool create) {
  if (last_channel_ != nullptr && last_channel_->Serves(header)) return last_channel_;
  const auto route = routes_up_.find(header.route);
  if (route == routes_up_.end()) return nullptr;
  const auto channel = route->second->channels.find(header.peer);
  if (channel != route->second->channels.end()) return last_channel_ = channel->second;
  return create ? events_.OnNewRemotePeer(route->second->gateway, header.peer) : nullptr;
}

void Uplink::OnRouteNotice(UplinkKind kind, ConstBytes payload) {
  RouteNotice notice;
  LibraryRoute* route = Take(payload, notice) ? RouteTo(notice.gateway) : nullptr;
  if (route == nullptr || (kind == UplinkKind::kRouteUp && notice.route == route->id)) return;
  SetDown(*route);
  route->requested = true;
  if (kind == UplinkKind::kRouteUp) {
    route->id = notice.route;
    route->transport = notice.transport;
    route->paused = route->atomics_paused = false;
    routes_up_[route->id] = route;
    for (const auto& [id, channel] : route->channels) channel->OnRouteUp();
  } else if (kind == UplinkKind::kRouteFailed) {
    const ErrorCode code =
        notice.error == ErrorCode::kOk ? ErrorCode::kPeerUnreachable : notice.error;
    Fail(*route, {code, {reinterpret_cast<const char*>(payload.data()), payload.size()}});
  }
}

void Uplink::SetDown(LibraryRoute& route) { routes_up_.erase(std::exchange(route.id, 0)); }

void Uplink::Fail(LibraryRoute& route, const Status& cause) {
  route.requested = false;
  route.failed_at = RoughlyNow();
  to_request_.Exclude(route);
  for (const auto& [id, channel] : route.channels) channel->OnRouteFailed(cause);
  events_.OnRouteFailed(route, cause);
}

void Uplink::OnGatewayChanged(bool connected) {
  connected_ = connected;
  for (auto& [gateway, route] : routes_) {
    SetDown(route);
    to_request_.Exclude(route);
    if (connected && route.requested) to_request_.PushBack(route);
  }
  copier_.OnGatewayChanged(connected);
  atomics_.OnGatewayChanged();
}

void Uplink::CatchUp() {
  // One lap at most, as peers could keep the ring full for ever.
  const uint64_t start = down_.position();
  while (down_.position() - start < UplinkLayout::kDownRingBytes && Drain() != 0) continue;
}

void Uplink::Disconnect() {
  outbox_.Freeze();
  CatchUp();
  OnGatewayChanged(false);
}

Instant Uplink::Tick(Instant now, Instant gateway_deadline) {
  copier_.Tick();
  atomics_.Tick();
  if (gateway_deadline != kNever) {
    // What the old gateway left still counts. A kHello among it may be from a living successor,
    // which came after the deadline was read; the mailbox will say so if it has gone too.
    const uint32_t hellos = hellos_;
    CatchUp();
    if (hellos != hellos_) return now;
    if (connected_) OnGatewayChanged(false);
    if (now < gateway_deadline) return gateway_deadline;
    for (auto& [gateway, route] : routes_) {
      if (route.requested) Fail(route, GatewayGone());
    }
  }
  return copier_.has_work() || atomics_.has_work() ? now + kRetryInterval : kNever;
}

}  // namespace weft
