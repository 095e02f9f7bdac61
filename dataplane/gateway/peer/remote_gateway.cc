#include "dataplane/gateway/peer/remote_gateway.h"

#include <algorithm>
#include <utility>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// Only udp has resets, so on other links silence is the one sure sign of a dead path.
constexpr int kSilentHeartbeats = 4;
// Programs may name any number of addresses that never answer, so not all can be remembered.
constexpr size_t kMaxPeersToKeepUnreachable = 1024;

}  // namespace

RemoteGateway::RemoteGateway(PollSchedule& schedule, PeerObserver& observer, PeerEventSink& events,
                             SessionIndex& index, UdpPort& udp, const FabricConfig& fabric,
                             Tenant& tenant, const RouteAddress& address,
                             const LinkAddress& udp_address)
    : PeerGateway(schedule, observer, fabric, address),
      events_(events),
      index_(index),
      udp_(udp),
      tenant_(tenant),
      udp_address_(udp_address),
      liveness_(fabric) {}

void RemoteGateway::Hold() {
  if (!dialling_.held() && !up()) liveness_.OnNeeded(Now());
  dialling_.Hold();
  MarkDue();
}

void RemoteGateway::Release() {
  dialling_.Release();
  MarkDue();
}

void RemoteGateway::Reconnect(const std::string& cause) {
  if (session_ == nullptr) return;
  session_->Replace(cause);
  MarkDue();
}

Session& RemoteGateway::EnsureSession() {
  if (session_ == nullptr) {
    ConnectionHandler& handler = *this;
    session_ = std::make_unique<Session>(udp_, fabric(), tenant_, route(), handler, counters_);
    index_.Add(*session_, *this);
  }
  return *session_;
}

HandshakeOffer RemoteGateway::OfferHandshake() {
  const SealParty& local = EnsureSession().local();
  return {.dialler = local.id, .callee = up() ? remote_id() : 0, .seal = local.offer};
}

HandshakeAnswer RemoteGateway::AnswerHandshake(Instant now, const HandshakeOffer& offer,
                                               const PreparedPaths& paths) {
  if (offer.callee != 0 && offer.callee != local_id()) return {};
  if (remote_id() != 0 && remote_id() != offer.dialler) {
    if (offer.callee != 0) return {};
    Disconnect(now, "it made a new connection");
  }
  if (!Agree(now, {offer.dialler, offer.seal}, paths) || session_ == nullptr) return {};
  return {.callee = local_id(), .seal = session_->local().offer};
}

void RemoteGateway::FinishHandshake(Instant now, const HandshakeOffer& offer,
                                    const HandshakeAnswer& answer, const PreparedPaths& paths) {
  dialling_.End(now, schedule_size(), "");
  MarkDue();
  if (offer.dialler != local_id()) return;
  if (remote_id() != 0 && remote_id() != answer.callee) {
    return Disconnect(now, "it no longer has the connection");
  }
  const bool was_up = up();
  if (!Agree(now, {answer.callee, answer.seal}, paths)) {
    return Fail(now, ErrorCode::kPeerUnreachable, "is out of reach: " + trouble_);
  }
  // The answer proves the path both ways, to both ends, without waiting for a heartbeat.
  if (!was_up) SendSurely(AsBytes(PingMessage()));
}

void RemoteGateway::FailDial(Instant now, const Status& cause, bool refused) {
  // A stranger may have caused this dial, which must not cost a working connection.
  const bool is_final = refused && !dialling_.is_on_doubt();
  dialling_.End(now, schedule_size(), std::string(cause.message()));
  MarkDue();
  if (is_final) Fail(now, cause.code(), Concat("refused: ", cause.message()));
}

bool RemoteGateway::Agree(Instant now, const SealParty& remote, const PreparedPaths& paths) {
  if (is_choosing()) return true;  // Both ends dialled, and the other handshake came first.
  Candidates candidates = paths != nullptr ? *paths : Candidates();
  if (paths == nullptr) {
    candidates.list.push_back({.paths = {{.link = &udp_.link, .address = udp_address_}}});
  }
  candidates.KeepAllowed(fabric().links);
  MarkDue();
  // Keys are made only for a handshake that goes on, as the next may come with another seed.
  if (!candidates.HasBetterThan(Transport::kNone)) {
    if (!up()) trouble_ = candidates.Explain(Transport::kNone, address());
    return up();
  }
  if (remote.id == 0) return true;
  EnsureSession().Agree(now, remote, std::move(candidates));
  if (up()) return true;
  dialling_.OnAgreed();
  if (session_->connected()) OnConnected(now);
  return true;
}

