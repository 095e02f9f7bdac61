#include "service/bench/end/loops.h"

#include <algorithm>
#include <memory>

#include "dataplane/base/text.h"
#include "service/bench/end/histogram.h"
#include "service/bench/end/pattern.h"

namespace weft::bench {
namespace {

constexpr uint64_t kCommandTag = 1;
constexpr uint64_t kPayloadTag = 2;

// Bounds what a stream has under way or unmatched, whatever the fabric would allow.
constexpr uint64_t kMaxBytesInFlight = 32 * kMiB;
constexpr uint64_t kVerifyRounds = 4;

// The leader sends this before each batch.
struct Command {
  enum class Step : uint64_t { kDismiss = 0, kVerify = 1, kPingPong = 2, kStream = 3 };

  Step step = Step::kDismiss;
  uint64_t size = 0;
  uint64_t count = 0;
};
using Step = Command::Step;

void Tell(Messenger& messenger, const Command& command) {
  messenger.Send(std::as_bytes(std::span(&command, 1)), kCommandTag);
  messenger.AwaitSends();
}

size_t WindowFor(uint64_t size) {
  return std::clamp<uint64_t>(kMaxBytesInFlight / size, 1, Messenger::kWindow);
}

// A short message's send completes before it is received, so the window of sends does not bound
// such messages. The length of a batch does.
uint64_t LongestBatchOf(uint64_t size) {
  constexpr uint64_t kEnvelopeBytes = 256;
  return kMaxBytesInFlight / (std::min<uint64_t>(size, kMaxInjectBytes) + kEnvelopeBytes);
}

// Each round sends a burst both ways at once. Every message has its own place and its own bytes, so
// one that is stale, misplaced or out of order is noticed too. Returns how many this end checked.
uint64_t Verify(Messenger& messenger, bool leads, uint64_t size, uint64_t rounds) {
  // The burst does not depend on the size of this end's buffers, because the other's may differ.
  const uint64_t burst = std::min<uint64_t>(BufferBytesFor(size) / size, Messenger::kWindow);
  for (uint64_t round = 0; round < rounds; ++round) {
    const auto seed = [&](uint64_t i, bool from_leader) {
      return (size << 32) + 2 * (round * burst + i) + (from_leader ? 1 : 0);
    };
    for (uint64_t i = 0; i < burst; ++i) {
      const MutableBytes message = messenger.outgoing().subspan(i * size, size);
      FillWithPattern(message, seed(i, leads));
      messenger.Receive(messenger.incoming().subspan(i * size, size), kPayloadTag);
      messenger.Send(message, kPayloadTag);
    }
    messenger.AwaitReceives();
    messenger.AwaitSends();
    for (uint64_t i = 0; i < burst; ++i) {
      if (HoldsPattern(messenger.incoming().subspan(i * size, size), seed(i, !leads))) continue;
      throw Error(ErrorCode::kDataLoss,
                  Concat("a message of ", size, " bytes arrived with other bytes than were sent"));
    }
  }
  return rounds * burst;
}

void TimeRoundTrips(Messenger& messenger, uint64_t size, uint64_t count, Histogram& times) {
  // The clock is read while a message is under way, so that reading it delays nothing. That leaves
  // the last round trip untimed, and the first is too, as it waits for the command.
  const uint64_t trips = count + 2;
  Tell(messenger, {Step::kPingPong, size, trips});
  Instant last;
  for (uint64_t i = 0; i < trips; ++i) {
    messenger.Send(messenger.outgoing().first(size), kPayloadTag);
    messenger.Receive(messenger.incoming().first(size), kPayloadTag);
    const Instant now = Now();
    if (i >= 2) times.Add(now - last);
    last = now;
    messenger.AwaitReceives();
  }
  messenger.AwaitSends();
}

void Echo(Messenger& messenger, uint64_t size, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    messenger.Receive(messenger.incoming().first(size), kPayloadTag);
    messenger.AwaitReceives();
    messenger.Send(messenger.outgoing().first(size), kPayloadTag);
  }
  messenger.AwaitSends();
}

// Ends only when the receiver has everything, so that no buffer can flatter the rate.
void SendStream(Messenger& messenger, uint64_t size, uint64_t count) {
  Tell(messenger, {Step::kStream, size, count});
  const size_t window = WindowFor(size);
  for (uint64_t i = 0; i < count; ++i) {
    messenger.AwaitSends(window - 1);
    messenger.Send(messenger.outgoing().first(size), kPayloadTag);
  }
  messenger.Receive({}, kPayloadTag);
  messenger.AwaitReceives();
  messenger.AwaitSends();
}

void TakeStream(Messenger& messenger, uint64_t size, uint64_t count) {
  const size_t window = WindowFor(size);
  for (uint64_t i = 0; i < count; ++i) {
    messenger.AwaitReceives(window - 1);
    messenger.Receive(messenger.incoming().first(size), kPayloadTag);
  }
  messenger.AwaitReceives();
  messenger.Send({}, kPayloadTag);
  messenger.AwaitSends();
}

// Sizes batches by the pace so far, so that they fill a given time on a link of any speed.
class Pacer {
 public:
  struct Run {
    uint64_t count = 0;
    Duration time{};
  };

