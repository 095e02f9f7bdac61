// The machine's limits: loops that move the bytes with no protocol around them.

#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <map>
#include <new>
#include <stdexcept>
#include <vector>

#include "tests/bench/pair.h"
#include "tests/bench/sockets.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace weft::bench {
namespace {

// A number that one side raises and the other waits for, alone in a pair of cache lines because
// CPUs fetch them in pairs.
class alignas(128) Counter {
 public:
  void Set(uint64_t value) { value_.store(value, std::memory_order_release); }
  uint64_t Get() const { return value_.load(std::memory_order_acquire); }
  uint64_t Await(uint64_t at_least) const {
    uint64_t value = 0;
    while ((value = value_.load(std::memory_order_acquire)) < at_least) {
    }
    return value;
  }

 private:
  std::atomic<uint64_t> value_ = 0;
};

template <typename T>
T& MakeShared() {
  return *new (MapMemory(sizeof(T), /*shared=*/true).data()) T();
}

void Copy(std::span<std::byte> to, const std::byte* from) {
  std::memcpy(to.data(), from, to.size());
  // Stops the compiler from dropping a copy that nobody reads.
  asm volatile("" : : "r"(to.data()) : "memory");
}

// Keeps two sides in step, with a cache line for each direction.
class Turns {
 public:
  void RoundTrip(bool active) {
    ++turn_;
    if (active) lines_[0].Set(turn_);
    lines_[active ? 1 : 0].Await(turn_);
    if (!active) lines_[1].Set(turn_);
  }

 private:
  std::array<Counter, 2>& lines_ = MakeShared<std::array<Counter, 2>>();
  uint64_t turn_ = 0;
};

// How long a cache line takes to cross. The median of many short bursts ignores interruptions.
void CacheLine(const Workload& workload) {
  constexpr uint64_t kBurst = 100;
  Turns turns;
  const Side side;
  side.Barrier();
  std::vector<double> bursts(workload.count / kBurst + 1);
  for (double& burst : bursts) {
    burst = SecondsOf([&] {
      for (uint64_t i = 0; i < kBurst; ++i) turns.RoundTrip(side.active());
    });
  }
  if (side.active()) std::printf("%g\n", Median(bursts) / (2 * kBurst));
}

// One cache line a message, which carries its own number.
void Ring(const Workload& workload) {
  constexpr uint64_t kSlots = 1024;
  struct alignas(64) Slot {
    std::atomic<uint64_t> number;
  };
  auto& slots = MakeShared<std::array<Slot, kSlots>>();
  auto& consumed = MakeShared<Counter>();
  const Side side;
  uint64_t next = 1;
  Measure(side, workload, [&](uint64_t count) {
    const uint64_t end = next + count;
    if (side.active()) {
      for (uint64_t known = 0; next < end; ++next) {
        if (next > known + kSlots) known = consumed.Await(next - kSlots);
        slots[next % kSlots].number.store(next, std::memory_order_release);
      }
      consumed.Await(end - 1);
      return;
    }
    for (; next < end; ++next) {
      while (slots[next % kSlots].number.load(std::memory_order_acquire) != next) {
      }
      if (next % (kSlots / 4) == 0 || next == end - 1) consumed.Set(next);
    }
  });
}

// Pieces of the messages go through a window: `move(piece, number)` sends or receives one.
template <typename Move>
void MeasurePipeline(const Workload& workload, size_t piece_size, uint64_t window, Move move) {
  auto& produced = MakeShared<Counter>();
  auto& consumed = MakeShared<Counter>();
  const Side side;
  const std::span<std::byte> message = Touch(MapMemory(workload.size));
  uint64_t pieces = 0;
  Measure(side, workload, [&](uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) {
      for (size_t offset = 0; offset < message.size(); offset += piece_size) {
        ++pieces;
        if (!side.active()) produced.Await(pieces);
        if (side.active() && pieces > window) consumed.Await(pieces - window);
        move(side, message.subspan(offset, std::min(piece_size, message.size() - offset)), pieces);
        (side.active() ? produced : consumed).Set(pieces);
      }
    }
    consumed.Await(pieces);
  });
}