void RemoteGateway::Receive(Instant now, const PacketRun& run, Transport transport) {
  if (!session_->is_sealed_on(transport)) return Deliver(now, run, transport);
  if (run.is_reset) {
    if (session_->sealed()) dialling_.Doubt();
    return MarkDue();
  }
  if (const PacketRun opened = session_->Unseal(run); !opened.bytes.empty()) {
    Deliver(now, opened, transport);
  }
}

inline void RemoteGateway::Deliver(Instant now, const PacketRun& run, Transport transport) {
  if (up() && !run.is_trial) [[likely]] {
    session_->Receive(now, run, transport);
    // Most packets call for nothing but an acknowledgement, for which the alarm is set already.
    return MarkDueBy(session_->must_end() ? Instant() : session_->NextDeadline());
  }
  MarkDue();
  if (!run.is_trial) {
    // Only on udp can the peer start before our handshake has ended, and it will send again.
    if (!is_choosing()) return;
    if (!session_->Follow(now, transport)) return OnTrialFailed(now);
    OnConnected(now);
  }
  session_->Receive(now, run, transport);
}

void RemoteGateway::OnLinkEvent(const Link& link, const LinkEvent& event) {
  if (session_ == nullptr) return;
  session_->OnLinkEvent(link, event);
  if (session_->has_trial() || (up() && session_->must_end())) MarkDue();
}

std::optional<Instant> RemoteGateway::Poll(Instant now) {
  const Instant trial_due = session_ != nullptr && session_->has_trial() ? PollTrial(now) : kNever;
  if (up()) PollConnection(now);
  if ((up() || dialling_.held()) && now >= GiveUpAt()) GiveUp(now);
  Instant next_dial = dialling_.NextDial();
  if (now >= next_dial) {
    dialling_.Begin(now);
    events_.DialNeeded(fabric().id, route());
    next_dial = kNever;
  }

  const Instant due = std::min(next_dial, trial_due);
  if (up()) {
    return std::min({due, GiveUpAt(), session_->NextDeadline(), SilenceDeadline()});
  }
  if (dialling_.held()) return std::min(due, GiveUpAt());
  if (!dialling_.idle()) return due;
  if (now < liveness_.forget_at()) return liveness_.forget_at();
  // One that never connected stays for a while too, so that a scrape sees its failure.
  if (now < liveness_.unreachable_until() && schedule_size() <= kMaxPeersToKeepUnreachable) {
    return liveness_.unreachable_until();
  }
  return std::nullopt;
}

Instant RemoteGateway::PollTrial(Instant now) {
  Instant due = kNever;
  switch (session_->PollTrial(now, due)) {
    case Session::Trial::kNoNews:
      break;
    case Session::Trial::kConnected:
      OnConnected(now);
      SendSurely(AsBytes(PingMessage()));  // The peer learns our choice from our first packet.
      break;
    case Session::Trial::kFailed:
      OnTrialFailed(now);
      break;
    case Session::Trial::kCalledOff:
      EndSession(now);
      break;
  }
  return due;
}

void RemoteGateway::OnTrialFailed(Instant now) {
  trouble_ = session_->ExplainTrial();
  EndSession(now);
}

void RemoteGateway::OnConnected(Instant now) {
  trouble_.clear();
  ++connections_;
  index_.OnConnected(*session_, *this);
  SetRoute(index_.NextRouteId(), session_->transport(), session_->backlog(), session_.get());
  dialling_.OnConnected(now, !session_->fallback().empty() && session_->chooses());
  liveness_.OnConnected(now, dialling_.held());
  MarkDue();
  Report(PeerEvent::Kind::kUp, session_->fallback());
  if (const std::string& problem = session_->read_access().problem; !problem.empty()) {
    events_.Warn(fabric().name,
                 Concat("bulk from gateway ", address().ToString(), " comes by sends: ", problem));
  }
  observer().OnRouteUp(now, *this);
}

inline void RemoteGateway::PollConnection(Instant now) {
  session_->Transmit(now);
  const Connection& connection = session_->connection();
  if (liveness_.OnProof(std::min(connection.last_heard(), connection.last_acknowledged()))) {
    dialling_.OnProof();
  }
  if (awaits_answers() || !connection.all_acknowledged()) {
    dialling_.OnWaiting(now, connection.last_heard(), Duration(counters_.smoothed_rtt_ns.Get()));
  } else {
    dialling_.OnNotWaiting();
  }
  if (now >= SilenceDeadline()) {
    session_->Replace(Concat("it is silent on ", TransportName(transport())));
  }
  if (!session_->must_end()) [[likely]] {
    return;
  }
  const auto [ending, cause] = session_->ending();
  if (ending == Session::Ending::kPeerRestarting) liveness_.OnRestarting(now);
  if (ending == Session::Ending::kReplaced) {
    session_->SayGoodbye(now, GoodbyeReason::kClosing);
    dialling_.OweDial();
  }
  Disconnect(now, cause);
}

