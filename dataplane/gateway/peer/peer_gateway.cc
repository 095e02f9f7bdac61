#include "dataplane/gateway/peer/peer_gateway.h"

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// Only udp has resets, so on other links silence is the one sure sign of a dead path.
constexpr int kSilentHeartbeats = 4;
// How long the statistics keep a peer that nobody uses.
constexpr Duration kRememberFor = std::chrono::minutes(10);

}  // namespace

PeerGateway::PeerGateway(PeerContext& context, const FabricConfig& fabric, const IpPort& address,
                         std::optional<LinkAddress> udp_address)
    : context_(context), fabric_(fabric), address_(address), udp_address_(udp_address) {
  if (is_local()) {
    route_id_ = context_.NextRouteId();
    transport_ = Transport::kShm;
  }
  ++context_.peer_count;
  MarkDue();
}

PeerGateway::~PeerGateway() {
  DropConnection({});
  if (due_) std::erase(context_.due, this);
  --context_.peer_count;
}

uint32_t PeerGateway::mtu() const {
  if (connection_ == nullptr) return 0;
  const auto datagram_size =
      static_cast<uint32_t>(counters_.datagram_size.Get() + connection_->options().trailer_size);
  const uint32_t ip_and_udp_headers = address_.is_v4() ? 28 : 48;
  return transport_ == Transport::kUdp ? datagram_size + ip_and_udp_headers : datagram_size;
}

PeerStats PeerGateway::stats() const {
  using State = PeerStats::State;
  std::optional<Duration> silent_for;
  if (connections_ > 0) silent_for = Now() - last_proof_;
  State state = holds_ > 0 ? State::kConnecting : State::kDown;
  std::string problem = dial_error_.empty() ? last_cause_ : dial_error_;
  if (Now() < restarting_until_) state = State::kRestarting;
  if (up()) state = State::kUp;
  if (connection_ != nullptr &&
      silent_for > kSilentHeartbeats * connection_->options().heartbeat_interval) {
    state = State::kSilent;
    problem = Concat("nothing has passed both ways for ", *silent_for / std::chrono::seconds(1),
                     " s", dial_error_.empty() ? "" : ": ", dial_error_);
  }
  if (state == State::kUp) problem.clear();
  return {
      .fabric = fabric_.name,
      .address = address_,
      .state = state,
      .unreachable = Now() < unreachable_until_,
      .transport = transport(),
      .traffic = {.packets_sent = counters_.packets_sent.Get(),
                  .packets_received = counters_.packets_received.Get(),
                  .bytes_sent = counters_.bytes_sent.Get(),
                  .bytes_received = counters_.bytes_received.Get()},
      .retransmissions = counters_.packets_retransmitted.Get(),
      .connections = connections_,
      .round_trip = Duration(counters_.smoothed_rtt_ns.Get()),
      .mtu = mtu(),
      .fallback = fallback_,
      .reads = reads_ != nullptr,
      .sealed = sealed(),
      .packets_forged = counters_.forged_packets.Get(),
      .packets_replayed = counters_.duplicate_packets.Get(),
      .silent_for = silent_for,
      .problem = problem,
  };
}

void PeerGateway::SendSurely(ConstBytes head, ConstBytes body) {
  if (!up()) return;
  MarkDue();
  if (connection_ != nullptr && backlog_.empty() && connection_->SendMessage(head, body)) return;
  if (!Defer(kGateway, head, body, is_local() ? SIZE_MAX : kMaxBacklogOfGateway)) {
    backlog_overflowed_ = true;
  }
}

bool PeerGateway::Defer(EndpointId owner, ConstBytes head, ConstBytes body, size_t bound) {
  if (!up()) return false;
  size_t& owned = backlog_by_owner_[owner];
  if (owned >= bound) return false;
  owned += head.size() + body.size();
  backlog_.Push(owner, head, body);
  return true;
}

void PeerGateway::SendBacklog() {
  while (!backlog_.empty()) {
    const RecordQueue::Record message = backlog_.Front();
    if (!connection_->SendMessage(message.bytes)) return;
    const auto owned = backlog_by_owner_.find(message.tag);
    owned->second -= message.bytes.size();
    if (owned->second == 0) backlog_by_owner_.erase(owned);
    backlog_.Pop();
  }
}

void PeerGateway::DeliverLocally() {
  std::swap(backlog_, delivering_);
  backlog_by_owner_.clear();
  for (; !delivering_.empty(); delivering_.Pop()) OnMessage(delivering_.Front().bytes);
}

bool PeerGateway::StartPull(PullId id, const PullSource& source) {
  MarkDue();
  return connection_->StartPull(id, source);
}

void PeerGateway::CancelPull(PullId id) {
  MarkDue();
  connection_->CancelPull(id);
}

void PeerGateway::ResumePull(PullId id) {
  MarkDue();
  connection_->ResumePull(id);
}

bool PeerGateway::flushed() const {
  return backlog_.empty() && (connection_ == nullptr || connection_->all_acknowledged());
}

