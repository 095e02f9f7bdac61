#include "dataplane/library/endpoint/progress_loop.h"

#include <sys/epoll.h>

#include <algorithm>
#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/library/wait/domain_lock.h"
#include "weft/host_process.h"

namespace weft {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(10);
constexpr uint32_t kMostPollsPerClock = 32;

[[gnu::always_inline]] inline bool HasUnflushed(const EndpointParts& parts) {
  return parts.uplink_writer.has_scheduled() || parts.routes.has_requests() ||
         parts.copies.has_work() || parts.atomics.has_work();
}

[[gnu::always_inline]] inline void PublishLevels(const EndpointParts& parts) {
  EndpointCounters& statistics = parts.statistics;
  statistics.completion_queue_depth.Set(parts.bindings.unpolled_entries());
  statistics.send_queue_depth.Set(parts.operations.unfinished_sends());
  statistics.receive_queue_depth.Set(parts.operations.unfinished_receives());
}

// A program whose receives have all completed is about to post more. A whole batch would be held as
// unexpected, complete those at once, and so on for ever. So it gets only a few records at a time.
size_t BatchLimit(const EndpointParts& parts, size_t most) {
  const Queue* queue = parts.bindings.Of(Operation::kReceive).queue;
  if (parts.operations.unfinished_receives() != 0 || queue == nullptr) return most;
  const size_t unpolled = queue->size() - queue->outbound();
  return unpolled == 0 ? most : std::clamp<size_t>(unpolled / 4, 1, most);
}

uint64_t LocalMessages(const EndpointCounters& statistics) {
  const auto& traffic = statistics.traffic[static_cast<size_t>(Transport::kShm)];
  return traffic[static_cast<size_t>(Operation::kSend)].operations.Get() +
         traffic[static_cast<size_t>(Operation::kReceive)].operations.Get();
}

}  // namespace

ProgressLoop::ProgressLoop(EndpointParts& parts) : parts_(parts) {
  // The queue has no descriptor yet, so nothing can fail.
  parts_.bindings.own_queue().Add(*this).IgnoreError();
  if (DomainLock* lock = parts_.resources.domain_lock) lock->Add(*this);
}

ProgressLoop::~ProgressLoop() {
  parts_.uplink_writer.outbox().Freeze();
  Disarm();
  parts_.bindings.UnbindAll(*this);
  if (DomainLock* lock = parts_.resources.domain_lock) {
    lock->Forget(parts_.bindings.own_queue());
    lock->Remove(*this);
  }
}

[[gnu::always_inline]] inline void ProgressLoop::CountPoll() {
  if (++polls_ == next_clock_poll_) [[unlikely]] {
    ReadClock();
  }
}

[[gnu::always_inline]] inline size_t ProgressLoop::EndPass(const EndpointParts& parts,
                                                           size_t work) {
  if (parts.uplink_reader.HasRecord() || HasUnflushed(parts) || !parts.backlog.empty() ||
      parts.chores.due() || parts.resources.mailbox->has_mail() || parts.paired.has_wake_hints()) {
    work += ProgressBeyondRings();
  }
  if (parts.sleep.armed() && work != 0) [[unlikely]] {
    Disarm();
  }
  return work;
}

[[gnu::flatten]] size_t ProgressLoop::Drain(LocalChannel& channel) {
  return channel.Drain(parts_.arrivals, BatchLimit(parts_, LocalChannel::kBatchRecords));
}

template <uint8_t kFlags>
[[gnu::flatten]] size_t ProgressLoop::DrainLinesInto(LocalChannel& channel,
                                                     std::span<Completion> completions) {
  return parts_.quick_paths().DrainLinesInto<kFlags>(channel, completions);
}

[[gnu::always_inline]] inline size_t ProgressLoop::DrainInto(LocalChannel& channel,
                                                             std::span<Completion> completions) {
  constexpr uint8_t kTagged = QuickPaths::kTagged;
  constexpr uint8_t kWithData = QuickPaths::kTaggedWithData;
  if (!channel.peer().lost.ok()) return 0;
  parts_.peers.Identify(channel.peer());
  const RecordKind kind = channel.NextKind();
  if (kind == MessageKind(kTagged)) return DrainLinesInto<kTagged>(channel, completions);
  if (kind == MessageKind(kWithData)) return DrainLinesInto<kWithData>(channel, completions);
  return kind == MessageKind(0) ? DrainLinesInto<0>(channel, completions) : 0;
}

size_t ProgressLoop::Progress() {
  size_t work = 0;
  for (LocalChannel* channel : parts_.paired.polled()) {
    if (channel->HasRecord()) work += Drain(*channel);
  }
  return EndPass(parts_, work);
}

size_t ProgressLoop::Poll() {
  const size_t work = Progress();
  CountPoll();
  return work;
}

