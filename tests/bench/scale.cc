// Programs with many endpoints, for the figures of scale: --loop=idle, crowd, timeline or
// first-message.

#include <deque>
#include <iostream>
#include <map>
#include <stdexcept>
#include <vector>

#include "absl/flags/flag.h"
#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"
#include "tests/bench/weft_messenger.h"
#include "weft/weft.h"

ABSL_FLAG(std::string, socket, "", "The gateway's attach socket");
ABSL_FLAG(uint64_t, burst, 1000, "Round trips that are timed together, or that each pair makes");

namespace weft::bench {
namespace {

MessengerOptions Options() { return {.socket = absl::GetFlag(FLAGS_socket)}; }

// Round trips between two endpoints of this thread.
void Converse(WeftMessenger& left, WeftMessenger& right, size_t size, uint64_t round_trips) {
  left.Connect(right.Name());
  right.Connect(left.Name());
  for (uint64_t i = 0; i < round_trips; ++i) {
    for (WeftMessenger* end : {&left, &right}) {
      end->Receive(size);
      end->Send(size);
    }
    while (left.sends_in_flight + left.receives_in_flight + right.sends_in_flight +
               right.receives_in_flight >
           0) {
      left.Progress();
      right.Progress();
    }
  }
}

// Prints the stage that it has reached, and rests until a line comes on standard input.
void RestAt(std::string_view stage) {
  std::cout << stage << std::endl;
  std::string line;
  std::getline(std::cin, line);
}

// Grows in stages, between which the caller looks at it and at the gateway. The first pays for all
// that is made only once. The next adds `count` endpoints, each with an attachment of its own, and
// the last joins them in a ring of as many pairs.
void Idle(const Workload& workload) {
  const uint64_t burst = absl::GetFlag(FLAGS_burst);
  WeftMessenger left(Options());
  WeftMessenger right(Options());
  Converse(left, right, workload.size, burst);
  RestAt("warm");
  std::deque<WeftMessenger> ring;
  while (ring.size() < workload.count) ring.emplace_back(Options());
  RestAt("attached");
  for (size_t i = 0; i < ring.size(); ++i) {
    Converse(ring[i], ring[(i + 1) % ring.size()], workload.size, burst);
  }
  RestAt("paired");
}

// Two pairs take turns on the same two cores, so that both meet the same distance and noise. Each
// end of the second has talked to `depth` peers that then fall silent. Prints the median one-way
// times of the two, and the median of their ratios.
void Crowd(const Workload& workload) {
  constexpr std::chrono::milliseconds kSilence(500);
  const uint64_t burst = absl::GetFlag(FLAGS_burst);
  const Side side;
  WeftMessenger alone(Options());
  WeftMessenger crowded(Options());
  std::deque<WeftMessenger> crowd;
  while (crowd.size() < workload.depth) {
    Converse(crowded, crowd.emplace_back(Options()), workload.size, 1);
  }
  const auto silent_since = std::chrono::steady_clock::now();
  while (std::chrono::steady_clock::now() < silent_since + kSilence) crowded.Progress();
  alone.Connect(side.Exchange(alone.Name()));
  crowded.Connect(side.Exchange(crowded.Name()));

  const auto one_way_time = [&](WeftMessenger& messenger) {
    PingPong(messenger, side.active(), workload.size, workload.warm_up);
    return SecondsOf([&] { PingPong(messenger, side.active(), workload.size, burst); }) /
           static_cast<double>(2 * burst);
  };
  std::vector<double> alone_times;
  std::vector<double> crowded_times;
  std::vector<double> ratios;
  while (ratios.size() < workload.count) {
    alone_times.push_back(one_way_time(alone));
    crowded_times.push_back(one_way_time(crowded));
    ratios.push_back(crowded_times.back() / alone_times.back());
  }
  if (side.active()) {
    std::printf("%g %g %g\n", Median(alone_times), Median(crowded_times), Median(ratios));
  }
  side.Barrier();
}

// A busy pair, for `count` milliseconds. Prints "started", and at the end a line for each burst:
// when it ended, in seconds of CLOCK_MONOTONIC, and its one-way time.
void Timeline(const Workload& workload) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  const uint64_t burst = absl::GetFlag(FLAGS_burst);
  const Side side;
  WeftMessenger messenger(Options());
  messenger.Connect(side.Exchange(messenger.Name()));
  PingPong(messenger, side.active(), workload.size, workload.warm_up);
  if (side.active()) std::cout << "started" << std::endl;

  std::deque<Clock::time_point> times = {Clock::now()};
  const Clock::time_point end = times.front() + std::chrono::milliseconds(workload.count);
  for (uint64_t number = 0; number <= side.last_turn(); ++number) {
    if (side.active() && times.back() >= end) side.last_turn() = number;
    PingPong(messenger, side.active(), workload.size, burst);
    times.push_back(Clock::now());
  }
  for (size_t i = 1; side.active() && i < times.size(); ++i) {
    std::printf("%.6f %g\n", Seconds(times[i].time_since_epoch()).count(),
                Seconds(times[i] - times[i - 1]).count() / static_cast<double>(2 * burst));
  }
  side.Barrier();
}

// From before the attach until a peer that was asleep has the first message and has said so.
void FirstMessage(const Workload& workload) {
  constexpr std::string_view kName = "first-message";
  const Side side;
  if (!side.active()) {
    MessengerOptions options = Options();
    options.wait = true;
    options.endpoint.name = kName;
    WeftMessenger receiver(options);
    for (uint64_t i = 0; i < workload.count; ++i) {
      receiver.Receive(workload.size);
      side.Barrier();
      Drain(receiver);
      side.Barrier();
    }
    return;
  }
  const std::span<std::byte> message = MapMemory(workload.size);
  std::vector<double> times;
  while (times.size() < workload.count) {
    // Out here, so that closing them is not timed.
    Domain domain;
    Endpoint endpoint;
    side.Barrier();
    times.push_back(SecondsOf([&] {
      domain = Domain::Attach({.socket = absl::GetFlag(FLAGS_socket)}).OrThrow();
      endpoint = domain.CreateEndpoint().OrThrow();
      endpoint.Send(endpoint.Resolve(kName).OrThrow(), message, {.tag = kTag}).OrThrow();
      endpoint.Wait().status.OrThrow();
      side.Barrier();
    }));
  }
  std::printf("%g\n", Median(times));
}

void Run(const Workload& workload) {
  const std::map<std::string, void (*)(const Workload&)> loops = {
      {"idle", Idle}, {"crowd", Crowd}, {"timeline", Timeline}, {"first-message", FirstMessage}};
  if (!loops.contains(workload.loop)) throw std::invalid_argument("no such --loop");
  loops.at(workload.loop)(workload);
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
