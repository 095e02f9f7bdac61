// What the benchmark's programs share: their flags, and two pinned processes.
// Unless a loop says otherwise, it prints one number: the seconds that one operation took.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::bench {

struct Workload {
  std::string loop;
  size_t size = 0;
  uint64_t count = 0;
  uint64_t warm_up = 0;
  uint64_t depth = 0;
  double seconds = 0;
};

// One of two processes, each pinned to a core of its own. The active one starts and times the work.
class Side {
 public:
  // Forks, and so returns in both processes.
  Side();
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  ~Side();

  bool active() const { return active_; }
  pid_t other_pid() const { return other_pid_; }

  // Swaps a few bytes with the other side.
  std::string Exchange(std::string_view mine) const;
  void Barrier() const { Exchange({}); }
  // In a loop that ends by the clock, the active side says here which turn is the last.
  std::atomic<uint64_t>& last_turn() const { return *last_turn_; }

 private:
  std::atomic<uint64_t>* last_turn_;
  bool active_ = false;
  pid_t other_pid_ = 0;
  int socket_ = -1;
};

// Throws with errno if `result` is negative.
ssize_t CheckSystemCall(ssize_t result, const char* what);

// Page-aligned zeroes that last as long as the process. Shared ones stay shared across a fork.
std::span<std::byte> MapMemory(size_t size, bool shared = false);

// Writes every page, so that none is the kernel's one zero page and none faults while timed.
std::span<std::byte> Touch(std::span<std::byte> memory);

template <typename Work>
double SecondsOf(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Runs `loop(n)` to warm up, then again timed. `passes` is how many operations one turn makes.
template <typename Loop>
void Measure(const Side& side, const Workload& workload, Loop loop, int passes = 1) {
  side.Barrier();
  loop(workload.warm_up);
  const double seconds = SecondsOf([&] { loop(workload.count); });
  if (side.active()) std::printf("%g\n", seconds / static_cast<double>(workload.count) / passes);
}

// Times each round trip for --seconds, after a tenth as long untimed. Prints the median and then
// the 99th percentile.
void MeasureTail(const Side& side, const Workload& workload,
                 const std::function<void()>& round_trip);

// Only calls `batch`. The budgets in tests/guards count what runs inside it, by its name.
void RunBatch(const std::function<void()>& batch);

double Median(std::vector<double> values);

// For loops that one thread runs alone, on the active core. Calls `prepare` untimed and `batch`,
// which makes `operations`, timed. The fastest batch counts, as the one that nothing disturbed.
void MeasureFastest(const Workload& workload, uint64_t operations,
                    const std::function<void()>& batch, const std::function<void()>& prepare = {});

// Parses the flags, runs `body` and turns exceptions into an exit status.
int Main(int argc, char** argv, const std::function<void(const Workload&)>& body);

}  // namespace weft::bench
