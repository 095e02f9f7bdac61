#include "dataplane/gateway/peer/session.h"

#include <chrono>
#include <utility>

#include "dataplane/base/random.h"
#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// A peer that makes us owe it more answers than this is not taking them, and loses its connection.
constexpr size_t kMaxBacklogOfGateway = 16 * kMiB;
constexpr Duration kLongestHeartbeat = std::chrono::seconds(1);
// A silent transport holds up the next best for this long at most.
constexpr Duration kLongestTrial = std::chrono::seconds(2);
// The end that follows began its trial at another time, and must not give up first.
constexpr Duration kFollowersGrace = std::chrono::seconds(1);

}  // namespace

std::shared_ptr<Rivals> UdpPort::RivalsAt(const IpPort& peer) {
  std::shared_ptr<Rivals> shared = rivals[peer].lock();
  if (shared != nullptr) return shared;
  shared.reset(new Rivals, [this, peer](const Rivals* last) {
    rivals.erase(peer);
    delete last;
  });
  rivals[peer] = shared;
  return shared;
}

Session::Session(UdpPort& udp, const FabricConfig& fabric, Tenant& tenant,
                 const RouteAddress& route, ConnectionHandler& handler,
                 ConnectionCounters& counters)
    : udp_(udp),
      fabric_(fabric),
      tenant_(tenant),
      peer_(route.gateway),
      handler_(handler),
      counters_(counters),
      local_{WithShards(RandomId(), route.here, route.there), NewSealOffer(udp.wants_seal)},
      backlog_(kMaxBacklogOfGateway) {}

void Session::Agree(Instant now, const SealParty& remote, Candidates candidates) {
  if (!connected()) {
    remote_id_ = remote.id;
    if (udp_.wants_seal || remote.offer.wanted) {
      if (udp_.seal_workspace == nullptr) {
        udp_.seal_workspace = std::make_unique<SealWorkspace>();
      }
      seal_ = std::make_unique<SealedLink>(udp_.link, *udp_.seal_workspace, counters_,
                                           fabric_.secret, local_, remote);
    }
  } else if (!candidates.HasBetterThan(transport_)) {
    return;
  }
  for (Candidate& candidate : candidates.list) {
    if (!is_sealed_on(candidate.transport)) continue;
    for (Path& path : candidate.paths) path.link = seal_.get();
  }
  // With nothing to choose, the connection is its own trial.
  const bool has_choice = connected() || candidates.HasBetterThan(Transport::kUdp);
  choice_ = std::make_unique<PathChoice>(std::move(candidates), PathChoice::Purpose::kConnect,
                                         peer_, remote_id_,
                                         now + std::min(kLongestTrial, fabric_.peer_timeout / 3));
  if (!has_choice) Follow(now, Transport::kUdp);
}

Session::Trial Session::PollTrial(Instant now, Instant& due) {
  if (!connected() && !replace_cause_.empty()) return Trial::kCalledOff;
  const Instant next_round = choice_->Poll(now);
  if (const auto best = chooses() ? choice_->Best(now, transport_) : std::nullopt) {
    if (!connected()) {
      Connect(now, *best);
      return Trial::kConnected;
    }
    Replace(Concat(TransportName(best->candidate->transport), " works now"));
    return Trial::kNoNews;
  }
  const Instant end = chooses() ? choice_->end() : choice_->end() + kFollowersGrace;
  if (now < end) {
    due = std::min({due, next_round, end});
    return Trial::kNoNews;
  }
  if (!connected()) return Trial::kFailed;
  fallback_ = choice_->Explain(transport_);
  choice_.reset();
  return Trial::kNoNews;
}

bool Session::Follow(Instant now, Transport transport) {
  const std::optional<PathChoice::Choice> chosen = choice_->Follow(transport);
  if (chosen.has_value()) Connect(now, *chosen);
  return chosen.has_value();
}

void Session::Connect(Instant now, const PathChoice::Choice& choice) {
  path_ = *choice.path;
  transport_ = choice.candidate->transport;
  read_access_ = choice.candidate->read_access;
  fallback_ = choice_->Explain(transport_);
  choice_.reset();
  ConnectionOptions options{
      .local_id = local_.id,
      .remote_id = remote_id_,
      .max_datagram_size = path_.link->MaxDatagramSize(path_.address),
      .trailer_size = sealed() ? kSealSize : 0,
      .heartbeat_interval = std::min(kLongestHeartbeat, fabric_.peer_timeout / 8),
      .reliable = path_.link->reliable(),
      .flows = path_.link->flows(),
      .clock_offset =
          std::chrono::system_clock::now().time_since_epoch() - Now().time_since_epoch(),
  };
  if (transport_ == Transport::kUdp) options.rivals = udp_.RivalsAt(peer_);
  TransportResources& resources = path_.port != nullptr ? path_.port->resources : udp_.resources;
  connection_.emplace(options, handler_, resources, tenant_, counters_, now);
}

void Session::OnLinkEvent(const Link& link, const LinkEvent& event) {
  if (path_.IsEndedBy(link, event)) {
    Replace(Concat("the ", TransportName(transport_), " link failed: ", event.cause.message()));
  }
  if (has_trial()) choice_->OnLinkEvent(link, event);
}

void Session::Replace(std::string cause) {
  if (remote_id_ != 0 && replace_cause_.empty()) replace_cause_ = std::move(cause);
}

uint32_t Session::mtu() const {
  const auto datagram_size =
      static_cast<uint32_t>(counters_.datagram_size.Get() + connection_->options().trailer_size);
  const uint32_t ip_and_udp_headers = peer_.is_v4() ? 28 : 48;
  return transport_ == Transport::kUdp ? datagram_size + ip_and_udp_headers : datagram_size;
}

void Session::SayGoodbye(Instant now, GoodbyeReason reason) {
  // The last acknowledgements spare the peer from sending again what has arrived.
  connection_->Transmit(now, *path_.link, path_.address);
  connection_->SayGoodbye(reason, *path_.link, path_.address);
}

std::pair<Session::Ending, std::string> Session::ending() const {
  switch (connection_->state()) {
    case ConnectionState::kOpen:
      break;
    case ConnectionState::kPeerRestarting:
      return {Ending::kPeerRestarting, "it is restarting"};
    case ConnectionState::kClosed:
    case ConnectionState::kPeerClosed:
      return {Ending::kLost, "it closed the connection"};
    case ConnectionState::kReset:
      return {Ending::kLost, "it no longer has the connection"};
    case ConnectionState::kBroken:
      return {Ending::kLost, "it broke the transport's protocol"};
  }
  if (backlog_.overflowed())
    return {Ending::kLost, "it keeps asking and does not take the answers"};
  return {Ending::kReplaced, replace_cause_};
}

}  // namespace weft::gateway