[[gnu::flatten]] size_t ProgressLoop::PollAlone(Queue& queue, std::span<Completion> completions) {
  // A copy stays in a register, where the member would be loaded again after each store.
  const EndpointParts& parts = parts_;
  const Binding& receives = parts.bindings.Of(Operation::kReceive);
  size_t count = 0;
  size_t work = 0;
  for (LocalChannel* channel : parts.paired.polled()) {
    if (!channel->HasRecord()) continue;
    // No entry may pass one that is in the queue.
    const bool direct =
        queue.size() == 0 && receives.queue == &queue && receives.counter == nullptr;
    const size_t delivered = direct ? DrainInto(*channel, completions.subspan(count)) : 0;
    count += delivered;
    work += delivered != 0 ? delivered : Drain(*channel);
  }
  EndPass(parts, work);
  CountPoll();
  if (queue.size() != 0) {
    count += queue.Take(completions.subspan(count));
  } else if (count == 0) {
    return 0;
  }
  PublishLevels(parts);
  return count;
}

size_t ProgressLoop::ProgressBeyondRings() {
  size_t work = 0;
  if (parts_.paired.has_wake_hints()) {
    const size_t unparked = parts_.paired.TakeWakeHints();
    for (LocalChannel* channel : parts_.paired.polled().last(unparked)) work += 1 + Drain(*channel);
  }
  if (parts_.resources.mailbox->has_mail()) {
    ReadMail();
    ++work;
  }
  if (parts_.uplink_reader.HasRecord()) {
    work += parts_.uplink_reader.Drain(parts_.arrivals,
                                       BatchLimit(parts_, UplinkReader::kBatchRecords));
  }
  // Acknowledgements and pulls should not wait while the backlog's pieces are copied.
  if (HasUnflushed(parts_)) work += FlushUplink();
  if (parts_.backlog.empty() && !parts_.chores.due()) return work;
  if (!parts_.backlog.empty()) {
    work +=
        parts_.backlog.ServeEach([this](PeerState& peer) { return parts_.starter.TakeTurn(peer); });
  }
  if (parts_.chores.due()) {
    DoChores();
    ++work;
  }
  return HasUnflushed(parts_) ? work + FlushUplink() : work;
}

size_t ProgressLoop::FlushUplink() {
  UplinkWriter& writer = parts_.uplink_writer;
  size_t work = parts_.routes.WriteRequests(writer.ring());
  work += parts_.copies.WriteCommands();
  work += parts_.atomics.WriteCommands();
  work += writer.WriteScheduled();
  // A replay that fills the ring has written without counting as work.
  if (work != 0 || writer.has_scheduled()) writer.WakeGateway();
  return work;
}

void ProgressLoop::EndCall() {
  if (HasUnflushed(parts_)) FlushUplink();
  PublishLevels(parts_);
}

void ProgressLoop::DoChores() {
  while (parts_.chores.Take()) {
    parts_.presence.BuryLostPeers();
    parts_.starter.StartHeld();
    parts_.reports.FireDueCounters();
  }
  if (parts_.close_state.closed() && parts_.operations.empty()) {
    parts_.bindings.own_queue().SetExhausted();
  }
  PublishLevels(parts_);
}

void ProgressLoop::ReadMail() {
  Mailbox::Mail mail = parts_.resources.mailbox->Take();
  for (Pairing& pairing : mail.pairings) parts_.pairings.OnPairing(std::move(pairing));
  for (const Mailbox::Refusal& refusal : mail.refusals) parts_.pairings.OnRefusal(refusal);
  for (const auto& [id, shortage] : mail.shortages) parts_.pairings.OnShortage(id, shortage);
  for (const EndpointId id : mail.ended) parts_.pairings.OnEnded(id);
  if (!mail.deleted.ok()) Disconnect(mail.deleted);
  Tick(Now());
}

void ProgressLoop::OnEntriesTaken(bool queue_was_full) {
  PublishLevels(parts_);
  // A full queue may have been holding peers back, so a sleeping thread has work now.
  if (queue_was_full) Disarm();
}

void ProgressLoop::OnTriggered(Op& op) {
  op.Restart();
  op.order.trigger = nullptr;
  op.serial = parts_.operations.NextSerial();
  parts_.starter.Admit(op);
  // The thread that fired the counter may be polling another endpoint.
  EndCall();
  Disarm();
}

Instant ProgressLoop::Arm() {
  const Instant due = Tick(Now());
  parts_.sleep.Arm();
  return due;
}

void ProgressLoop::ReadSockets(bool doorbell, bool peer_sockets) {
  if (doorbell) parts_.peer_regions.ReadDoorbell();
  if (!peer_sockets) return;
  epoll_event events[64];
  const internal::CancellationHeld held;
  const int count = epoll_wait(parts_.resources.epoll, events, std::size(events), 0);
  for (int i = 0; i < count; ++i) {
    const uint32_t number = events[i].data.u32;
    number == PairedChannels::kDoorbell ? parts_.peer_regions.ReadDoorbell()
                                        : parts_.pairings.CheckHealth(*parts_.peers.all()[number]);
  }
  // These rings may have been meant for a thread that sleeps, which would now never hear them.
  if (count > 0) Disarm();
}

Status ProgressLoop::ExplainJam() const {
  return {ErrorCode::kResourceExhausted, DescribeJam(parts_.settings.name, jam())};
}

