// The part of PeerGateway that leads to a connection: dialling, the handshake and choosing a path.
#include <algorithm>

#include "dataplane/base/bus_guard.h"
#include "dataplane/base/random.h"
#include "dataplane/base/text.h"
#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr Duration kLongestDialPause = milliseconds(50);
// Added for each known peer, which keeps all redialling together under a thousand a second.
constexpr Duration kDialPausePerPeer = milliseconds(1);
// A peer that owes an answer for this long is asked by gRPC whether it still has the connection.
// That finds a killed gateway's successor sooner than retransmissions, which back off.
constexpr Duration kSuspiciousSilence = milliseconds(100);
// Bounds the handshakes that forged resets can cause.
constexpr Duration kDoubtPause = milliseconds(250);
constexpr Duration kLongestHeartbeat = seconds(1);
// How long a silent transport holds up the next best.
constexpr Duration kLongestTrial = seconds(2);
// The end that follows began its trial at another time, and must not give up first.
constexpr Duration kFollowersGrace = seconds(1);
constexpr Duration kFirstReviewPause = seconds(2);
constexpr Duration kLongestReviewPause = seconds(60);

}  // namespace

ConnectionId PeerGateway::TakeLocalId() {
  if (local_id_ == 0) {
    local_id_ = RandomId();
    seal_offer_ = NewSealOffer(context_.wants_seal);
    context_.by_local_id[local_id_] = this;
  }
  return local_id_;
}

HandshakeOffer PeerGateway::OfferHandshake() {
  TakeLocalId();
  return {
      .dialler = local_id_, .callee = connection_ == nullptr ? 0 : remote_id_, .seal = seal_offer_};
}

HandshakeAnswer PeerGateway::AnswerHandshake(Instant now, const HandshakeOffer& offer,
                                             uint8_t version, const PreparedPaths& paths) {
  if (offer.callee != 0 && offer.callee != local_id_) return {};
  if (remote_id_ != 0 && remote_id_ != offer.dialler) {
    if (offer.callee != 0) return {};
    connection_ != nullptr ? Disconnect(now, "it made a new connection") : DropConnection(now);
  }
  if (!Agree(now, {offer.dialler, offer.seal}, version, paths)) return {};
  return {.callee = local_id_, .seal = seal_offer_};
}

void PeerGateway::FinishHandshake(Instant now, const HandshakeOffer& offer,
                                  const HandshakeAnswer& answer, uint8_t version,
                                  const PreparedPaths& paths) {
  EndDial(now);
  dial_error_.clear();
  if (offer.dialler != local_id_) return;
  const bool was_connected = connection_ != nullptr;
  if (remote_id_ != 0 && remote_id_ != answer.callee) {
    return was_connected ? Disconnect(now, "it no longer has the connection") : DropConnection(now);
  }
  if (!Agree(now, {answer.callee, answer.seal}, version, paths)) {
    return Fail(now, ErrorCode::kPeerUnreachable, "is out of reach: " + trouble_);
  }
  // The answer proves the path both ways, to both ends, without waiting for a heartbeat.
  if (!was_connected) SendSurely(AsBytes(JobMessage{.type = MessageType::kPing}));
}

void PeerGateway::SealPaths(const SealParty& remote, Candidates& candidates) {
  const auto udp = std::ranges::find(candidates.list, Transport::kUdp, &Candidate::transport);
  if (remote_id_ == 0 && (context_.wants_seal || remote.offer.wanted)) {
    if (context_.seal_workspace == nullptr) {
      context_.seal_workspace = std::make_unique<SealWorkspace>(internal::RunGuarded);
    }
    seal_ = std::make_unique<SealedLink>(context_.udp, *context_.seal_workspace, counters_,
                                         fabric_.secret, SealParty{local_id_, seal_offer_}, remote);
  }
  if (seal_ == nullptr || udp == candidates.list.end()) return;
  for (Path& path : udp->paths) path.link = seal_.get();
}

bool PeerGateway::Agree(Instant now, const SealParty& remote, uint8_t version,
                        const PreparedPaths& paths) {
  if (choice_ != nullptr && connection_ == nullptr) return true;  // Both ends dialled.
  Candidates candidates = paths != nullptr ? *paths : Candidates();
  if (paths == nullptr) {
    candidates.list.push_back({.paths = {{.link = &context_.udp, .address = *udp_address_}}});
  }
  // The policy may have changed since the offer was made.
  const size_t outdated = std::erase_if(candidates.list, [&](const Candidate& candidate) {
    return std::ranges::count(fabric_.links.allowed, candidate.transport) == 0;
  });
  if (outdated != 0) candidates.mismatch = "the fabric's transport policy has just changed";
  // Keys are made only for a handshake that goes on, as the next may come with another seed.
  const bool has_path = std::ranges::any_of(
      candidates.list, [](const Candidate& candidate) { return !candidate.paths.empty(); });
  if (has_path && remote.id != 0) {
    TakeLocalId();
    SealPaths(remote, candidates);
  }
  auto choice = std::make_unique<PathChoice>(
      std::move(candidates), PathChoice::Purpose::kConnect, address_, remote.id,
      now + std::min(kLongestTrial, fabric_.peer_timeout / 3));
  MarkDue();

  if (connection_ != nullptr) {
    if (choice->HasBetterThan(transport_)) choice_ = std::move(choice);
    return true;
  }
  if (!has_path) {
    trouble_ = choice->Explain(Transport::kNone);
    return false;
  }
  if (remote.id == 0) return true;
  remote_id_ = remote.id;
  version_ = version;
  choice_ = std::move(choice);
  // With nothing to choose, the connection is its own probe.
  if (!choice_->HasBetterThan(Transport::kUdp)) Connect(now, *choice_->Follow(Transport::kUdp));
  return true;
}

