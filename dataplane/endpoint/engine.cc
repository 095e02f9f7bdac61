// The engine's progress loop, its sleep, and the one way in which operations end.
#include "dataplane/endpoint/engine.h"

#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft {
namespace {

constexpr Duration kPatience = std::chrono::microseconds(500);
constexpr Duration kTickInterval = std::chrono::milliseconds(10);
constexpr uint32_t kMostPollsPerClock = 32;

}  // namespace

Engine::Engine(EngineConfig config)
    : config_(std::move(config)),
      counters_(UplinkLayout(*config_.uplink).counters()),
      usable_(config_.capabilities),
      send_queue_full_(ErrorCode::kTryAgain,
                       Concat("the send queue of ", config_.name, " is full (",
                              config_.send_queue_size, " operations); poll for completions")),
      receive_queue_full_(ErrorCode::kTryAgain,
                          Concat("the receive queue of ", config_.name, " is full (",
                                 config_.receive_queue_size, " operations); poll for completions")),
      unexpected_memory_({.largest_required_pool_block = 2 * kEagerLimit}),
      regions_(*config_.regions),
      uplink_(*this, UplinkLayout(*config_.uplink), config_.uplink_fd, config_.doorbell,
              config_.name),
      idler_(kPatience) {}

size_t Engine::Progress() {
  size_t work = 0;
  if (config_.mailbox->has_mail()) [[unlikely]] {
    ReadMail();
    ++work;
  }
  for (LocalChannel* channel : paired_) {
    if (channel->HasRecord()) work += Drain(*channel);
  }
  if (uplink_.HasWork()) work += uplink_.Poll();
  if (!backlog_.empty()) work += AdvanceBacklog();
  if (!newly_lost_.empty()) [[unlikely]] {
    BuryLostPeers();
    ++work;
  }
  return work;
}

size_t Engine::TakeCompletions(std::span<Completion> completions) {
  const size_t count = std::min(completions.size(), completions_.size());
  for (Completion& out : completions.first(count)) {
    Completion& next = completions_.front();
    --(next.operation == Operation::kReceive ? receives_ : unpolled_sends_);
    // Leaves the slot's status ok, which those who fill it rely on.
    out = std::move(next);
    completions_.PopFront();
  }
  PublishLevels();
  return count;
}

// A program that polls seldom needs the clock at every poll, and one that spins should not pay for
// it.
void Engine::ReadClock() {
  const Instant now = RoughlyNow();
  const bool spinning = now - std::exchange(clock_read_at_, now) < kTickInterval;
  polls_per_clock_ = spinning ? std::min(2 * polls_per_clock_, kMostPollsPerClock) : 1;
  polls_until_clock_ = polls_per_clock_;
  if (now >= next_tick_) Tick(now);
}

size_t Engine::Poll(std::span<Completion> completions) {
  const size_t work = Progress();
  if (--polls_until_clock_ == 0) [[unlikely]] {
    ReadClock();
  }
  return work == 0 && completions_.empty() ? 0 : TakeCompletions(completions);
}

template <typename Done>
bool Engine::WaitUntil(Timeout timeout, Done done) {
  // The clock is first read after spinning, which a quick answer never reaches.
  std::optional<Instant> deadline;
  idler_.OnWork();
  for (;;) {
    const size_t work = Progress();
    if (done()) return true;
    bool awake = true;
    if (work != 0) {
      idler_.OnWork();
    } else {
      awake = idler_.OnIdle();
      if (!idler_.yielding()) continue;
    }
    const Instant now = work != 0 ? Now() : idler_.last_yield();
    if (!deadline) deadline = After(now, timeout);
    if (now >= next_tick_) Tick(now);
    if (now >= *deadline) return done();
    if (!awake) Sleep(*deadline, done);
  }
}

template <typename Done>
void Engine::Sleep(Instant deadline, Done done) {
  const Instant until = std::min(deadline, Tick(Now()));
  uplink_.sleep_flag().Raise();
  for (LocalChannel* channel : paired_) channel->PrepareToSleep();
  SleepBarrier();
  if (Progress() == 0 && !done()) {
    // epoll_wait counts in milliseconds, so ppoll does the waiting.
    const int64_t left = std::max(until - Now(), Duration(0)).count();
    const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
    pollfd sockets[] = {{config_.doorbell, POLLIN, 0}, {config_.epoll, POLLIN, 0}};
    ppoll(sockets, std::size(sockets), until == kNever ? nullptr : &timeout, nullptr);
    if (sockets[0].revents != 0) Doorbell::Drain(config_.doorbell);
    if (sockets[1].revents != 0) CheckSockets();
    // Staying awake for a timer would spin a core that has nothing to do.
    if ((sockets[0].revents | sockets[1].revents) != 0) idler_.OnWork();
  } else {
    idler_.OnWork();
  }
  uplink_.sleep_flag().Lower();
  for (const LocalChannel* channel : paired_) channel->Wake();
}

