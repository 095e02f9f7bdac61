#include "dataplane/gateway/relay/relay.h"

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

static_assert(sizeof(ChannelMessage) + kMaxChannelPayload <= kMaxMessageSize);

constexpr size_t kMaxCauseBytes = 1024;

ChannelHeader HeaderOf(const ChannelMessage& message, RouteId route) {
  return {.route = route,
          .kind = message.kind,
          .flags = message.flags,
          .peer = message.source,
          .sequence = message.sequence,
          .acknowledged = message.acknowledged};
}

void AnnounceUp(Uplink& uplink, Route& route) {
  const PeerGateway& peer = route.peer;
  uplink.SetRouteId(route, peer.route_id());
  const RouteNotice notice{
      .gateway = peer.address(), .route = route.id, .transport = peer.transport()};
  uplink.Notify(UplinkKind::kRouteUp, AsBytes(notice));
}

void AnnounceFailed(Uplink& uplink, const IpPort& gateway, const Status& cause) {
  const RouteNotice notice{.gateway = gateway, .error = cause.code()};
  const std::string_view text = cause.message().substr(0, kMaxCauseBytes);
  uplink.Notify(UplinkKind::kRouteFailed, AsBytes(notice), std::as_bytes(std::span(text)));
}

// Null past kMaxRoutes.
Route* AddRoute(Uplink& uplink, PeerGateway& peer) {
  if (uplink.routes().size() >= kMaxRoutes) return nullptr;
  peer.users.insert(&uplink);
  peer.Hold();
  return &uplink.AddRoute(peer);
}

void DropRoute(Uplink& uplink, Route& route) {
  route.peer.users.erase(&uplink);
  route.peer.Release();
  uplink.EraseRoute(route);
}

bool Place(Uplink& to, PeerGateway& peer, const ChannelMessage& message, ConstBytes payload) {
  // Adding no route or flow while notices wait keeps a peer from making ever more of them.
  if (to.has_waiting_notices()) [[unlikely]] {
    if (to.WriteWaitingNotices(); to.has_waiting_notices()) return false;
  }
  Route* route = to.FindRoute(peer);
  if (route == nullptr) [[unlikely]] {
    if (route = AddRoute(to, peer); route == nullptr) return false;
    AnnounceUp(to, *route);
  }
  Flow* flow = route->UseFlow(message.source);
  const bool is_data = message.type == MessageType::kData;
  const auto header = [&] { return HeaderOf(message, route->id); };
  if (flow == nullptr ||
      !to.Deliver(is_data ? UplinkKind::kData : UplinkKind::kSignal, header, payload)) {
    return false;
  }
  if (is_data) flow->OnPlaced(message.sequence);
  return true;
}

void ReportGone(Uplink& uplink, const PeerGateway& peer, const ChannelMessage& gone) {
  Route* route = uplink.FindRoute(peer);
  if (route == nullptr || !route->EraseFlow(gone.source)) return;
  uplink.Notify(UplinkKind::kPeerGone, AsBytes(HeaderOf(gone, route->id)));
}

}  // namespace

void Relay::Forward(Uplink& from, MessageType type, const ChannelHeader& header,
                    ConstBytes payload) {
  // The flags of a flush are the gateway's own, and a library's pressure would pass for one.
  const ChannelMessage message{.type = type,
                               .kind = header.kind,
                               .flags = type == MessageType::kFlush ? uint8_t{0} : header.flags,
                               .source = from.id(),
                               .destination = header.peer,
                               .sequence = header.sequence,
                               .acknowledged = header.acknowledged};
  Route* route = from.FindRoute(header.route);
  Flow* flow = route == nullptr ? nullptr : route->UseFlow(header.peer);
  if (flow == nullptr || !route->peer.Send(from.id(), AsBytes(message), payload)) [[unlikely]] {
    // A route that is stale or down has its records sent again when it comes up.
    if (type != MessageType::kData) {
      ++from.stats.records_dropped;
    } else if (flow != nullptr) {
      deliveries_.Resend(&from, route->peer, from.id(), header.peer);
    }
    return;
  }
  if (type == MessageType::kFlush) ++flow->flushes_awaited;
  from.stats.bytes_sent += payload.size();
}

void Relay::OpenRoute(Uplink& uplink, const IpPort& gateway) {
  const Result<PeerGateway*> found = peers_.FindOrAdd(uplink.fabric(), gateway);
  if (!found.ok()) return AnnounceFailed(uplink, gateway, found.status());
  PeerGateway& peer = **found;
  Route* route = uplink.FindRoute(peer);
  if (route == nullptr) route = AddRoute(uplink, peer);
  if (route == nullptr) return uplink.Break(Concat("it has more than ", kMaxRoutes, " routes"));
  if (!peer.up()) return;
  if (route->id != peer.route_id()) deliveries_.OnRouteUp(uplink, peer);
  AnnounceUp(uplink, *route);
}

void Relay::Retire(Uplink& uplink) {
  const EndpointId id = uplink.id();
  if (uplink.widely_known) AnnounceGone(uplink.fabric(), id);
  while (!uplink.routes().empty()) {
    Route& route = uplink.routes().begin()->second;
    if (deliveries_.Owes(id, route.peer)) {
      for (const auto& [other, flow] : route.flows()) {
        if (deliveries_.Owes(id, route.peer, other)) continue;
        route.peer.SendSurely(AsBytes(deliveries_.Gone(id, other)));
      }
    } else if (!uplink.widely_known) {
      route.peer.SendSurely(AsBytes(deliveries_.Gone(id, 0)));
    }
    DropRoute(uplink, route);
  }
}

