#include "tests/bench/pair.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <new>
#include <stdexcept>
#include <system_error>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"

ABSL_FLAG(std::string, loop, "", "Which loop to run");
ABSL_FLAG(uint64_t, size, 8, "Bytes in one operation");
ABSL_FLAG(uint64_t, count, 1000, "Operations to time");
ABSL_FLAG(uint64_t, warm_up, 100, "Operations to run first, untimed");
ABSL_FLAG(uint64_t, depth, 1, "Receives or messages that wait at once, in loops on one core");
ABSL_FLAG(double, seconds, 0.1, "How long to time, in loops that end by the clock");
ABSL_FLAG(uint32_t, active_core, 0, "The core of the side that sends first");
ABSL_FLAG(uint32_t, passive_core, 1, "The core of the other side");

namespace weft::bench {
namespace {

void Pin(uint32_t core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  CheckSystemCall(sched_setaffinity(0, sizeof(cores), &cores), "sched_setaffinity");
}

// A thousand endpoints need more than the usual soft limit.
void AllowManyDescriptors() {
  rlimit limit{};
  CheckSystemCall(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max;
  CheckSystemCall(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

}  // namespace

Side::Side()
    : last_turn_(new (MapMemory(sizeof(uint64_t), /*shared=*/true).data())
                     std::atomic<uint64_t>(UINT64_MAX)) {
  std::array<int, 2> sockets{};
  CheckSystemCall(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()), "socketpair");
  const pid_t child = CheckSystemCall(fork(), "fork");
  active_ = child != 0;
  other_pid_ = active_ ? child : getppid();
  socket_ = sockets[active_ ? 0 : 1];
  close(sockets[active_ ? 1 : 0]);
  if (!active_) prctl(PR_SET_PDEATHSIG, SIGKILL);
  Pin(absl::GetFlag(active_ ? FLAGS_active_core : FLAGS_passive_core));
}

Side::~Side() {
  close(socket_);
  if (!active_) return;
  // After a failure here, the other side would spin for ever.
  if (std::uncaught_exceptions() > 0) kill(other_pid_, SIGKILL);
  waitpid(other_pid_, nullptr, 0);
}

std::string Side::Exchange(std::string_view mine) const {
  // The extra byte tells an empty message from a closed socket.
  const std::string framed = "." + std::string(mine);
  CheckSystemCall(send(socket_, framed.data(), framed.size(), MSG_NOSIGNAL), "send");
  std::array<char, 1024> theirs{};
  const size_t size = CheckSystemCall(recv(socket_, theirs.data(), theirs.size(), 0), "recv");
  if (size == 0) throw std::runtime_error("the other side has ended");
  return {theirs.data() + 1, size - 1};
}

ssize_t CheckSystemCall(ssize_t result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

std::span<std::byte> MapMemory(size_t size, bool shared) {
  const int flags = MAP_ANONYMOUS | (shared ? MAP_SHARED : MAP_PRIVATE);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) CheckSystemCall(-1, "mmap");
  return {static_cast<std::byte*>(memory), size};
}

std::span<std::byte> Touch(std::span<std::byte> memory) {
  std::ranges::fill(memory, std::byte{0x5a});
  return memory;
}

void MeasureTail(const Side& side, const Workload& workload,
                 const std::function<void()>& round_trip) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  // The first pays for connecting, however long that takes.
  round_trip();
  const auto start = Clock::now() + Seconds(workload.seconds / 10);
  std::vector<double> times;
  for (uint64_t turn = 0; turn <= side.last_turn(); ++turn) {
    const Clock::time_point before = Clock::now();
    if (side.active() && before >= start + Seconds(workload.seconds)) side.last_turn() = turn;
    round_trip();
    if (before >= start) times.push_back(Seconds(Clock::now() - before).count());
  }
  side.Barrier();
  if (!side.active()) return;
  std::ranges::sort(times);
  std::printf("%g %g\n", Median(times), times.at(times.size() * 99 / 100));
}

[[gnu::noinline]] void RunBatch(const std::function<void()>& batch) {
  batch();
  asm volatile("");  // A tail call would leave this function before the batch has run.
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values.at((values.size() - 1) / 2) + values[values.size() / 2]) / 2;
}

void MeasureFastest(const Workload& workload, uint64_t operations,
                    const std::function<void()>& batch, const std::function<void()>& prepare) {
  using Clock = std::chrono::steady_clock;
  constexpr uint64_t kFewestBatches = 3;  // The first pays for connecting and allocating.
  Pin(absl::GetFlag(FLAGS_active_core));
  Clock::duration fastest = Clock::duration::max();
  for (uint64_t i = 0; i < std::max(kFewestBatches, workload.count / operations); ++i) {
    if (prepare) prepare();
    const Clock::time_point start = Clock::now();
    RunBatch(batch);
    fastest = std::min(fastest, Clock::now() - start);
  }
  std::printf("%g\n", std::chrono::duration<double>(fastest).count() / operations);
}

int Main(int argc, char** argv, const std::function<void(const Workload&)>& body) {
  absl::ParseCommandLine(argc, argv);
  try {
    AllowManyDescriptors();
    body({.loop = absl::GetFlag(FLAGS_loop),
          .size = absl::GetFlag(FLAGS_size),
          .count = absl::GetFlag(FLAGS_count),
          .warm_up = absl::GetFlag(FLAGS_warm_up),
          .depth = absl::GetFlag(FLAGS_depth),
          .seconds = absl::GetFlag(FLAGS_seconds)});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}

}  // namespace weft::bench