size_t Engine::Wait(std::span<Completion> completions, Timeout timeout) {
  const size_t count = Poll(completions);
  if (count != 0 || timeout <= Timeout::zero() || completions.empty()) return count;
  WaitUntil(timeout,
            [this] { return !completions_.empty() || (!closed_.ok() && ops_.in_use() == 0); });
  return TakeCompletions(completions);
}

void Engine::Pause(Duration duration) {
  WaitUntil(duration, [] { return false; });
}

Status Engine::ExplainSilence() const {
  if (!closed_.ok()) return closed_;
  std::string message = Concat("no operation of ", config_.name, " completed in time");
  if (pressure_ != Pressure::kNone) {
    message +=
        Concat("; it holds ", unexpected_messages_, " unexpected messages (", unexpected_bytes_,
               " bytes), so senders are held back until it receives them");
  }
  if (const PeerState* peer = backlog_.first()) {
    message += Concat("; sends are waiting for ", peer->name);
  }
  return {ErrorCode::kTimedOut, std::move(message)};
}

Instant Engine::Tick(Instant now) {
  next_tick_ = now + kTickInterval;
  if (!paired_.empty()) CheckSockets();
  const Instant gateway_deadline = config_.mailbox->gateway_deadline();
  Instant due = uplink_.Tick(now, gateway_deadline);
  uint64_t stalled = 0;
  for (const std::unique_ptr<PeerState>& peer : peers_) {
    if (!peer->lost.ok()) continue;
    const bool in_use = peer->unfinished_sends + peer->unfinished_receives != 0;
    const bool unpaired = peer->local != nullptr && !peer->local->paired();
    if (in_use && unpaired && now >= gateway_deadline) OnPeerUnreachable(*peer, GatewayGone());
    due = std::min(due, peer->channel->Tick(now, in_use || !peer->replies.empty()));
    stalled += peer->waiting.empty() ? 0 : 1;
  }
  counters_.stalled_peers.Set(stalled);
  counters_.peers.Set(peers_.size() - buried_.size());
  PublishLevels();
  return due;
}

void Engine::CheckSockets() {
  epoll_event events[64];
  const int count = epoll_wait(config_.epoll, events, std::size(events), 0);
  for (int i = 0; i < count; ++i) CheckSocket(*peers_[events[i].data.u32]);
}

void Engine::ReadMail() {
  Mailbox::Mail mail = config_.mailbox->Take();
  for (Pairing& pairing : mail.pairings) OnPairing(std::move(pairing));
  for (const Mailbox::Refusal& refusal : mail.refusals) {
    const auto known = peers_by_address_.find({config_.address.gateway, refusal.peer});
    if (known == peers_by_address_.end()) continue;
    PeerState& peer = *known->second;
    // One that is paired has a ring to drain, and its socket will tell.
    if (!peer.lost.ok() || peer.local == nullptr || peer.local->paired()) continue;
    if (refusal.status.code() == ErrorCode::kPeerGone) {
      OnPeerLost(peer, PeerGone());
    } else {
      OnPeerUnreachable(peer, refusal.status);
    }
  }
  if (!mail.deleted.ok() && closed_.ok()) {
    // The gateway has let go of our memory, and will answer no command.
    uplink_.Disconnect();
    Stop(mail.deleted);
    for (const std::unique_ptr<PeerState>& peer : peers_) OnPeerLost(*peer, mail.deleted);
  }
  Tick(Now());
}

void Engine::Stop(const Status& reason) {
  closed_ = reason;
  usable_ = Capabilities::kNone;
  ops_.ForEach([&](Op& op) { Fail(op, reason, false); });
}

Status Engine::Shutdown(Timeout linger) {
  if (!closed_.ok()) return {};
  // Local peers must stop trusting what we lent them before anything else waits.
  for (const LocalChannel* channel : paired_) channel->WithdrawLoans();
  Stop({ErrorCode::kClosed, Concat(config_.name, " is closed")});
  const PeerState* behind = nullptr;
  const auto flushed = [&] {
    behind = nullptr;
    for (const std::unique_ptr<PeerState>& peer : peers_) {
      if (!peer->lost.ok()) continue;
      if (!peer->channel->Flush() || !peer->replies.empty()) behind = peer.get();
    }
    return behind == nullptr;
  };
  WaitUntil(linger, flushed);
  uplink_.Poll();
  if (behind == nullptr) return {};
  return Refuse({ErrorCode::kTimedOut, Concat("messages from ", config_.name, " to ", behind->name,
                                              " may not have arrived before it closed")});
}