Status ProgressLoop::ExplainSilence() const {
  if (parts_.close_state.closed()) return parts_.close_state.why_closed();
  const PeerState* behind = parts_.backlog.first();
  return {ErrorCode::kTimedOut,
          Concat("no operation of ", parts_.settings.name, " completed in time",
                 parts_.unexpected.DescribePressure(),
                 behind != nullptr ? "; sends are waiting for " + behind->name : "",
                 parts_.pairings.DescribeShortage())};
}

// A program that polls seldom needs the clock at every poll, and one that spins should not pay for
// it.
void ProgressLoop::ReadClock() {
  const Instant now = RoughlyNow();
  const bool spinning = now - std::exchange(clock_read_at_, now) < kTickInterval;
  polls_per_clock_ = spinning ? std::min(2 * polls_per_clock_, kMostPollsPerClock) : 1;
  next_clock_poll_ = polls_ + polls_per_clock_;
  TickIfDue(now);
  // A thread that yielded with its domain's lock would hold the domain's other threads up.
  if (spinning && parts_.settings.polls_yield && parts_.resources.domain_lock == nullptr) {
    idler_.OnPolls(parts_.uplink_reader.position(), LocalMessages(parts_.statistics));
  }
}

void ProgressLoop::TickIfDue(Instant now) {
  if (now < next_tick_) return;
  Tick(now);
  // The tick may have read a wake-up that was meant for a sleeper.
  Disarm();
}

Instant ProgressLoop::Tick(Instant now) {
  next_tick_ = now + kTickInterval;
  ReadSockets(false, !parts_.paired.empty());
  parts_.pairings.Tick();
  parts_.paired.ParkQuiet(now);
  parts_.permits.WantSamples();
  const bool watch_all = parts_.bindings.wants_peer_events() && !parts_.close_state.closed();
  if (watch_all) parts_.peers.AddAllOfVector();
  parts_.connector.Tick(now);
  const Instant gateway_deadline = parts_.resources.mailbox->gateway_deadline();
  const Instant due =
      std::min({TickUplink(now, gateway_deadline), TickPeers(now, gateway_deadline, watch_all),
                parts_.stalls.Tick(now, parts_.peers.all()),
                jams_.Tick(now, parts_.settings.name, jam(), peer_timeout()),
                parts_.connector.next_deadline(), parts_.peer_regions.Tick(now)});
  parts_.statistics.parked_peers.Set(parts_.paired.parked());
  parts_.statistics.peers.Set(parts_.peers.count_unburied());
  PublishLevels(parts_);
  return due;
}

Instant ProgressLoop::TickUplink(Instant now, Instant gateway_deadline) {
  parts_.copies.Resume();
  parts_.atomics.Resume();
  if (gateway_deadline != kNever) {
    const auto due = parts_.uplink_reader.AwaitGateway(parts_.arrivals, now, gateway_deadline);
    if (due) return *due;
  }
  return parts_.copies.has_work() || parts_.atomics.has_work() ? now + kTickInterval : kNever;
}

Instant ProgressLoop::TickPeers(Instant now, Instant gateway_deadline, bool watch_all) {
  Instant due = kNever;
  uint64_t stalled = 0;
  for (const std::unique_ptr<PeerState>& peer : parts_.peers.all()) {
    if (!peer->lost.ok()) continue;
    const bool in_use = peer->unfinished_sends + peer->unfinished_receives != 0 || watch_all ||
                        parts_.connector.Involves(*peer) || now < peer->wanted_until;
    // Only a gateway can introduce two endpoints.
    const bool unpaired = peer->local != nullptr && !peer->local->IsOpen();
    if (in_use && unpaired && now >= gateway_deadline) {
      parts_.presence.OnUnreachable(*peer, GatewayGone());
    }
    due = std::min(
        {due, peer->channel->Tick(now, in_use || !peer->replies.empty()), peer->mover->Tick(now)});
    stalled += peer->waiting.empty() && peer->requests.empty() ? 0 : 1;
  }
  parts_.statistics.stalled_peers.Set(stalled);
  return due;
}

void ProgressLoop::Stop(const Status& reason, const Status& cause) {
  parts_.close_state.Close(reason);
  parts_.permits.Update();
  // The end of the last operation ends all waits on the endpoint's queue.
  parts_.chores.WatchEndings();
  // Local peers must stop trusting what we lent them before its buffers are reported free.
  for (const std::unique_ptr<PeerState>& peer : parts_.peers.all()) {
    if (peer->local != nullptr && peer->local->paired()) peer->local->WithdrawLoans();
  }
  parts_.operations.ForEach([&](Op& op) { parts_.endings.Fail(op, cause); });
  parts_.chores.Add();
}

void ProgressLoop::Disconnect(const Status& reason) {
  parts_.uplink_reader.Disconnect(parts_.arrivals);
  if (!parts_.close_state.closed()) Stop(reason, reason);
  for (const std::unique_ptr<PeerState>& peer : parts_.peers.all()) {
    parts_.peers.MarkLost(*peer, reason);
  }
  parts_.chores.Add();
}

}  // namespace weft
