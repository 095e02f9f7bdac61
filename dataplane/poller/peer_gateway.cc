#include "dataplane/poller/peer_gateway.h"

#include <algorithm>

#include "dataplane/base/random.h"
#include "dataplane/base/text.h"

namespace weft::poller {
namespace {

using std::chrono::milliseconds;

constexpr Duration kFirstDialPause = milliseconds(2);
constexpr Duration kLongestDialPause = milliseconds(50);
// Added for each known peer, which keeps all redialling together under a thousand a second.
constexpr Duration kDialPausePerPeer = milliseconds(1);
// A peer that owes an answer for this long is asked by gRPC whether it still has the connection.
// That finds a killed gateway's successor sooner than retransmissions, which back off.
constexpr Duration kSuspiciousSilence = milliseconds(100);
constexpr Duration kLongestHeartbeat = std::chrono::seconds(1);
// How long the statistics keep a peer that nobody uses.
constexpr Duration kRememberFor = std::chrono::minutes(10);

double Seconds(Duration span) { return std::chrono::duration<double>(span).count(); }

}  // namespace

PeerGateway::PeerGateway(PeerContext& context, const FabricConfig& fabric, const IpPort& address,
                         std::optional<LinkAddress> link_address)
    : context_(context), fabric_(fabric), address_(address), link_address_(link_address) {
  if (is_local()) route_id_ = context_.NextRouteId();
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
  const uint32_t ip_and_udp_headers = address_.is_v4() ? 28 : 48;
  return static_cast<uint32_t>(counters_.datagram_size.Get()) + ip_and_udp_headers;
}

PeerStats PeerGateway::stats() const {
  using State = PeerStats::State;
  const State otherwise = holds_ > 0 ? State::kConnecting : State::kDown;
  return {
      .fabric = fabric_.name,
      .address = address_,
      .state = up() ? State::kUp : (Now() < restarting_until_ ? State::kRestarting : otherwise),
      .transport = transport(),
      .traffic = {.packets_sent = counters_.packets_sent.Get(),
                  .packets_received = counters_.packets_received.Get(),
                  .bytes_sent = counters_.bytes_sent.Get(),
                  .bytes_received = counters_.bytes_received.Get()},
      .retransmissions = counters_.packets_retransmitted.Get(),
      .connections = connections_,
      .round_trip = Duration(counters_.smoothed_rtt_ns.Get()),
      .mtu = mtu(),
  };
}

void PeerGateway::SendSurely(ConstBytes message) {
  if (!up()) return;
  MarkDue();
  if (connection_ != nullptr && backlog_.empty() && connection_->SendMessage(message)) return;
  if (!Defer(kGateway, message, {}, is_local() ? SIZE_MAX : kMaxBacklogOfGateway)) {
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

ConnectionId PeerGateway::TakeLocalId() {
  if (local_id_ == 0) {
    local_id_ = RandomId();
    context_.by_local_id[local_id_] = this;
  }
  return local_id_;
}

HandshakeIds PeerGateway::OfferHandshake() {
  return {.dialler = TakeLocalId(),
          .callee = connection_ == nullptr ? 0 : connection_->options().remote_id};
}

ConnectionId PeerGateway::AnswerHandshake(Instant now, HandshakeIds offer, uint8_t version) {
  if (offer.callee != 0 && offer.callee != local_id_) return 0;
  if (connection_ != nullptr && connection_->options().remote_id != offer.dialler) {
    if (offer.callee != 0) return 0;
    Disconnect(now, "it made a new connection");
  }
  if (connection_ == nullptr) Connect(now, offer.dialler, version);
  return local_id_;
}

void PeerGateway::FinishHandshake(Instant now, HandshakeIds offer, ConnectionId answer,
                                  uint8_t version) {
  EndDial(now);
  dial_error_.clear();
  if (offer.dialler != local_id_) return;
  if (connection_ == nullptr) {
    if (answer == 0) return;
    Connect(now, answer, version);
    // The answer proves the path both ways, to both ends, without waiting for a heartbeat.
    SendSurely(AsBytes(JobMessage{.type = MessageType::kPing}));
  } else if (connection_->options().remote_id != answer) {
    Disconnect(now, "it no longer has the connection");
  }
}

void PeerGateway::FailDial(Instant now, const Status& cause, bool refused) {
  EndDial(now);
  dial_error_ = cause.message();
  if (refused) Fail(now, cause.code(), Concat("refused: ", cause.message()));
}

void PeerGateway::EndDial(Instant now) {
  dialling_ = false;
  const Duration longest =
      kLongestDialPause + kDialPausePerPeer * static_cast<int64_t>(context_.peer_count);
  dial_pause_ = std::clamp(2 * dial_pause_, kFirstDialPause, longest);
  next_dial_ = now + dial_pause_;
  MarkDue();
}

Instant PeerGateway::NextDial() const {
  if (dialling_ || holds_ == 0) return kNever;
  if (connection_ == nullptr) return next_dial_;
  if (waiting_since_ == kNever) return kNever;
  const Duration patience = kSuspiciousSilence + 4 * Duration(counters_.smoothed_rtt_ns.Get());
  return std::max(next_dial_, std::max(waiting_since_, connection_->last_heard()) + patience);
}

void PeerGateway::Connect(Instant now, ConnectionId remote_id, uint8_t version) {
  const ConnectionOptions options{
      .local_id = TakeLocalId(),
      .remote_id = remote_id,
      .version = version,
      .max_datagram_size = context_.link.MaxDatagramSize(*link_address_),
      .heartbeat_interval = std::min(kLongestHeartbeat, fabric_.peer_timeout / 8),
  };
  ConnectionHandler& handler = *this;
  connection_ = std::make_unique<Connection>(options, handler, context_.resources, counters_, now);
  context_.by_remote_id[remote_id] = this;
  route_id_ = context_.NextRouteId();
  ++connections_;
  last_proof_ = now;
  // A handshake says nothing of the dataplane, so it does not extend a wait that is under way.
  if (holds_ == 0 || now < restarting_until_) give_up_at_ = After(now, fabric_.peer_timeout);
  restarting_until_ = {};
  MarkDue();
  Report(PeerEvent::Kind::kUp, "");
  context_.observer.OnRouteUp(*this);
}

void PeerGateway::DropConnection(Instant now) {
  context_.by_local_id.erase(std::exchange(local_id_, 0));
  if (connection_ == nullptr) return;
  const auto entry = context_.by_remote_id.find(connection_->options().remote_id);
  if (entry != context_.by_remote_id.end() && entry->second == this) {
    context_.by_remote_id.erase(entry);
  }
  connection_.reset();
  route_id_ = 0;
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
    connection_->Transmit(now, context_.link, *link_address_);
    connection_->SayGoodbye(GoodbyeReason::kClosing, context_.link, *link_address_);
  }
  const Status cause(code, Concat("gateway ", address_.ToString(), " ", problem));
  if (!is_local() && (up() || holds_ > 0)) {
    Report(holds_ > 0 ? PeerEvent::Kind::kFailed : PeerEvent::Kind::kDown, "it " + problem);
  }
  DropConnection(now);
  restarting_until_ = {};
  dial_pause_ = {};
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
  } else if (connection_ != nullptr && dial_pause_ > kFirstDialPause) {
    problem += Concat(", though it answers gRPC: check that UDP port ", address_.port,
                      " is open both ways");
  }
  Fail(now, ErrorCode::kPeerUnreachable, problem);
}

void PeerGateway::SayRestarting(Instant now) {
  if (connection_ == nullptr) return;
  // The last acknowledgements spare the peer from sending again what has arrived.
  connection_->Transmit(now, context_.link, *link_address_);
  connection_->SayGoodbye(GoodbyeReason::kRestarting, context_.link, *link_address_);
  Disconnect(now, "this gateway is stopping");
}

void PeerGateway::Report(PeerEvent::Kind kind, const std::string& cause) {
  context_.events.PeerChanged({.kind = kind,
                               .fabric = fabric_.name,
                               .peer = address_,
                               .transport = transport(),
                               .cause = cause});
}

void PeerGateway::Receive(Instant now, const PacketRun& run) {
  // Without a connection, the peer has finished the handshake first, and will send again.
  if (connection_ == nullptr) return;
  MarkDue();
  connection_->Receive(now, run);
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
  if (connection_ != nullptr) PollConnection(now);
  if ((up() || holds_ > 0) && now >= give_up_at_) GiveUp(now);
  if (now >= NextDial()) {
    dialling_ = true;
    context_.events.DialNeeded(fabric_.id, address_);
  }
  due_ = false;

  if (connection_ != nullptr) {
    if (!backlog_.empty() &&
        connection_->message_room() >= static_cast<int64_t>(backlog_.Front().bytes.size())) {
      return now;
    }
    return std::min({connection_->NextDeadline(), NextDial(), give_up_at_});
  }
  if (holds_ > 0) return std::min(NextDial(), give_up_at_);
  if (dialling_) return kNever;
  return now < forget_at_ ? std::optional(forget_at_) : std::nullopt;
}

void PeerGateway::PollConnection(Instant now) {
  SendBacklog();
  if (connection_->NextDeadline() <= now) connection_->Transmit(now, context_.link, *link_address_);

  const Instant proof = std::min(connection_->last_heard(), connection_->last_acknowledged());
  if (proof > last_proof_) {
    last_proof_ = proof;
    give_up_at_ = After(proof, fabric_.peer_timeout);
    dial_pause_ = {};
    dial_error_.clear();
  }
  const bool waiting = jobs > 0 || !connection_->all_acknowledged();
  waiting_since_ = waiting ? std::min(waiting_since_, now) : kNever;

  switch (connection_->state()) {
    case ConnectionState::kOpen:
      if (backlog_overflowed_) Disconnect(now, "it keeps asking and does not take the answers");
      return;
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

void PeerGateway::OnSourceRead(const PullSource& source, uint64_t bytes) {
  context_.observer.OnSourceRead(*this, source, bytes);
}

}  // namespace weft::poller