Instant PeerGateway::PollChoice(Instant now) {
  const bool is_review = connection_ != nullptr;
  if (!is_review && !reconnect_cause_.empty()) {
    DropConnection(now);
    return kNever;
  }
  const Instant next_round = choice_->Poll(now);
  const std::optional<PathChoice::Choice> best =
      chooses() ? choice_->Best(now, is_review ? transport_ : Transport::kNone) : std::nullopt;
  if (best.has_value() && is_review) {
    Reconnect(Concat(TransportName(best->candidate->transport), " works now"));
    return kNever;
  }
  if (best.has_value()) {
    Connect(now, *best);
    SendSurely(AsBytes(JobMessage{.type = MessageType::kPing}));  // It tells the peer our choice.
    return kNever;
  }
  const Instant end = chooses() ? choice_->end() : choice_->end() + kFollowersGrace;
  if (now < end) return std::min(next_round, end);
  if (is_review) {
    fallback_ = choice_->Explain(transport_);
    choice_.reset();
  } else {
    AbandonChoice(now);
  }
  return kNever;
}

void PeerGateway::AbandonChoice(Instant now) {
  trouble_ = choice_->Explain(Transport::kNone);
  DropConnection(now);
}

void PeerGateway::FailDial(Instant now, const Status& cause, bool refused) {
  EndDial(now);
  dial_error_ = cause.message();
  // A stranger may have caused this dial, which must not cost a working connection.
  if (refused && !dial_is_for_doubt_) Fail(now, cause.code(), Concat("refused: ", cause.message()));
}

void PeerGateway::BeginDial(Instant now) {
  dial_is_for_doubt_ = now < NextDialNeeded();
  if (std::exchange(doubted_, false)) next_doubt_ = now + kDoubtPause;
  dialling_ = true;
  owes_dial_ = false;
  context_.events.DialNeeded(fabric_.id, address_);
}

void PeerGateway::EndDial(Instant now) {
  dialling_ = false;
  const Duration longest =
      kLongestDialPause + kDialPausePerPeer * static_cast<int64_t>(context_.peer_count);
  dial_pause_ = std::clamp(2 * dial_pause_, kFirstDialPause, longest);
  next_dial_ = now + dial_pause_;
  if (now >= review_at_) {
    review_pause_ = std::min(2 * review_pause_, kLongestReviewPause);
    review_at_ = now + review_pause_;
  }
  MarkDue();
}

Instant PeerGateway::NextDial() const {
  return dialling_ ? kNever : std::min(NextDialNeeded(), doubted_ ? next_doubt_ : kNever);
}

Instant PeerGateway::NextDialNeeded() const {
  if (connection_ == nullptr) {
    return choice_ == nullptr && (holds_ > 0 || owes_dial_) ? next_dial_ : kNever;
  }
  if (holds_ == 0 || waiting_since_ == kNever) return review_at_;
  const Duration patience = kSuspiciousSilence + 4 * Duration(counters_.smoothed_rtt_ns.Get());
  const Instant suspicious_at = std::max(waiting_since_, connection_->last_heard()) + patience;
  return std::min(review_at_, std::max(next_dial_, suspicious_at));
}

void PeerGateway::Connect(Instant now, const PathChoice::Choice& choice) {
  const std::unique_ptr<PathChoice> finished = std::move(choice_);  // It owns `choice`.
  path_ = *choice.path;
  reads_ = choice.candidate->reads;
  rdma_fabric_ = choice.candidate->rdma_fabric;
  transport_ = choice.candidate->transport;
  fallback_ = finished->Explain(transport_);
  trouble_.clear();
  unreachable_until_ = {};
  owes_dial_ = false;
  review_pause_ = kFirstReviewPause;
  review_at_ = fallback_.empty() || !chooses() ? kNever : now + review_pause_;

  const ConnectionOptions options{
      .local_id = local_id_,
      .remote_id = remote_id_,
      .version = version_,
      .max_datagram_size = path_.link->MaxDatagramSize(path_.address),
      .trailer_size = sealed() ? kSealSize : 0,
      .heartbeat_interval = std::min(kLongestHeartbeat, fabric_.peer_timeout / 8),
      .reliable = path_.link->reliable(),
  };
  ConnectionHandler& handler = *this;
  const bool is_udp = transport_ == Transport::kUdp;
  TransportResources& resources = is_udp ? context_.udp_resources : path_.port->resources;
  connection_ = std::make_unique<Connection>(options, handler, resources, counters_, now);
  if (is_udp) ++context_.udp_connections;
  context_.by_remote_id[remote_id_] = this;
  route_id_ = context_.NextRouteId();
  ++connections_;
  last_proof_ = now;
  // A handshake says nothing of the dataplane, so it does not extend a wait that is under way.
  if (holds_ == 0 || now < restarting_until_) give_up_at_ = After(now, fabric_.peer_timeout);
  restarting_until_ = {};
  MarkDue();
  Report(PeerEvent::Kind::kUp, fallback_);
  if (const std::string& problem = choice.candidate->read_problem; !problem.empty()) {
    context_.events.Warn(fabric_.name, Concat("bulk from gateway ", address_.ToString(),
                                              " comes by sends: ", problem));
  }
  context_.observer.OnRouteUp(*this);
}

}  // namespace weft::gateway
