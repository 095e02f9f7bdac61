#include "dataplane/gateway/relay/relay.h"

#include <span>
#include <string_view>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// A cause may quote a peer, so it is cut to a length that any ring can take.
constexpr size_t kMaxCauseBytes = 1024;
constexpr Duration kRoundTripInterval = std::chrono::milliseconds(1);
// A smaller change makes no difference to a window.
constexpr Duration kLeastRoundTripChange = std::chrono::microseconds(100);

void AnnounceUp(Uplink& uplink, Route& route) {
  const PeerGateway& peer = route.peer;
  uplink.routes().SetId(route, peer.route_id());
  const RouteNotice notice{.gateway = peer.address(),
                           .route = route.id,
                           .transport = peer.transport(),
                           .shard = peer.route().there};
  uplink.Notify(UplinkKind::kRouteUp, AsBytes(notice));
}

void AnnounceFailed(Uplink& uplink, const RouteAddress& route, const Status& cause) {
  const RouteNotice notice{.gateway = route.gateway, .error = cause.code(), .shard = route.there};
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
  // Adding no route or flow for a record that is dropped keeps a peer from making ever more
  // notices.
  if (to.has_waiting()) [[unlikely]] {
    if (to.WriteWaiting(); to.has_waiting() && !to.MayHold()) return false;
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
  if (flow == nullptr) return false;
  const UplinkKind kind = is_data ? UplinkKind::kData : UplinkKind::kSignal;
  if (to.Deliver(kind, header, payload)) [[likely]] {
    if (is_data) flow->OnPlaced(message.sequence);
    return true;
  }
  if (!to.MayHold()) return false;
  to.Hold(kind, header(), payload);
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

uint64_t Relay::Retire(Uplink& uplink) {
  const EndpointId id = uplink.id();
  uplink.DropWaiting();
  uint64_t bytes = 0;
  while (Route* route = uplink.routes().FindAny()) {
    PeerGateway& peer = route->peer;
    bytes += forwarder_.FinishLine(uplink, *route);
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
  if (uplink.widely_known) AnnounceGone(uplink.fabric(), id);
  return bytes;
}

void Relay::AnnounceGone(FabricId fabric, EndpointId id) {
  for (const auto& [serial, peer] : peers_.all()) {
    if (peer->fabric().id != fabric || peer->route().here != ShardOf(id) ||
        deliveries_.Owes(id, *peer))
      continue;
    peer->SendSurely(AsBytes(deliveries_.Gone(id, 0)));
  }
}

void Relay::OpenRoute(Instant now, Uplink& uplink, const RouteRequest& request) {
  const RouteAddress address{request.gateway, request.shard, ShardOf(uplink.id())};
  const Result<PeerGateway*> found = peers_.FindOrAdd(uplink.fabric(), address);
  if (!found.ok()) return AnnounceFailed(uplink, address, found.status());
  PeerGateway& peer = **found;
  Route* route = uplink.routes().Find(peer);
  if (route == nullptr) route = AddRoute(uplink, peer);
  if (route == nullptr) return uplink.Break(Concat("it has more than ", kMaxRoutes, " routes"));
  if (!peer.up()) return;
  if (route->id != peer.route_id()) deliveries_.OnRouteUp(now, uplink, peer);
  AnnounceUp(uplink, *route);
}

void Relay::TellChangedRoundTrips(Instant now) {
  // A pass that finds all parked must not keep the next from looking.
  if (!uplinks_.hot().empty()) round_trips_due_ = now + kRoundTripInterval;
  for (Uplink* uplink : uplinks_.hot()) {
    Route* route = uplink->routes().last_used();
    if (route == nullptr || route->id == 0 || uplink->has_waiting()) continue;
    const Duration round_trip = route->peer.min_round_trip();
    const Duration change = std::chrono::abs(round_trip - route->told_round_trip);
    if (change < std::max(route->told_round_trip / 4, kLeastRoundTripChange)) continue;
    route->told_round_trip = round_trip;
    const auto microseconds = static_cast<uint32_t>(round_trip / std::chrono::microseconds(1));
    uplink->Notify(UplinkKind::kRoundTrip, AsBytes(RoundTripNotice{route->id, microseconds}));
  }
}

Route* Relay::AddRoute(Uplink& uplink, PeerGateway& peer) {
  Route* route = uplink.routes().Add(peer);
  if (route == nullptr) return nullptr;
  users_[&peer].insert(&uplink);
  peer.Hold();
  return route;
}

void Relay::DropRoute(Uplink& uplink, Route& route) {
  forwarder_.DropLine(uplink, route);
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
  if (!peer.is_on_node() && peer.transport() != Transport::kUdp) uplinks_.ExpectPins();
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
    Route& route = *user->routes().Find(peer);
    forwarder_.DropLine(*user, route);
    user->routes().SetId(route, 0);
    user->Notify(UplinkKind::kRouteDown,
                 AsBytes(RouteNotice{.gateway = peer.address(), .shard = peer.route().there}));
  }
}

void Relay::OnRouteFailed(const PeerGateway& peer, const Status& cause) {
  deliveries_.OnRouteFailed(peer, cause);
  const Uplinks users = UsersOf(peer);  // Dropping the routes changes the original.
  for (Uplink* user : users) {
    DropRoute(*user, *user->routes().Find(peer));
    AnnounceFailed(*user, peer.route(), cause);
  }
}

}  // namespace weft::gateway
