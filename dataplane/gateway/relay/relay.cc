#include "dataplane/gateway/relay/relay.h"

#include <span>
#include <string_view>

#include "dataplane/base/text.h"
#include "dataplane/transport/connection_types.h"

namespace weft::gateway {
namespace {

static_assert(sizeof(RecordMessage) + kMaxChannelPayload <= kMaxMessageSize);

// A cause may quote a peer, so it is cut to a length that any ring can take.
constexpr size_t kMaxCauseBytes = 1024;

void AnnounceUp(Uplink& uplink, Route& route) {
  const PeerGateway& peer = route.peer;
  uplink.routes().SetId(route, peer.route_id());
  const RouteNotice notice{
      .gateway = peer.address(), .route = route.id, .transport = peer.transport()};
  uplink.Notify(UplinkKind::kRouteUp, AsBytes(notice));
}

void AnnounceFailed(Uplink& uplink, const IpPort& gateway, const Status& cause) {
  const RouteNotice notice{.gateway = gateway, .error = cause.code()};
  const std::string_view text = cause.message().substr(0, kMaxCauseBytes);
  uplink.Notify(UplinkKind::kRouteFailed, AsBytes(notice), std::as_bytes(std::span(text)));
}

void ReportGone(Uplink& uplink, const PeerGateway& peer, const GoneMessage& gone) {
  Route* route = uplink.routes().Find(peer);
  if (route == nullptr || !route->EraseFlow(gone.source)) return;
  const ChannelHeader header{.route = route->id, .flags = gone.flags, .peer = gone.source};
  uplink.Notify(UplinkKind::kPeerGone, AsBytes(header));
}

// Sees to it that the peer hears of the endpoint's end, though there may be no route between them.
void NoteInterest(Uplink* uplink, const PeerGateway& peer) {
  if (uplink != nullptr && uplink->routes().Find(peer) == nullptr) uplink->widely_known = true;
}

}  // namespace

void Relay::Forward(Uplink& from, MessageType type, const ChannelHeader& header,
                    ConstBytes payload) {
  const RecordMessage message{.type = type,
                              .kind = header.kind,
                              .flags = header.flags,
                              .source = from.id(),
                              .destination = header.peer,
                              .sequence = header.sequence,
                              .acknowledged = header.acknowledged};
  Route* route = from.routes().Find(header.route);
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
  from.stats.bytes_sent += payload.size();
}

void Relay::Deliver(Instant now, PeerGateway& peer, const RecordMessage& message,
                    ConstBytes payload) {
  Uplink* to = uplinks_.Find(peer.fabric().id, message.destination);
  if (to != nullptr && payload.size() <= kMaxChannelPayload && Place(*to, peer, message, payload))
      [[likely]] {
    to->uncounted_received_bytes += payload.size();
    return;
  }
  OnNotPlaced(now, to, peer, message, payload.size());
}

[[gnu::always_inline]] inline bool Relay::Place(Uplink& to, PeerGateway& peer,
                                                const RecordMessage& message, ConstBytes payload) {
  // Adding no route or flow while notices wait keeps a peer from making ever more of them.
  if (to.has_waiting_notices()) [[unlikely]] {
    if (to.WriteWaitingNotices(); to.has_waiting_notices()) return false;
  }
  Route* route = to.routes().Find(peer);
  if (route == nullptr) [[unlikely]] {
    if (route = AddRoute(to, peer); route == nullptr) return false;
    AnnounceUp(to, *route);
  }
  Flow* flow = route->UseFlow(message.source);
  const bool is_data = message.type == MessageType::kData;
  const auto header = [&] {
    return ChannelHeader{.route = route->id,
                         .kind = message.kind,
                         .flags = message.flags,
                         .peer = message.source,
                         .sequence = message.sequence,
                         .acknowledged = message.acknowledged};
  };
  if (flow == nullptr ||
      !to.Deliver(is_data ? UplinkKind::kData : UplinkKind::kSignal, header, payload)) {
    return false;
  }
  if (is_data) flow->OnPlaced(message.sequence);
  return true;
}

void Relay::OnNotPlaced(Instant now, Uplink* to, PeerGateway& peer, const RecordMessage& message,
                        size_t bytes) {
  if (HasEnded(to, peer, message.destination)) {
    deliveries_.OnRecordForEnded(peer, message);
    return AnswerForEnded(peer, message.destination, message.source);
  }
  if (message.type == MessageType::kData && bytes <= kMaxChannelPayload) {
    waiting_senders_.Add(now, peer, message.source, message.destination, bytes);
  } else if (to != nullptr) {
    ++to->stats.records_dropped;
  }
  NoteInterest(to, peer);
}

bool Relay::HasEnded(const Uplink* to, const PeerGateway& peer, EndpointId id) const {
  return to == nullptr && !uplinks_.IsReserved(peer.fabric().id, id);
}

void Relay::AnswerForEnded(PeerGateway& peer, EndpointId ended, EndpointId asker) {
  if (deliveries_.Owes(ended, peer, asker)) return;
  peer.SendSurely(AsBytes(deliveries_.Gone(ended, asker)));
}

void Relay::Flush(Uplink& from, const ChannelHeader& header) {
  // The library's flags are left out, because one of them would pass for kSourceHasEnded.
  const FlushMessage message{.kind = header.kind,
                             .source = from.id(),
                             .destination = header.peer,
                             .end = header.sequence,
                             .begin = header.acknowledged};
  Route* route = from.routes().Find(header.route);
  Flow* flow = route == nullptr ? nullptr : route->UseFlow(header.peer);
  if (flow != nullptr && route->peer.Send(from.id(), AsBytes(message))) {
    ++flow->flushes_awaited;
  } else {
    ++from.stats.records_dropped;
  }
}

void Relay::OnFlush(Instant now, PeerGateway& peer, const FlushMessage& message) {
  Uplink* to = uplinks_.Find(peer.fabric().id, message.destination);
  if (HasEnded(to, peer, message.destination)) {
    deliveries_.OnFlushForEnded(peer, message);
    return AnswerForEnded(peer, message.destination, message.source);
  }
  Route* route = to == nullptr ? nullptr : to->routes().Find(peer);
  const Flow* flow = route == nullptr ? nullptr : route->FindFlow(message.source);
  if (to == nullptr || !(flow == nullptr ? Flow() : *flow).HasPlaced(message.begin, message.end)) {
    // How much is missing is not known, so it counts as one long record.
    waiting_senders_.Add(now, peer, message.source, message.destination, kMaxChannelPayload);
    return NoteInterest(to, peer);
  }
  peer.SendSurely(AsBytes(FlushedMessage{.kind = message.kind,
                                         .flags = message.flags,
                                         .source = message.destination,
                                         .destination = message.source,
                                         .end = message.end,
                                         .begin = message.begin}));
}

void Relay::OnFlushed(PeerGateway& peer, const FlushedMessage& message) {
  deliveries_.OnFlushed(peer, message);
  Uplink* to = uplinks_.Find(peer.fabric().id, message.destination);
  Route* route = to == nullptr ? nullptr : to->routes().Find(peer);
  Flow* flow = route == nullptr ? nullptr : route->FindFlow(message.source);
  if (flow == nullptr || flow->flushes_awaited == 0) return;
  --flow->flushes_awaited;
  to->Notify(UplinkKind::kFlushed, AsBytes(ChannelHeader{.route = route->id,
                                                         .kind = message.kind,
                                                         .flags = message.flags,
                                                         .peer = message.source,
                                                         .sequence = message.end,
                                                         .acknowledged = message.begin}));
}

void Relay::OnResend(PeerGateway& peer, const ResendMessage& message) {
  deliveries_.Resend(uplinks_.Find(peer.fabric().id, message.destination), peer,
                     message.destination, message.source);
}

void Relay::OnWatch(PeerGateway& peer, const WatchMessage& message) {
  Uplink* watched = uplinks_.Find(peer.fabric().id, message.destination);
  if (HasEnded(watched, peer, message.destination)) {
    return AnswerForEnded(peer, message.destination, message.source);
  }
  NoteInterest(watched, peer);
}

void Relay::OnGone(PeerGateway& peer, const GoneMessage& message) {
  deliveries_.OnGone(peer, message);
  if (message.destination == 0) {
    for (Uplink* user : UsersOf(peer)) ReportGone(*user, peer, message);
  } else if (Uplink* to = uplinks_.Find(peer.fabric().id, message.destination)) {
    ReportGone(*to, peer, message);
  }
}

void Relay::Retire(Uplink& uplink) {
  const EndpointId id = uplink.id();
  if (uplink.widely_known) AnnounceGone(uplink.fabric(), id);
  while (Route* route = uplink.routes().FindAny()) {
    PeerGateway& peer = route->peer;
    if (deliveries_.Owes(id, peer)) {
      for (const auto& [other, flow] : route->flows()) {
        if (!deliveries_.Owes(id, peer, other))
          peer.SendSurely(AsBytes(deliveries_.Gone(id, other)));
      }
    } else if (!uplink.widely_known) {
      peer.SendSurely(AsBytes(deliveries_.Gone(id, 0)));
    }
    DropRoute(uplink, *route);
  }
}

void Relay::AnnounceGone(FabricId fabric, EndpointId id) {
  for (const auto& [serial, peer] : peers_.all()) {
    if (peer->fabric().id != fabric || deliveries_.Owes(id, *peer)) continue;
    peer->SendSurely(AsBytes(deliveries_.Gone(id, 0)));
  }
}

void Relay::OpenRoute(Instant now, Uplink& uplink, const IpPort& gateway) {
  const Result<PeerGateway*> found = peers_.FindOrAdd(uplink.fabric(), gateway);
  if (!found.ok()) return AnnounceFailed(uplink, gateway, found.status());
  PeerGateway& peer = **found;
  Route* route = uplink.routes().Find(peer);
  if (route == nullptr) route = AddRoute(uplink, peer);
  if (route == nullptr) return uplink.Break(Concat("it has more than ", kMaxRoutes, " routes"));
  if (!peer.up()) return;
  if (route->id != peer.route_id()) deliveries_.OnRouteUp(now, uplink, peer);
  AnnounceUp(uplink, *route);
}

Route* Relay::AddRoute(Uplink& uplink, PeerGateway& peer) {
  Route* route = uplink.routes().Add(peer);
  if (route == nullptr) return nullptr;
  users_[&peer].insert(&uplink);
  peer.Hold();
  return route;
}

void Relay::DropRoute(Uplink& uplink, Route& route) {
  Uplinks& users = users_.at(&route.peer);
  users.erase(&uplink);
  if (users.empty()) users_.erase(&route.peer);
  route.peer.Release();
  uplink.routes().Erase(route);
}

const Relay::Uplinks& Relay::UsersOf(const PeerGateway& peer) const {
  const auto found = users_.find(&peer);
  return found == users_.end() ? no_users_ : found->second;
}

void Relay::OnRouteUp(Instant now, PeerGateway& peer) {
  deliveries_.OnRouteUp(now, peer);
  for (Uplink* user : UsersOf(peer)) {
    Route& route = *user->routes().Find(peer);
    AnnounceUp(*user, route);
    deliveries_.OnRouteUp(now, *user, peer);
    // The news of an end may have been lost with the last connection, or the peer may have
    // forgotten who wants it.
    for (const auto& [other, flow] : route.flows()) {
      peer.SendSurely(AsBytes(WatchMessage{.source = user->id(), .destination = other}));
    }
  }
}

void Relay::OnRouteDown(const PeerGateway& peer) {
  for (Uplink* user : UsersOf(peer)) {
    user->routes().SetId(*user->routes().Find(peer), 0);
    user->Notify(UplinkKind::kRouteDown, AsBytes(RouteNotice{.gateway = peer.address()}));
  }
}

void Relay::OnRouteFailed(const PeerGateway& peer, const Status& cause) {
  deliveries_.OnRouteFailed(peer, cause);
  const Uplinks users = UsersOf(peer);  // Dropping the routes changes the original.
  for (Uplink* user : users) {
    DropRoute(*user, *user->routes().Find(peer));
    AnnounceFailed(*user, peer.address(), cause);
  }
}

}  // namespace weft::gateway
