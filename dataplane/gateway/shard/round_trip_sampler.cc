#include "dataplane/gateway/shard/round_trip_sampler.h"

namespace weft::gateway {
namespace {

// The other node that the endpoint last dealt with, if that is connected.
PeerGateway* CurrentPeerOf(Uplink& uplink) {
  const Route* route = uplink.routes().last_used();
  return route != nullptr && route->peer.up() && !route->peer.is_on_node() ? &route->peer : nullptr;
}

}  // namespace

void RoundTripSampler::Consider(Uplink& uplink) {
  const bool has_sent =
      std::exchange(uplink.considered_at, uplink.read_position()) != uplink.read_position();
  if (!(has_sent || uplink.queue_entry.waiting()) || CurrentPeerOf(uplink) == nullptr) return;
  Candidate& candidate = candidates_[uplink.share().get()];
  if (random_() % ++candidate.rivals == 0) candidate.endpoint = uplink.id();
}

void RoundTripSampler::Start(Instant now) {
  for (const auto& [unused, candidate] : std::exchange(candidates_, {})) {
    const Uplink* uplink = uplinks_.FindAny(candidate.endpoint);
    if (uplink == nullptr) continue;
    const Share* domain = uplink->share().get();
    const auto [at, is_new] = samples_.try_emplace(domain, uplink->share());
    if (!is_new) continue;
    Sample& sample = at->second;
    sample.endpoint = uplink->id();
    sample.behind = uplink->queue_entry.waiting() ? uplink->FindEndOfRecords() : 0;
    sample.start = now;
    sample.turn.serve = [this, domain](Instant served_at, uint64_t /*most*/) {
      OnTurn(served_at, domain);
      return uint64_t{0};
    };
    if (sent_.IsOpenTo(now, *domain)) {
      OnTurn(now, domain);
    } else {
      sent_.Add(sample.turn);
    }
  }
}

void RoundTripSampler::OnTurn(Instant now, const Share* domain) {
  Sample& sample = samples_.at(domain);
  Uplink* uplink = uplinks_.FindAny(sample.endpoint);
  PeerGateway* peer = uplink == nullptr ? nullptr : CurrentPeerOf(*uplink);
  if (peer == nullptr) {
    samples_.erase(domain);
    return;
  }
  if (uplink->queue_entry.waiting() && uplink->read_position() < sample.behind) {
    return sent_.Add(sample.turn);
  }
  const RoundTripSample named{
      .fabric = uplink->fabric(), .domain = uplink->domain(), .peer = peer->address()};
  // The ping passes the route's line, so it takes the wait of the record that is first there.
  const Line* line = uplink->routes().last_used()->line.get();
  const Duration waited = now - sample.start + (line != nullptr ? line->Delay(now) : Duration());
  const auto on_answer = [this, domain, named, waited](const Result<PingReply>& reply) {
    samples_.erase(domain);
    if (!reply.ok()) return;
    ended_.push_back(named);
    ended_.back().time = waited + reply->round_trip;
  };
  pings_.Start(now, *peer, on_answer, uplink->id());
}

}  // namespace weft::gateway
