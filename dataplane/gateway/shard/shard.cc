#include "dataplane/gateway/shard/shard.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"

namespace weft::gateway {

Shard::Shard(UdpLink& link, const ShardPlace& place, UniqueFd epoll, SharedState& shared,
             CallQueue& calls)
    : shared_(shared),
      shares_(shared.budgets, place.index),
      regions_(shared.events, shares_),
      pins_(shared.pins, calls),
      room_(shares_.sent()),
      uplinks_(std::move(epoll), shares_),
      messages_(shares_, relay_, bulk_),
      peers_(link, place, messages_, shared.events),
      deliveries_(uplinks_, peers_, shares_, room_, shared.events),
      waiting_senders_(uplinks_, peers_),
      forwarder_(room_, deliveries_),
      relay_(uplinks_, peers_, forwarder_, deliveries_, waiting_senders_),
      bulk_(uplinks_, peers_, regions_, pins_, shares_, shared, calls, link.receive_capacity()),
      records_(shares_.sent(), forwarder_, relay_, bulk_),
      round_trips_(uplinks_, shares_.sent(), bulk_.pings) {}

size_t Shard::Poll(Instant now) {
  if (!connected()) return PollReads(now);
  messages_.SetTime(now);
  size_t work = peers_.Receive(now);
  if (phase_ == Phase::kServing) work += PollUplinks(now);
  deliveries_.Poll(now);
  work += waiting_senders_.Poll(now);
  room_.Poll();
  work += shares_.sent().Poll(now) + shares_.pulled().Poll(now);
  work += PollReads(now);
  work += peers_.Poll(now);
  work += shares_.local().Poll(now);
  work += bulk_.Poll(now);
  if (phase_ == Phase::kFlushing) FinishStopping(now);
  uplinks_.RingLibraries();
  return work;
}

size_t Shard::PollUplinks(Instant now) {
  uplinks_.AnswerDoorbellsIfDue(now);
  size_t work = 0;
  // NOLINTNEXTLINE(modernize-loop-convert): the list may grow.
  for (size_t i = 0; i < uplinks_.hot().size(); ++i) {
    Uplink& uplink = *uplinks_.hot()[i];
    if (uplink.has_waiting() && uplink.WriteWaiting()) ++work;
    if (uplink.has_records()) {
      ++work;
      records_.Serve(now, uplink);
    }
    if (uplink.broken() && !uplink.retired) [[unlikely]] {
      Retire(now, uplink);
      shared_.events.EndpointBroken(uplink.id(), uplink.broken_reason());
    }
  }
  if (work > 0) saw_records_ = true;
  relay_.TellRoundTrips(now);
  uplinks_.ParkQuietIfDue(now);
  return work;
}

// This goes on in every phase, because removals wait for the devices.
size_t Shard::PollReads(Instant now) {
  pins_.Poll(now);
  return bulk_.PollReads(now);
}

Instant Shard::NextDeadline() {
  const Instant of_reads = std::min(pins_.NextDeadline(), bulk_.NextReadDeadline());
  if (!connected()) return of_reads;
  return std::min({of_reads, peers_.NextDeadline(), bulk_.NextDeadline(), shares_.NextDeadline(),
                   deliveries_.NextDeadline(), waiting_senders_.NextDeadline(),
                   room_.NextDeadline(), flush_deadline_});
}

// The links stay out of the doorbells' epoll set, where every datagram would cost a callback.
bool Shard::PrepareToSleep(std::vector<pollfd>& sources) {
  return bulk_.PrepareToSleep(sources) && (!connected() || peers_.PrepareToSleep(sources)) &&
         (phase_ != Phase::kServing || uplinks_.PrepareToSleep(sources));
}

void Shard::OnWoken(Instant now, std::span<const pollfd> sources) {
  saw_records_ = false;
  messages_.ForgetTraffic();
  uplinks_.OnWoken(now, sources);
}

void Shard::Serve() {
  if (phase_ == Phase::kStarting) phase_ = Phase::kServing;
}

void Shard::Stop(Instant now, Instant deadline, std::function<void()> stopped) {
  if (!connected()) {
    phase_ = Phase::kStopped;
    return stopped();
  }
  for (const auto& [id, uplink] : uplinks_.all()) records_.DrainAll(now, *uplink);
  phase_ = Phase::kFlushing;
  flush_deadline_ = deadline;
  on_stopped_ = std::move(stopped);
}

void Shard::FinishStopping(Instant now) {
  const auto flushed = [](const auto& entry) { return entry.second->flushed(); };
  const bool busy =
      deliveries_.busy() || room_.busy() || !std::ranges::all_of(peers_.all(), flushed);
  if (busy && now < flush_deadline_) return;
  phase_ = Phase::kStopped;
  bulk_.FailAll({ErrorCode::kGatewayUnavailable, "this gateway is stopping"});
  peers_.SayRestarting(now);
  // Libraries take a gateway that has gone for one that touches no memory, so no lease may outlast
  // it.
  pins_.RevokeWhere([](const Pin::Terms& pin) { return pin.for_peers; },
                    WhenReleased(std::exchange(on_stopped_, nullptr)));
}

void Shard::ReleaseDevices(const Pending& pending) {
  bulk_.StopReading();
  pins_.RevokeWhere([](const Pin::Terms& /*pin*/) { return true; }, pending);
}

Status Shard::AddEndpoint(Instant now, std::unique_ptr<Uplink>& uplink) {
  const Uplink& added = *uplink;
  const bool resumes = uplinks_.IsReserved(added.fabric(), added.id());
  if (!resumes) WEFT_RETURN_IF_ERROR(deliveries_.CheckRoomForEndpoint(added.fabric()));
  WEFT_RETURN_IF_ERROR(uplinks_.Add(uplink));
  if (resumes) deliveries_.OnResumed(now, added);
  return {};
}

std::unique_ptr<Uplink> Shard::RemoveEndpoint(Instant now, EndpointId id, const Pending& pending) {
  if (const FabricId fabric = uplinks_.EndReservation(id)) {
    deliveries_.OnNeverResumed(id);
    relay_.AnnounceGone(fabric, id);
    bulk_.incoming_atomics.ForgetLocal(fabric, id);
  }
  Uplink* uplink = uplinks_.FindAny(id);
  if (uplink == nullptr) return nullptr;
  // The last records are charged, so that closing endpoints is no way around a cap.
  if (const uint64_t bytes = connected() ? records_.DrainAll(now, *uplink) : 0; bytes != 0) {
    shares_.sent().Charge(now, *uplink->share(), bytes);
  }
  uplink->CountReceivedRecords();
  Retire(now, *uplink);
  bulk_.AwaitReadsOf(id, pending);
  pins_.RevokeWhere([&](const Pin::Terms& pin) { return uplink->staging().Uses(*pin.mapping); },
                    pending);
  return uplinks_.Remove(*uplink);
}

void Shard::Retire(Instant now, Uplink& uplink) {
  if (std::exchange(uplink.retired, true)) return;
  bulk_.copies.Retire(uplink);
  // A gateway that has stopped has saved the outbox for the next one instead.
  if (phase_ != Phase::kStopped) deliveries_.Inherit(uplink);
  if (const uint64_t bytes = relay_.Retire(uplink); bytes != 0) {
    shares_.sent().Charge(now, *uplink.share(), bytes);
  }
}

Status Shard::AddRegion(Instant now, const RegionConfig& config, const FaultFlag& faulted) {
  WEFT_RETURN_IF_ERROR(regions_.Add(config, faulted));
  if (connected()) bulk_.early_pins.OnRegion(now, *regions_.Find(config.write_key));
  return {};
}

std::shared_ptr<ServedRegion> Shard::RemoveRegion(RegionKey write_key, const Pending& pending) {
  std::shared_ptr<ServedRegion> region = regions_.Remove(write_key);
  if (region == nullptr || !region->memory.mapped()) return region;
  bulk_.by_read.Withdraw(region->memory, ErrorCode::kInvalidKey, pending);
  pins_.RevokeWhere(
      [&](const Pin::Terms& pin) { return pin.mapping == region->memory.mapping().get(); },
      pending);
  return region;
}

void Shard::SetRegionReadable(Instant now, RegionKey write_key, bool readable,
                              const Pending& pending) {
  const ServedRegion* region = regions_.SetReadable(write_key, readable);
  if (region == nullptr || !region->memory.mapped()) return;
  if (readable) {
    if (connected()) bulk_.early_pins.OnRegion(now, *region);
    return;
  }
  bulk_.by_read.Withdraw(region->memory, ErrorCode::kDataLoss, pending);
  pins_.RevokeWhere(
      [&](const Pin::Terms& pin) {
        return pin.for_peers && pin.mapping == region->config.mapping.get();
      },
      pending);
}

void Shard::RemoveFabric(Instant now, FabricId fabric, const Pending& pending) {
  peers_.RemoveFabric(now, fabric);
  bulk_.ForgetFabric(fabric);
  pins_.RevokeWhere([&](const Pin::Terms& pin) { return pin.fabric_id == fabric; }, pending);
}

void Shard::SetShare(const ShareConfig& share) {
  const bool paced = shares_.LimitsAnyOf(share.fabric);
  shares_.Set(share);
  if (share.domain.empty()) {
    const double weight = std::clamp(share.weight, 1U, ShareConfig::kMaxWeight);
    peers_.SetWeight(share.fabric, weight / ShareConfig::kDefaultWeight);
  }
  AnnouncePacing(share.fabric, paced);
}

void Shard::RemoveShare(FabricId fabric, const std::string& domain) {
  const bool paced = shares_.LimitsAnyOf(fabric);
  shares_.Remove(fabric, domain);
  if (domain.empty()) peers_.SetWeight(fabric, 1);
  AnnouncePacing(fabric, paced);
}

void Shard::AnnouncePacing(FabricId fabric, bool paced_before) {
  if (shares_.LimitsAnyOf(fabric) == paced_before) return;
  for (const auto& [serial, peer] : peers_.all()) {
    if (peer->fabric().id == fabric) PullSources::AnnouncePacing(*peer, !paced_before);
  }
}

Result<PeerGateway*> Shard::Reach(FabricId fabric, const RouteAddress& address) {
  if (phase_ == Phase::kServing) return peers_.FindOrAdd(fabric, address);
  return phase_ == Phase::kStarting
             ? Status(ErrorCode::kTryAgain, "this gateway is starting")
             : Status(ErrorCode::kGatewayUnavailable, "this gateway is stopping");
}

Result<RemoteGateway*> Shard::ReachRemote(FabricId fabric, const RouteAddress& address) {
  WEFT_ASSIGN_OR_RETURN(PeerGateway * peer, Reach(fabric, address));
  if (peer->is_loopback()) return Status(ErrorCode::kInvalidArgument, "it is this gateway");
  return peer->remote();
}

Result<HandshakeOffer> Shard::OfferHandshake(FabricId fabric, const RouteAddress& address) {
  WEFT_ASSIGN_OR_RETURN(RemoteGateway * peer, ReachRemote(fabric, address));
  return peer->OfferHandshake();
}

Result<HandshakeAnswer> Shard::AnswerHandshake(Instant now, FabricId fabric,
                                               const RouteAddress& address,
                                               const HandshakeOffer& offer,
                                               const PreparedPaths& paths) {
  if (phase_ != Phase::kServing) return Status(ErrorCode::kTryAgain, "it is starting or stopping");
  WEFT_ASSIGN_OR_RETURN(RemoteGateway * peer, ReachRemote(fabric, address));
  return peer->AnswerHandshake(now, offer, paths);
}

void Shard::FinishHandshake(Instant now, FabricId fabric, const RouteAddress& address,
                            const HandshakeOffer& offer, const HandshakeAnswer& answer,
                            const PreparedPaths& paths) {
  RemoteGateway* peer = peers_.FindRemote(fabric, address);
  if (peer != nullptr && phase_ == Phase::kServing) {
    peer->FinishHandshake(now, offer, answer, paths);
  }
}

void Shard::FailDial(Instant now, FabricId fabric, const RouteAddress& address, const Status& cause,
                     bool refused) {
  if (RemoteGateway* peer = peers_.FindRemote(fabric, address)) peer->FailDial(now, cause, refused);
}

void Shard::FillStats(NodeStats& stats) const {
  stats.shares = shares_.stats();
  bulk_.FillStats(stats);
}

}  // namespace weft::gateway