void Engine::PublishLevels() {
  counters_.send_queue_depth.Set(unfinished_sends_);
  counters_.receive_queue_depth.Set(receives_ + unpolled_sends_ - completions_.size());
  counters_.completion_queue_depth.Set(completions_.size());
}

Status Engine::Refuse(Status status) {
  if (status.code() == ErrorCode::kTryAgain) {
    counters_.refused_queue_full.Add();
  } else {
    CountError(status);
  }
  return status;
}

void Engine::CountError(const Status& status) {
  counters_.errors[static_cast<size_t>(status.code()) % EndpointCounters::kErrorSlots].Add();
}

Status Engine::CheckCall(Capabilities needed, ConstBytes buffer) {
  if (!closed_.ok()) return Refuse(closed_);
  if (!Includes(usable_, needed)) {
    const char* name = needed == Capabilities::kRma      ? "rma"
                       : needed == Capabilities::kTagged ? "tagged"
                                                         : "messages";
    return Refuse({ErrorCode::kPermissionDenied,
                   Concat(config_.name, " was made without the capability \"", name, "\"")});
  }
  if (buffer.data() == nullptr && !buffer.empty()) {
    return Refuse({ErrorCode::kInvalidArgument,
                   Concat("the buffer is null but has a size of ", buffer.size(), " bytes")});
  }
  return {};
}

Status Engine::Failure(Operation operation, std::string_view subject, const Status& cause) {
  const bool inward = operation == Operation::kReceive || operation == Operation::kRead;
  return {cause.code(), Concat(OperationName(operation), inward ? " from " : " to ", subject,
                               " failed: ", cause.message())};
}

void Engine::Succeed(Op& op) {
  op.stage = Op::Stage::kEnding;
  OnUnpinned(op);
}

void Engine::Fail(Op& op, const Status& cause, bool tell_peer) {
  if (!op.status.ok()) return;
  PeerState* peer = Find(op.peer);
  std::string_view subject = "any peer";
  if (peer != nullptr) subject = peer->name;
  if (op.target != nullptr) subject = op.target->name;
  op.status = Failure(op.operation, subject, cause);

  if (op.stage == Op::Stage::kPosted) matchers_[op.tagged].RemoveReceive(op);
  if (op.stage == Op::Stage::kWaiting) peer->waiting.Remove(op);
  if (op.stage == Op::Stage::kStreaming) peer->streaming.Remove(op);
  op.stage = Op::Stage::kEnding;
  if (tell_peer && op.peer_op != 0) SendReply(*peer, RecordKind::kAbort, {op.peer_op, op.id});

  // The extra pin keeps the operation whole while its tasks end one by one.
  ++op.pins;
  if (op.pins > 1) uplink_.copier().Cancel(op);
  if (std::exchange(op.loans, 0) != 0) peer->channel->Recall(op);
  --op.pins;
  OnUnpinned(op);
}

void Engine::OnUnpinned(Op& op) {
  if (op.stage == Op::Stage::kEnding && op.loans == 0 && op.pins == 0) Complete(op);
}

void Engine::Complete(Op& op) {
  const bool receive = op.operation == Operation::kReceive;
  Completion& completion = NewCompletion(op.operation, op.context);
  completion.size = op.status.ok() ? (receive ? op.length : op.message_size) : 0;
  completion.message_size = op.message_size;
  completion.tag = op.tag;
  completion.peer = op.peer;
  if (op.status.ok() && receive && op.length < op.message_size) {
    op.status = Truncation(op.peer, op.message_size, op.length);
  }
  op.status.ok() ? Count(op.transport, op.operation, completion.size) : CountError(op.status);
  completion.status = std::move(op.status);

  if (!receive) {
    --unfinished_sends_;
    ++unpolled_sends_;
  }
  if (op.target != nullptr) --uplink_.RouteTo(op.target->gateway)->unfinished_rma;
  if (PeerState* peer = Find(op.peer))
    --(receive ? peer->unfinished_receives : peer->unfinished_sends);
  // Those who acquire it count on all but the common members being clear.
  op = {.id = op.id};
  ops_.Release(op);
}

}  // namespace weft
