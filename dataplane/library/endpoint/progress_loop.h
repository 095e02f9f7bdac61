#pragma once

#include <cstdint>
#include <span>

#include "dataplane/library/endpoint/endpoint_parts.h"
#include "dataplane/library/messages/jam_watch.h"
#include "dataplane/library/wait/poll_idler.h"
#include "dataplane/library/wait/pollable.h"

namespace weft {

// Drives an endpoint's parts: it reads the rings and the mailbox, gives the backlog its turn, does
// the chores, flushes the uplink and runs the timers. It joins the endpoint's queues and the
// domain's lock for as long as it lives.
class ProgressLoop final : public Pollable {
 public:
  explicit ProgressLoop(EndpointParts& parts);
  ProgressLoop(const ProgressLoop&) = delete;
  ProgressLoop& operator=(const ProgressLoop&) = delete;
  ~ProgressLoop();

  size_t Progress() override;
  size_t Poll() override;
  // Does as Queue::Poll, for a queue that no other endpoint and no other thread uses.
  size_t PollAlone(Queue& queue, std::span<Completion> completions);
  uint32_t polls() const override { return polls_; }
  void TickIfDue(Instant now) override;

  Instant Arm() override;
  bool has_spared_wakers() const override { return parts_.sleep.has_spared_wakers(); }
  void Disarm() override { parts_.sleep.Disarm(); }
  void AddSleeper(const Alarm& alarm) override { parts_.sleep.AddSleeper(alarm); }
  void RemoveSleeper(const Alarm& alarm) override { parts_.sleep.RemoveSleeper(alarm); }
  Descriptors descriptors() const override {
    return {parts_.resources.doorbell, parts_.resources.epoll};
  }
  void ReadSockets(bool doorbell, bool peer_sockets) override;

  void OnEntriesTaken(bool queue_was_full) override;
  void OnTriggered(Op& op) override;
  uint64_t jam() const override { return parts_.unexpected.jam(); }
  Status ExplainJam() const override;
  Duration peer_timeout() const override { return parts_.settings.peer_timeout; }
  // Says why a wait found nothing.
  Status ExplainSilence() const;
  const Mapping& uplink() const { return *parts_.resources.uplink; }

  // Each call that may have left something for the gateway ends here, so that the gateway need not
  // wait for the program's next poll.
  void EndCall();
  // Does what had to wait until no record was being handled.
  void DoChores();

  // Refuses all calls from now on, and fails all operations with `cause`.
  void Stop(const Status& reason, const Status& cause);
  // The gateway has let go of the endpoint's memory, and will answer no command.
  void Disconnect(const Status& reason);

 private:
  [[gnu::noinline]] size_t Drain(LocalChannel& channel);
  size_t DrainInto(LocalChannel& channel, std::span<Completion> completions);
  template <uint8_t kFlags>
  [[gnu::noinline]] size_t DrainLinesInto(LocalChannel& channel, std::span<Completion> completions);
  // Does all of a pass that follows the local rings, which gave `work`.
  size_t EndPass(const EndpointParts& parts, size_t work);
  [[gnu::noinline]] size_t ProgressBeyondRings();
  size_t FlushUplink();
  void ReadMail();

  void CountPoll();
  [[gnu::noinline]] void ReadClock();
  // These run timers, and return when a sleeper must wake for them.
  Instant Tick(Instant now);
  Instant TickUplink(Instant now, Instant gateway_deadline);
  Instant TickPeers(Instant now, Instant gateway_deadline, bool watch_all);

  EndpointParts& parts_;
  uint32_t polls_ = 0;
  uint32_t polls_per_clock_ = 1;
  uint32_t next_clock_poll_ = 1;
  Instant clock_read_at_;
  Instant next_tick_;
  JamWatch jams_;
  PollIdler idler_;
};

}  // namespace weft