// With stores that bypass the cache, where the processor has them. `to` starts on a cache line.
void CopyPastCache(std::span<std::byte> to, const std::byte* from) {
  size_t done = 0;
#if defined(__x86_64__)
  for (; done + sizeof(__m128i) <= to.size(); done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to.data() + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
  }
  _mm_sfence();
#endif
  Copy(to.subspan(done), from + done);
}

// Two copies, one on each core at once. `deliver` is the receiver's.
template <auto deliver>
void Bounce(const Workload& workload) {
  constexpr size_t kSlots = 16;
  constexpr size_t kSlotSize = 64 << 10;
  const std::span<std::byte> slots = MapMemory(kSlots * kSlotSize, /*shared=*/true);
  MeasurePipeline(workload, kSlotSize, kSlots,
                  [&](const Side& side, std::span<std::byte> piece, uint64_t number) {
                    const auto slot = slots.subspan(number % kSlots * kSlotSize, piece.size());
                    side.active() ? Copy(slot, piece.data()) : deliver(piece, slot.data());
                  });
}

// Sends each new value of `up` as a datagram, and stores each one that arrives in `down`.
[[noreturn]] void Relay(int socket, const Counter& up, Counter& down) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // As a gateway does, it has a share of the core of its own.
  setsid();
  for (uint64_t sent = 0, value = 0;; sched_yield()) {
    if (recv(socket, &value, sizeof value, MSG_DONTWAIT) > 0) down.Set(value);
    if (value = up.Get(); value != sent) send(socket, &(sent = value), sizeof sent, 0);
  }
}

// A number goes back and forth through a process on each core that stands for a gateway.
void UdpRelay(const Workload& workload) {
  const std::array<int, 2> sockets = ConnectedSockets(SOCK_DGRAM);
  const Side side;
  auto& up = MakeShared<Counter>();
  auto& down = MakeShared<Counter>();
  const pid_t relay = CheckSystemCall(fork(), "fork");
  if (relay == 0) Relay(sockets[side.active() ? 0 : 1], up, down);
  uint64_t turn = 0;
  const auto loop = [&](uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) {
      ++turn;
      if (side.active()) up.Set(turn);
      while (down.Get() != turn) sched_yield();
      if (!side.active()) up.Set(turn);
    }
  };
  Measure(side, workload, loop, /*passes=*/2);
  side.Barrier();
  kill(relay, SIGKILL);
  waitpid(relay, nullptr, 0);
}

// As Relay, but it sleeps, and the numbers come and go through two eventfds.
[[noreturn]] void SleepingRelay(int socket, int up, int down) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setsid();
  std::array<pollfd, 2> sources = {
      {{.fd = socket, .events = POLLIN}, {.fd = up, .events = POLLIN}}};
  for (eventfd_t value = 0;;) {
    poll(sources.data(), sources.size(), -1);
    if (sources[0].revents != 0 && recv(socket, &value, sizeof value, 0) > 0) {
      eventfd_write(down, value);
    }
    if (sources[1].revents != 0 && eventfd_read(up, &value) == 0) {
      send(socket, &value, sizeof value, 0);
    }
  }
}

// The round trips of UdpRelay on busy cores, where a yield would cost a time slice.
void UdpSleepingRelay(const Workload& workload) {
  const std::array<int, 2> sockets = ConnectedSockets(SOCK_DGRAM);
  const Side side;
  const int up = CheckSystemCall(eventfd(0, 0), "eventfd");
  const int down = CheckSystemCall(eventfd(0, 0), "eventfd");
  const pid_t relay = CheckSystemCall(fork(), "fork");
  if (relay == 0) SleepingRelay(sockets[side.active() ? 0 : 1], up, down);
  MeasureTail(side, workload, [&] {
    eventfd_t value = 1;
    if (side.active()) eventfd_write(up, value);
    eventfd_read(down, &value);
    if (!side.active()) eventfd_write(up, value);
  });
  kill(relay, SIGKILL);
  waitpid(relay, nullptr, 0);
}