void PeerGateway::Hold() {
  if (holds_++ == 0 && !up()) {
    const Instant now = Now();
    if (now >= restarting_until_) restarting_until_ = {};
    give_up_at_ = now < restarting_until_ ? restarting_until_ : After(now, fabric_.peer_timeout);
  }
  MarkDue();
}

void PeerGateway::Release() {
  --holds_;
  MarkDue();
}

void PeerGateway::DropConnection(Instant now) {
  context_.by_local_id.erase(std::exchange(local_id_, 0));
  const ConnectionId remote_id = std::exchange(remote_id_, 0);
  choice_.reset();
  seal_.reset();
  seal_offer_ = {};
  doubted_ = false;
  reconnect_cause_.clear();
  if (connection_ == nullptr) return;
  const auto entry = context_.by_remote_id.find(remote_id);
  if (entry != context_.by_remote_id.end() && entry->second == this) {
    context_.by_remote_id.erase(entry);
  }
  connection_.reset();
  if (transport_ == Transport::kUdp) --context_.udp_connections;
  path_ = {};
  reads_.reset();
  rdma_fabric_.reset();
  fallback_.clear();
  review_at_ = kNever;
  route_id_ = 0;
  paces = true;
  backlog_.Clear();
  backlog_by_owner_.clear();
  backlog_overflowed_ = false;
  waiting_since_ = kNever;
  forget_at_ = now + kRememberFor;
}

void PeerGateway::Disconnect(Instant now, const std::string& cause) {
  DropConnection(now);
  MarkDue();
  Report(PeerEvent::Kind::kDown, cause);
  context_.observer.OnRouteDown(*this);
}

void PeerGateway::Fail(Instant now, ErrorCode code, const std::string& problem) {
  if (connection_ != nullptr) {
    SendBacklog();
    SayGoodbye(now, GoodbyeReason::kClosing);
  }
  const Status cause(code, Concat("gateway ", address_.ToString(), " ", problem));
  if (!is_local() && (up() || holds_ > 0)) {
    Report(holds_ > 0 ? PeerEvent::Kind::kFailed : PeerEvent::Kind::kDown, "it " + problem);
  }
  if (holds_ > 0) unreachable_until_ = now + kRememberFor;
  DropConnection(now);
  restarting_until_ = {};
  dial_pause_ = {};
  owes_dial_ = false;
  MarkDue();
  context_.observer.OnRouteFailed(*this, cause);
}

void PeerGateway::GiveUp(Instant now) {
  std::string problem =
      restarting_until_ == Instant()
          ? Concat("was silent for ", Seconds(fabric_.peer_timeout), " s (peer_timeout)")
          : Concat("was not back ", Seconds(fabric_.restart_grace),
                   " s after it stopped (restart_grace)");
  if (!dial_error_.empty()) {
    problem += ": " + dial_error_;
  } else if (!trouble_.empty() || (connection_ != nullptr && dial_pause_ > kFirstDialPause)) {
    problem += ", though it answers gRPC: " + Diagnose();
  }
  Fail(now, ErrorCode::kPeerUnreachable, problem);
}

std::string PeerGateway::Diagnose() const {
  if (!trouble_.empty()) return trouble_;
  if (choice_ != nullptr && connection_ == nullptr) return choice_->Explain(Transport::kNone);
  return AdviceFor(transport_ == Transport::kNone ? Transport::kUdp : transport_, address_);
}

void PeerGateway::SayGoodbye(Instant now, GoodbyeReason reason) {
  // The last acknowledgements spare the peer from sending again what has arrived.
  connection_->Transmit(now, *path_.link, path_.address);
  connection_->SayGoodbye(reason, *path_.link, path_.address);
}

void PeerGateway::Reconnect(std::string cause) {
  if (remote_id_ == 0 || !reconnect_cause_.empty()) return;
  reconnect_cause_ = std::move(cause);
  MarkDue();
}

void PeerGateway::OnLinkEvent(const Link& link, const LinkEvent& event) {
  if (path_.IsEndedBy(link, event)) {
    Reconnect(Concat("the ", TransportName(transport_), " link failed: ", event.cause.message()));
  }
  if (choice_ == nullptr) return;
  choice_->OnLinkEvent(link, event);
  MarkDue();
}

void PeerGateway::SayRestarting(Instant now) {
  if (connection_ == nullptr) return;
  SayGoodbye(now, GoodbyeReason::kRestarting);
  Disconnect(now, "this gateway is stopping");
}

void PeerGateway::Report(PeerEvent::Kind kind, const std::string& cause) {
  if (kind == PeerEvent::Kind::kDown || kind == PeerEvent::Kind::kFailed) last_cause_ = cause;
  context_.events.PeerChanged({.kind = kind,
                               .fabric = fabric_.name,
                               .peer = address_,
                               .transport = transport(),
                               .cause = cause,
                               .sealed = sealed()});
}

