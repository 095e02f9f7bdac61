// Weft's loops, on the public API: --loop=pingpong, tail, stream or write on two cores; calls,
// write-calls, match-receives or match-messages on one.

#include <stdexcept>

#include "absl/flags/flag.h"
#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"
#include "tests/bench/weft_messenger.h"
#include "weft/weft.h"

ABSL_FLAG(std::string, active_socket, "", "The gateway of the side that sends first");
ABSL_FLAG(std::string, passive_socket, "", "The gateway of the other side");
ABSL_FLAG(bool, shared, false, "Keep the buffers in shared regions");
ABSL_FLAG(bool, scattered, false, "Match tags that are far apart, instead of consecutive ones");
ABSL_FLAG(bool, inject, false, "Send without completions");
ABSL_FLAG(bool, wait, false, "Call Wait, which gives the core to a gateway, instead of Poll");

namespace weft::bench {
namespace {

MessengerOptions OptionsOf(bool active, const Workload& workload) {
  return {.socket = absl::GetFlag(active ? FLAGS_active_socket : FLAGS_passive_socket),
          .size = workload.size,
          .shared = absl::GetFlag(FLAGS_shared),
          .wait = absl::GetFlag(FLAGS_wait),
          .inject = absl::GetFlag(FLAGS_inject)};
}

void WriteRepeatedly(WeftMessenger& messenger, const Region& to, size_t size, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    while (messenger.sends_in_flight >= kWindow) messenger.Progress();
    messenger.Write(to, size);
  }
  Drain(messenger);
}

void MeasureWrites(const Side& side, const Workload& workload, WeftMessenger& messenger) {
  Region region;
  if (side.active()) {
    region = messenger.domain().OpenRegion(side.Exchange({})).OrThrow();
  } else {
    region = messenger.domain().CreateRegion(workload.size).OrThrow();
    side.Exchange(region.name());
  }
  Measure(side, workload, [&](uint64_t count) {
    if (side.active()) WriteRepeatedly(messenger, region, workload.size, count);
  });
  side.Barrier();
}

void MeasureWriteCalls(const Workload& workload) {
  WeftMessenger writer(OptionsOf(true, workload));
  WeftMessenger owner(OptionsOf(false, workload));
  const Region owned = owner.domain().CreateRegion(workload.size).OrThrow();
  const Region opened = writer.domain().OpenRegion(owned.name()).OrThrow();
  MeasureFastest(workload, kBatch, [&] { WriteRepeatedly(writer, opened, workload.size, kBatch); });
}

// Receives, or else messages, wait with distinct tags, and are matched from the last to the first.
// Only the matching is timed.
void MeasureMatching(const Workload& workload, bool receives_wait) {
  const uint64_t depth = workload.depth;
  MessengerOptions deep = OptionsOf(false, workload);
  deep.endpoint.receive_queue_size = static_cast<uint32_t>(depth);
  WeftMessenger from(OptionsOf(true, workload));
  WeftMessenger to(deep);
  from.Connect(to.Name());
  to.Connect(from.Name());
  const auto settle = [&](uint64_t receives_left) {
    // A receiver that never answers rests between batches, which would hide the cost of matching.
    from.Receive(workload.size);
    to.Send(workload.size);
    while (from.sends_in_flight + from.receives_in_flight > 0 ||
           to.receives_in_flight > receives_left) {
      from.Progress();
      to.Progress();
    }
  };
  // Odd, so the tags stay distinct.
  const uint64_t spread = absl::GetFlag(FLAGS_scattered) ? 0xd6e8feb86659fd93 : 1;
  const auto prepare = [&] {
    for (uint64_t tag = 0; tag < depth; ++tag) {
      receives_wait ? to.Receive(workload.size, tag * spread)
                    : from.Send(workload.size, tag * spread);
      if (!receives_wait && tag % kWindow == 0) settle(0);
    }
    if (receives_wait) return;
    // Once this one has arrived, so have all the others.
    from.Send(workload.size, depth * spread);
    to.Receive(workload.size, depth * spread);
    settle(0);
  };
  const auto match = [&] {
    for (uint64_t tag = depth; tag-- > 0;) {
      receives_wait ? from.Send(workload.size, tag * spread)
                    : to.Receive(workload.size, tag * spread);
      if (tag % kWindow == 0) settle(receives_wait ? tag : 0);
    }
  };
  MeasureFastest(workload, depth, match, prepare);
}

void Run(const Workload& workload) {
  if (workload.loop == "match-receives") return MeasureMatching(workload, true);
  if (workload.loop == "match-messages") return MeasureMatching(workload, false);
  if (workload.loop == "write-calls") return MeasureWriteCalls(workload);
  if (workload.loop == "calls") {
    WeftMessenger from(OptionsOf(true, workload));
    WeftMessenger to(OptionsOf(false, workload));
    return MeasureCalls(workload, from, to);
  }
  const Side side;
  WeftMessenger messenger(OptionsOf(side.active(), workload));
  messenger.Connect(side.Exchange(messenger.Name()));
  const size_t size = workload.size;
  if (workload.loop == "pingpong") {
    const auto loop = [&](uint64_t count) { PingPong(messenger, side.active(), size, count); };
    Measure(side, workload, loop, /*passes=*/2);
  } else if (workload.loop == "tail") {
    MeasureTail(side, workload, [&] { PingPong(messenger, side.active(), size, 1); });
  } else if (workload.loop == "stream") {
    Measure(side, workload, [&](uint64_t count) { Stream(messenger, side.active(), size, count); });
  } else if (workload.loop == "write") {
    MeasureWrites(side, workload, messenger);
  } else {
    throw std::invalid_argument("no such --loop");
  }
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