// Full 1500-byte datagrams, sent with GSO and received with GRO straight into place.
// With `kStaged`, each side also makes the two copies that ordinary memory needs on its way through
// a gateway: one between it and staging, and one between staging and the datagrams.
template <bool kStaged>
void Udp(const Workload& workload) {
  constexpr int kPayload = 1472;
  constexpr int kBatch = 44 * kPayload;
  const std::array<int, 2> sockets = ConnectedSockets(SOCK_DGRAM);
  const int sender = sockets[0];
  const int receiver = sockets[1];
  SetOption(sender, SOL_UDP, UDP_SEGMENT, kPayload);
  SetOption(receiver, SOL_UDP, UDP_GRO, 1);
  SetOption(receiver, SOL_SOCKET, SO_RCVBUF, 1 << 20);
  int room = 0;
  socklen_t size = sizeof(room);
  CheckSystemCall(getsockopt(receiver, SOL_SOCKET, SO_RCVBUF, &room, &size), "getsockopt");

  constexpr size_t kStagingSlots = 16;
  const std::span<std::byte> staging = MapMemory(kStagingSlots * kBatch);
  const std::span<std::byte> datagrams = MapMemory(kBatch);
  const auto move = [&](const Side& side, std::span<std::byte> piece, uint64_t number) {
    const auto staged = staging.subspan(number % kStagingSlots * kBatch, piece.size());
    const auto carried = kStaged ? datagrams.first(piece.size()) : piece;
    if (kStaged && side.active()) {
      Copy(staged, piece.data());
      Copy(carried, staged.data());
    }
    for (std::span<std::byte> rest = carried; !rest.empty();) {
      const ssize_t moved = side.active() ? send(sender, rest.data(), rest.size(), 0)
                                          : recv(receiver, rest.data(), rest.size(), 0);
      rest = rest.subspan(CheckSystemCall(moved, "moving datagrams"));
    }
    if (kStaged && !side.active()) {
      Copy(staged, carried.data());
      Copy(piece, staged.data());
    }
  };
  // Nothing is sent again, so the window must be too small to overflow the socket.
  MeasurePipeline(workload, kBatch, std::max(1, room / 2 / kBatch), move);
}

// Each side moves half of every message with `move(side, to, from)`.
template <typename Move>
void MeasureHalves(const Workload& workload, bool shared, Move move) {
  const std::span<std::byte> source = MapMemory(workload.size, shared);
  const std::span<std::byte> destination = MapMemory(workload.size, shared);
  Turns turns;
  const Side side;
  // Where Yama is on, a child may reach into its parent only by invitation.
  prctl(PR_SET_PTRACER, side.other_pid());
  Touch(side.active() ? source : destination);
  const size_t half = workload.size / 2;
  const size_t offset = side.active() ? 0 : half;
  Measure(side, workload, [&](uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) {
      move(side, destination.subspan(offset, half), source.subspan(offset, half));
      turns.RoundTrip(side.active());
    }
  });
}

void CmaHalves(const Workload& workload) {
  MeasureHalves(workload, /*shared=*/false, [](const Side& side, auto to, auto from) {
    const iovec source{from.data(), from.size()};
    const iovec destination{to.data(), to.size()};
    const pid_t other = side.other_pid();
    CheckSystemCall(side.active() ? process_vm_writev(other, &source, 1, &destination, 1, 0)
                                  : process_vm_readv(other, &destination, 1, &source, 1, 0),
                    "cross-memory attach");
  });
}

void SharedHalves(const Workload& workload) {
  MeasureHalves(workload, /*shared=*/true,
                [](const Side& /*side*/, auto to, auto from) { Copy(to, from.data()); });
}

void Memcpy(const Workload& workload) {
  const Side side;
  const std::span<std::byte> source = Touch(MapMemory(workload.size));
  const std::span<std::byte> destination = Touch(MapMemory(workload.size, /*shared=*/true));
  Measure(side, workload, [&](uint64_t count) {
    for (uint64_t i = 0; side.active() && i < count; ++i) Copy(destination, source.data());
  });
}

void Run(const Workload& workload) {
  const std::map<std::string, void (*)(const Workload&)> loops = {
      {"cache-line", CacheLine},
      {"ring", Ring},
      {"bounce", Bounce<Copy>},
      {"bounce-uncached", Bounce<CopyPastCache>},
      {"cma-halves", CmaHalves},
      {"udp-gso", Udp<false>},
      {"udp-gso-staged", Udp<true>},
      {"shared-halves", SharedHalves},
      {"memcpy", Memcpy},
      {"udp-relay", UdpRelay},
      {"udp-sleeping-relay", UdpSleepingRelay}};
  if (!loops.contains(workload.loop)) throw std::invalid_argument("no such --loop");
  loops.at(workload.loop)(workload);
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