void PeerGateway::Receive(Instant now, const PacketRun& run, Transport transport) {
  if (seal_ == nullptr || transport != Transport::kUdp) return Deliver(now, run, transport);
  if (run.is_reset) {
    doubted_ = sealed();
    return MarkDue();
  }
  if (const PacketRun opened = seal_->Open(run); !opened.bytes.empty()) {
    Deliver(now, opened, transport);
  }
}

void PeerGateway::Deliver(Instant now, const PacketRun& run, Transport transport) {
  MarkDue();
  if (run.is_trial) [[unlikely]] {
    if (choice_ != nullptr) choice_->Receive(run);
    return;
  }
  if (connection_ == nullptr) [[unlikely]] {
    // Only on udp can the peer start before our handshake has ended, and it will send again.
    if (choice_ == nullptr) return;
    const std::optional<PathChoice::Choice> chosen = choice_->Follow(transport);
    if (!chosen.has_value()) return AbandonChoice(now);
    Connect(now, *chosen);
  }
  if (transport == transport_) connection_->Receive(now, run);
}

void PeerGateway::Excuse(Duration lateness) {
  if (lateness > fabric_.peer_timeout / 8) give_up_at_ = After(give_up_at_, lateness);
}

std::optional<Instant> PeerGateway::Poll(Instant now) {
  if (is_local()) {
    DeliverLocally();
    due_ = false;
    return backlog_.empty() ? kNever : now;
  }
  const Instant choice_due = choice_ == nullptr ? kNever : PollChoice(now);
  if (connection_ != nullptr) PollConnection(now);
  if ((up() || holds_ > 0) && now >= give_up_at_) GiveUp(now);
  if (now >= NextDial()) BeginDial(now);
  due_ = false;

  if (connection_ != nullptr) {
    if (!backlog_.empty() &&
        connection_->message_room() >= static_cast<int64_t>(backlog_.Front().bytes.size())) {
      return now;
    }
    return std::min(
        {connection_->NextDeadline(), NextDial(), give_up_at_, choice_due, SilenceDeadline()});
  }
  if (holds_ > 0) return std::min({NextDial(), give_up_at_, choice_due});
  if (choice_ != nullptr || owes_dial_) return std::min(NextDial(), choice_due);
  if (dialling_) return kNever;
  return now < forget_at_ ? std::optional(forget_at_) : std::nullopt;
}

Instant PeerGateway::SilenceDeadline() const {
  if (transport_ == Transport::kUdp) return kNever;
  return last_proof_ + kSilentHeartbeats * connection_->options().heartbeat_interval;
}

void PeerGateway::PollConnection(Instant now) {
  SendBacklog();
  if (connection_->NextDeadline() <= now) connection_->Transmit(now, *path_.link, path_.address);

  const Instant proof = std::min(connection_->last_heard(), connection_->last_acknowledged());
  if (proof > last_proof_) {
    last_proof_ = proof;
    give_up_at_ = After(proof, fabric_.peer_timeout);
    dial_pause_ = {};
    dial_error_.clear();
  }
  const bool waiting = awaits_answers() || !connection_->all_acknowledged();
  waiting_since_ = waiting ? std::min(waiting_since_, now) : kNever;

  switch (connection_->state()) {
    case ConnectionState::kOpen:
      if (backlog_overflowed_)
        return Disconnect(now, "it keeps asking and does not take the answers");
      if (now >= SilenceDeadline())
        Reconnect(Concat("it is silent on ", TransportName(transport_)));
      if (reconnect_cause_.empty()) return;
      SayGoodbye(now, GoodbyeReason::kClosing);
      owes_dial_ = true;
      return Disconnect(now, std::string(reconnect_cause_));
    case ConnectionState::kPeerRestarting:
      restarting_until_ = After(now, fabric_.restart_grace);
      give_up_at_ = restarting_until_;
      return Disconnect(now, "it is restarting");
    case ConnectionState::kClosed:
    case ConnectionState::kPeerClosed:
      return Disconnect(now, "it closed the connection");
    case ConnectionState::kReset:
      return Disconnect(now, "it no longer has the connection");
    case ConnectionState::kBroken:
      return Disconnect(now, "it broke the transport's protocol");
  }
}

void PeerGateway::OnMessage(ConstBytes message) { context_.observer.OnMessage(*this, message); }

ErrorCode PeerGateway::OnPullData(PullId id, const PullData& data) {
  return context_.observer.OnPullData(id, data);
}

void PeerGateway::OnPullDone(PullId id, ErrorCode error) {
  context_.observer.OnPullDone(id, error);
}

ResolvedSource PeerGateway::ResolveSource(const PullSource& source) {
  return context_.observer.ResolveSource(*this, source);
}

uint64_t PeerGateway::AllowPull(PullId id, uint64_t wanted, uint64_t rest) {
  return context_.observer.AllowPull(id, wanted, rest);
}

void PeerGateway::OnSourceRead(const PullSource& source, uint64_t bytes) {
  context_.observer.OnSourceRead(*this, source, bytes);
}

}  // namespace weft::gateway
