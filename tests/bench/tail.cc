// Prints the 99th percentile, in seconds, of round trips through two gateways.

#include <algorithm>
#include <chrono>
#include <vector>

#include "absl/flags/flag.h"
#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"
#include "tests/bench/weft_messenger.h"

ABSL_FLAG(std::string, active_socket, "", "The gateway of the side that sends first");
ABSL_FLAG(std::string, passive_socket, "", "The gateway of the other side");

namespace weft::bench {
namespace {

void MeasureTail(const Workload& workload) {
  using Clock = std::chrono::steady_clock;
  const Side side;
  WeftMessenger messenger(
      {.socket = absl::GetFlag(side.active() ? FLAGS_active_socket : FLAGS_passive_socket),
       .size = workload.size,
       .wait = true});
  messenger.Connect(side.Exchange(messenger.Name()));
  PingPong(messenger, side.active(), workload.size, workload.warm_up);
  std::vector<std::chrono::duration<double>> times(workload.count);
  for (auto& time : times) {
    const Clock::time_point start = Clock::now();
    PingPong(messenger, side.active(), workload.size, 1);
    time = Clock::now() - start;
  }
  side.Barrier();
  std::ranges::sort(times);
  if (side.active()) std::printf("%g\n", times.at(times.size() * 99 / 100).count());
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::MeasureTail); }