void Relay::AnnounceGone(FabricId fabric, EndpointId id) {
  for (const auto& [serial, peer] : peers_.all()) {
    if (peer->fabric().id != fabric || deliveries_.Owes(id, *peer)) continue;
    peer->SendSurely(AsBytes(deliveries_.Gone(id, 0)));
  }
}

Uplink* Relay::FindDestination(PeerGateway& peer, const ChannelMessage& message) {
  Uplink* uplink = uplinks_.Find(peer.fabric().id, message.destination);
  if (uplink == nullptr) OnNoDestination(peer, message);
  return uplink;
}

void Relay::OnNoDestination(PeerGateway& peer, const ChannelMessage& message) {
  if (uplinks_.IsReserved(peer.fabric().id, message.destination)) return;
  if (deliveries_.Intercept(peer, message)) return;
  peer.SendSurely(AsBytes(deliveries_.Gone(message.destination, message.source)));
}

void Relay::Deliver(PeerGateway& peer, const ChannelMessage& message, ConstBytes payload) {
  Uplink* to = FindDestination(peer, message);
  if (to != nullptr && payload.size() <= kMaxChannelPayload && Place(*to, peer, message, payload))
      [[likely]] {
    to->stats.bytes_received += payload.size();
    return;
  }
  OnNotPlaced(to, peer, message, payload.size());
}

void Relay::OnNotPlaced(Uplink* to, PeerGateway& peer, const ChannelMessage& message,
                        size_t bytes) {
  if (to == nullptr && !uplinks_.IsReserved(peer.fabric().id, message.destination)) return;
  if (message.type != MessageType::kSignal && bytes <= kMaxChannelPayload) {
    waiting_senders_.Add(peer, message, bytes);
  } else if (to != nullptr) {
    ++to->stats.records_dropped;
  }
  if (to != nullptr && to->FindRoute(peer) == nullptr) to->widely_known = true;
}

void Relay::OnResend(PeerGateway& peer, const ChannelMessage& message) {
  deliveries_.Resend(uplinks_.Find(peer.fabric().id, message.destination), peer,
                     message.destination, message.source);
}

void Relay::OnFlush(PeerGateway& peer, const ChannelMessage& message) {
  Uplink* to = FindDestination(peer, message);
  Route* route = to == nullptr ? nullptr : to->FindRoute(peer);
  const Flow* flow = route == nullptr ? nullptr : route->FindFlow(message.source);
  if (to == nullptr ||
      !(flow == nullptr ? Flow() : *flow).HasPlaced(message.acknowledged, message.sequence)) {
    // How much is missing is not known, so it counts as one long record.
    return OnNotPlaced(to, peer, message, kMaxChannelPayload);
  }
  ChannelMessage answer = message;
  answer.type = MessageType::kFlushed;
  std::swap(answer.source, answer.destination);
  peer.SendSurely(AsBytes(answer));
}

void Relay::OnFlushed(PeerGateway& peer, const ChannelMessage& message) {
  deliveries_.OnFlushed(peer, message);
  Uplink* to = uplinks_.Find(peer.fabric().id, message.destination);
  Route* route = to == nullptr ? nullptr : to->FindRoute(peer);
  Flow* flow = route == nullptr ? nullptr : route->FindFlow(message.source);
  if (flow == nullptr || flow->flushes_awaited == 0) return;
  --flow->flushes_awaited;
  to->Notify(UplinkKind::kFlushed, AsBytes(HeaderOf(message, route->id)));
}

void Relay::OnGone(PeerGateway& peer, const ChannelMessage& message) {
  deliveries_.OnGone(peer, message);
  if (message.destination == 0) {
    for (Uplink* user : peer.users) ReportGone(*user, peer, message);
  } else if (Uplink* to = uplinks_.Find(peer.fabric().id, message.destination)) {
    ReportGone(*to, peer, message);
  }
}

void Relay::OnWatch(PeerGateway& peer, const ChannelMessage& message) {
  Uplink* watched = FindDestination(peer, message);
  if (watched != nullptr && watched->FindRoute(peer) == nullptr) watched->widely_known = true;
}

void Relay::OnRouteUp(PeerGateway& peer) {
  deliveries_.OnRouteUp(peer);
  for (Uplink* user : peer.users) {
    Route& route = *user->FindRoute(peer);
    AnnounceUp(*user, route);
    deliveries_.OnRouteUp(*user, peer);
    // A kGone may have been lost with the last connection, or the peer may have forgotten us.
    for (const auto& [other, flow] : route.flows()) {
      peer.SendSurely(AsBytes(
          ChannelMessage{.type = MessageType::kWatch, .source = user->id(), .destination = other}));
    }
  }
}

void Relay::OnRouteDown(PeerGateway& peer) {
  for (Uplink* user : peer.users) {
    user->SetRouteId(*user->FindRoute(peer), 0);
    user->Notify(UplinkKind::kRouteDown, AsBytes(RouteNotice{.gateway = peer.address()}));
  }
}

void Relay::OnRouteFailed(PeerGateway& peer, const Status& cause) {
  deliveries_.OnRouteFailed(peer, cause);
  for (Uplink* user : std::exchange(peer.users, {})) {
    DropRoute(*user, *user->FindRoute(peer));
    AnnounceFailed(*user, peer.address(), cause);
  }
}

}  // namespace weft::gateway