Duration RemoteGateway::longest_silence() const {
  return kSilentHeartbeats * session_->connection().options().heartbeat_interval;
}

Instant RemoteGateway::SilenceDeadline() const {
  if (transport() == Transport::kUdp || is_on_node()) return kNever;
  return liveness_.last_proof() + longest_silence();
}

void RemoteGateway::SayRestarting(Instant now) {
  if (!up()) return;
  session_->SayGoodbye(now, GoodbyeReason::kRestarting);
  Disconnect(now, "this gateway is stopping");
}

void RemoteGateway::Disconnect(Instant now, const std::string& cause) {
  const bool was_up = up();
  EndSession(now);
  if (!was_up) return;
  MarkDue();
  Report(PeerEvent::Kind::kDown, cause);
  observer().OnRouteDown(now, *this);
}

void RemoteGateway::EndSession(Instant now) {
  if (session_ == nullptr) return;
  if (up()) liveness_.OnDisconnected(now);
  dialling_.OnSessionEnded();
  ClearRoute();
  index_.Remove(*session_, *this);
  session_.reset();
}

void RemoteGateway::GiveUp(Instant now) {
  std::string problem = liveness_.DescribeTimeout();
  if (!dialling_.error().empty()) {
    problem += ": " + dialling_.error();
  } else if (!trouble_.empty() || (up() && dialling_.has_backed_off())) {
    problem += ", though it answers gRPC: " + Diagnose();
  }
  Fail(now, ErrorCode::kPeerUnreachable, problem);
}

void RemoteGateway::Fail(Instant now, ErrorCode code, const std::string& problem) {
  if (up()) {
    session_->SendBacklog();
    session_->SayGoodbye(now, GoodbyeReason::kClosing);
  }
  const bool held = dialling_.held();
  if (up() || held)
    Report(held ? PeerEvent::Kind::kFailed : PeerEvent::Kind::kDown, "it " + problem);
  EndSession(now);
  liveness_.OnGivenUp(now, held);
  dialling_.OnGivenUp();
  PeerGateway::Fail(now, code, problem);
}

void RemoteGateway::Report(PeerEvent::Kind kind, const std::string& cause) {
  if (kind != PeerEvent::Kind::kUp) last_cause_ = cause;
  events_.PeerChanged({.kind = kind,
                       .fabric = fabric().name,
                       .peer = route(),
                       .transport = transport(),
                       .cause = cause,
                       .sealed = up() && session_->sealed()});
}

std::string RemoteGateway::Diagnose() const {
  if (!trouble_.empty()) return trouble_;
  if (is_choosing()) return session_->ExplainTrial();
  return AdviceFor(transport() == Transport::kNone ? Transport::kUdp : transport(), address());
}

PeerStats RemoteGateway::stats(Instant now) const {
  using State = PeerStats::State;
  std::optional<Duration> silent_for;
  if (connections_ > 0) silent_for = now - liveness_.last_proof();
  const std::string& dial_error = dialling_.error();
  State state = State::kUp;
  std::string problem;
  if (!up()) {
    state = dialling_.held() ? State::kConnecting : State::kDown;
    if (liveness_.is_restarting(now)) state = State::kRestarting;
    problem = dial_error.empty() ? last_cause_ : dial_error;
  } else if (silent_for > longest_silence()) {
    state = State::kSilent;
    problem = Concat("nothing has passed both ways for ", *silent_for / std::chrono::seconds(1),
                     " s", dial_error.empty() ? "" : ": ", dial_error);
  }
  return {
      .fabric = fabric().name,
      .address = address(),
      .serial = serial_,
      .state = state,
      .unreachable = now < liveness_.unreachable_until(),
      .transport = transport(),
      .traffic = {.packets_sent = counters_.packets_sent.Get(),
                  .packets_received = counters_.packets_received.Get(),
                  .bytes_sent = counters_.bytes_sent.Get(),
                  .bytes_received = counters_.bytes_received.Get()},
      .retransmissions = counters_.packets_retransmitted.Get(),
      .connections = connections_,
      .round_trip = Duration(counters_.smoothed_rtt_ns.Get()),
      .least_round_trip = Duration(counters_.min_rtt_ns.Get()),
      .window_bytes = counters_.congestion_window_bytes.Get(),
      .flows = std::max<uint64_t>(counters_.flows.Get(), 1),
      .mtu = mtu(),
      .fallback = fallback(),
      .reads = reads() != nullptr,
      .sealed = up() && session_->sealed(),
      .packets_forged = counters_.forged_packets.Get(),
      .packets_replayed = counters_.duplicate_packets.Get(),
      .silent_for = silent_for,
      .problem = problem,
  };
}

}  // namespace weft::gateway
