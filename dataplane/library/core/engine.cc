// The engine's progress loop, its timers and its sleep.
#include "dataplane/library/core/engine.h"

#include <sys/epoll.h>

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/library/wait/domain_lock.h"
#include "weft/host_process.h"

namespace weft {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(10);
constexpr uint32_t kMostPollsPerClock = 32;

constinit const std::atomic<uint64_t> kNoBookVersion{0};

Status Full(std::string_view queue, const EngineConfig& config, uint32_t size) {
  return {ErrorCode::kTryAgain, Concat("the ", queue, " queue of ", config.name, " is full (", size,
                                       " operations); poll for completions")};
}

}  // namespace

Engine::Engine(EngineConfig config)
    : config_(std::move(config)),
      counters_(UplinkLayout(*config_.uplink).counters()),
      book_version_(&kNoBookVersion),
      own_queue_(config_.domain_lock, size_t{config_.send_queue_size} + config_.receive_queue_size),
      paired_(config_.wake_hints),
      uplink_(*this, UplinkLayout(*config_.uplink), config_.uplink_fd, config_.doorbell,
              config_.name),
      send_queue_full_(Full("send", config_, config_.send_queue_size)),
      receive_queue_full_(Full("receive", config_, config_.receive_queue_size)),
      completion_queue_full_(ErrorCode::kTryAgain, Concat("the completion queue of ", config_.name,
                                                          " is full; poll for completions")),
      no_room_for_inject_(ErrorCode::kTryAgain,
                          "the inject cannot leave yet, as its peer has no room or earlier "
                          "operations are ahead of it; poll, and try again"),
      no_message_(ErrorCode::kNotFound, "no such message has arrived"),
      unexpected_memory_({.largest_required_pool_block = 2 * kEagerLimit}),
      regions_(*config_.regions),
      registrations_(*config_.registrations),
      grants_(UplinkLayout(*config_.uplink)),
      scratch_(kMaxChannelPayload) {
  // It has no descriptor yet, so nothing can fail.
  own_queue_.Add(*this).IgnoreError();
  if (config_.own_queue) bindings_.fill({.queue = &own_queue_, .by_default = true});
  UpdatePermits();
  if (config_.domain_lock != nullptr) config_.domain_lock->Add(*this);
}

Engine::~Engine() {
  uplink_.outbox().Freeze();
  Disarm();
  // A remote channel leaves its route as it goes, and the uplink, which owns those, goes first.

  for (const std::unique_ptr<PeerState>& peer : peers_) peer->channel = nullptr;
  for (const std::shared_ptr<Waitable>& waitable : bound_) waitable->Remove(*this);
  if (config_.domain_lock == nullptr) return;
  config_.domain_lock->Forget(own_queue_);
  config_.domain_lock->Remove(*this);
}

[[gnu::noinline]] size_t Engine::ProgressBeyondRings() {
  size_t work = 0;
  if (paired_.any()) {
    const size_t unparked = paired_.TakeWakeHints();
    for (LocalChannel* channel : paired_.polled().last(unparked)) work += 1 + Drain(*channel);
  }
  if (config_.mailbox->has_mail()) {
    ReadMail();
    ++work;
  }
  if (uplink_.HasWork()) work += uplink_.Poll(BatchLimit(Uplink::kBatchRecords));
  if (!backlog_.empty()) work += AdvanceBacklog();
  if (has_chores_) {
    DoChores();
    ++work;
  }
  return work;
}

// What cannot be done from deep within the handling of a record.
void Engine::DoChores() {
  while (std::exchange(has_chores_, false)) {
    BuryLostPeers();
    StartHeld();
    while (!due_counters_.empty()) {
      const std::shared_ptr<Counter> counter = std::move(due_counters_.back());
      due_counters_.pop_back();
      counter->Fire();
    }
  }
  if (!closed_.ok() && ops_.in_use() == 0) own_queue_.SetExhausted();
  PublishLevels();
}

// A program that polls seldom needs the clock at every poll, and one that spins should not pay for
// it.
[[gnu::noinline]] void Engine::ReadClock() {
  const Instant now = RoughlyNow();
  const bool spinning = now - std::exchange(clock_read_at_, now) < kTickInterval;
  polls_per_clock_ = spinning ? std::min(2 * polls_per_clock_, kMostPollsPerClock) : 1;
  next_clock_poll_ = polls_ + polls_per_clock_;
  TickIfDue(now);
}