  explicit Pacer(uint64_t longest_batch) : longest_batch_(longest_batch) {}

  // Calls batch(count) at least once, and until `duration` has passed.
  template <typename Batch>
  Run RunFor(Duration duration, Batch batch) {
    constexpr uint64_t kMaxGrowth = 4;
    constexpr int kLeastBatches = 8;
    const Instant start = Now();
    Run run;
    do {
      batch(next_);
      run = {run.count + next_, std::max<Duration>(Now() - start, Duration(1))};
      const double share = std::chrono::duration<double>(duration) / kLeastBatches / run.time;
      next_ = std::clamp<uint64_t>(static_cast<uint64_t>(share * static_cast<double>(run.count)), 1,
                                   std::min(kMaxGrowth * next_, longest_batch_));
    } while (run.time < duration);
    return run;
  }

 private:
  const uint64_t longest_batch_;
  uint64_t next_ = 1;
};

Duration WarmUpFor(Duration duration) { return duration / 10; }

void MeasureLatency(Messenger& messenger, Duration duration, Figures& figures) {
  Pacer pacer(LongestBatchOf(figures.size));
  auto times = std::make_unique<Histogram>();
  const auto batch = [&](uint64_t count) {
    TimeRoundTrips(messenger, figures.size, count, *times);
  };
  pacer.RunFor(WarmUpFor(duration), batch);
  times = std::make_unique<Histogram>();
  pacer.RunFor(duration, batch);
  figures.round_trips = times->count();
  figures.min = times->min();
  figures.mean = times->mean();
  figures.p50 = times->Percentile(0.5);
  figures.p90 = times->Percentile(0.9);
  figures.p99 = times->Percentile(0.99);
  figures.p999 = times->Percentile(0.999);
  figures.max = times->max();
}

void MeasureStream(Messenger& messenger, Duration duration, Figures& figures) {
  Pacer pacer(LongestBatchOf(figures.size));
  const auto batch = [&](uint64_t count) { SendStream(messenger, figures.size, count); };
  pacer.RunFor(WarmUpFor(duration), batch);
  const Pacer::Run run = pacer.RunFor(duration, batch);
  figures.streamed = run.count;
  figures.stream_time = run.time;
}

}  // namespace

size_t BufferBytesFor(uint64_t largest_size) {
  // The buffers have room for a burst of short messages.
  return std::max(largest_size, std::min<uint64_t>(largest_size * Messenger::kWindow, kMiB));
}

Figures Measure(Messenger& messenger, uint64_t size, Duration duration) {
  Figures figures{.size = size};
  Tell(messenger, {Step::kVerify, size, kVerifyRounds});
  // The follower checks as many, and answers the next command only if they were right.
  figures.verified = 2 * Verify(messenger, /*leads=*/true, size, kVerifyRounds);
  MeasureLatency(messenger, duration, figures);
  MeasureStream(messenger, duration, figures);
  figures.transport = messenger.transport();
  return figures;
}

void Dismiss(Messenger& messenger) { Tell(messenger, {Step::kDismiss}); }

void Follow(Messenger& messenger) {
  for (;;) {
    Command command;
    messenger.Receive(std::as_writable_bytes(std::span(&command, 1)), kCommandTag);
    messenger.AwaitReceives();
    const auto [step, size, count] = command;
    if (step == Step::kDismiss) return;
    const bool fits = size != 0 && size <= kMaxMessageBytes &&
                      BufferBytesFor(size) <= messenger.incoming().size();
    if (fits && step == Step::kVerify) {
      Verify(messenger, /*leads=*/false, size, count);
    } else if (fits && step == Step::kPingPong) {
      Echo(messenger, size, count);
    } else if (fits && step == Step::kStream) {
      TakeStream(messenger, size, count);
    } else {
      throw Error(ErrorCode::kProtocolError, "the leader asked for what was not agreed");
    }
  }
}

}  // namespace weft::bench