void Engine::TickIfDue(Instant now) {
  if (now < next_tick_) return;
  Tick(now);
  // The tick may have read a wake-up that was meant for a sleeper.
  Disarm();
}

Instant Engine::Arm() {
  const Instant due = Tick(Now());
  armed_ = true;
  uplink_.sleep_flag().Raise();
  for (LocalChannel* channel : paired_.polled()) channel->PrepareToSleep();
  return due;
}

[[gnu::noinline]] void Engine::Disarm() {
  if (!std::exchange(armed_, false)) return;
  uplink_.sleep_flag().Lower();
  for (const LocalChannel* channel : paired_.polled()) channel->Wake();
  for (const Alarm* alarm : sleepers_) alarm->Ring();
  sleepers_.clear();
}

void Engine::AddSleeper(const Alarm& alarm) {
  if (std::ranges::find(sleepers_, &alarm) == sleepers_.end()) sleepers_.push_back(&alarm);
}

void Engine::ReadSockets(bool doorbell, bool peers) {
  if (doorbell) Doorbell::Drain(config_.doorbell);
  if (!peers) return;
  epoll_event events[64];
  const internal::CancellationHeld held;
  const int count = epoll_wait(config_.epoll, events, std::size(events), 0);
  for (int i = 0; i < count; ++i) CheckSocket(*peers_[events[i].data.u32]);
  // These rings may have been meant for a thread that sleeps, which would now never hear them.
  if (count > 0) Disarm();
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
  if (!shortage_.empty() && Now() - shortage_at_ < config_.peer_timeout) {
    message += Concat("; it had no room for a channel to ", shortage_);
  }
  return {ErrorCode::kTimedOut, std::move(message)};
}

Instant Engine::Tick(Instant now) {
  next_tick_ = now + kTickInterval;
  ReadSockets(false, !paired_.empty());
  paired_.ParkQuiet(now);
  SampleNext();
  const bool watch_all = events_ != nullptr && events_->wants_peer_events() && closed_.ok();
  if (watch_all) WatchBook();
  if (now >= connection_.give_up) EndConnection(connection_.listener_lost);
  const Instant gateway_deadline = config_.mailbox->gateway_deadline();
  Instant due = std::min(connection_.give_up, uplink_.Tick(now, gateway_deadline));
  uint64_t stalled = 0;
  for (const std::unique_ptr<PeerState>& peer : peers_) {
    if (!peer->lost.ok()) continue;
    const bool in_use = peer->unfinished_sends + peer->unfinished_receives != 0 || watch_all ||
                        peer->handle == connection_.peer || now < peer->wanted_until;
    const bool unpaired = peer->local != nullptr && !peer->local->paired();
    if (in_use && unpaired && now >= gateway_deadline) OnPeerUnreachable(*peer, GatewayGone());
    due = std::min(due, peer->channel->Tick(now, in_use || !peer->replies.empty()));
    stalled += peer->waiting.empty() && peer->requests.empty() ? 0 : 1;
  }
  counters_.stalled_peers.Set(stalled);
  due = std::min(due, stalls_.Tick(now, peers_));
  due = std::min(due, jams_.Tick(now, config_.name, jam(), config_.peer_timeout));
  counters_.parked_peers.Set(paired_.parked());
  counters_.peers.Set(peers_.size() - buried_.size());
  PublishLevels();
  return due;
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
  for (const auto& [id, shortage] : mail.shortages) OnOwnShortage(id, shortage);
  if (!mail.deleted.ok()) Disconnect(mail.deleted);
  Tick(Now());
}

void Engine::Disconnect(const Status& reason) {
  uplink_.Disconnect();
  if (closed_.ok()) {
    closed_ = reason;
    Stop(reason);
  }
  for (const std::unique_ptr<PeerState>& peer : peers_) OnPeerLost(*peer, reason);
  has_chores_ = true;
}

void Engine::Stop(const Status& cause) {
  UpdatePermits();
  // Local peers must stop trusting what we lent them before its buffers are reported free.
  for (const std::unique_ptr<PeerState>& peer : peers_) {
    if (peer->local != nullptr && peer->local->paired()) peer->local->WithdrawLoans();
  }
  ops_.ForEach([&](Op& op) { Fail(op, cause, false); });
  has_chores_ = true;
}

}  // namespace weft
