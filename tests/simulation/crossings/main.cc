// Prints how often each operation crosses the network between a warm pair of endpoints, on efa and
// on udp, and fails unless those are the counts in kRows.
//
// The links have a delay and no limit on their rate, and nothing else takes time worth the name. So
// the longest chain of trips that has reached a node when an operation ends there is the causal
// path of that operation. Packets that travel side by side count once.
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string>
#include <vector>

#include "tests/simulation/nodes/network.h"
#include "tests/simulation/nodes/poster.h"

namespace weft::simulation {
namespace {

constexpr FabricId kFabric = 1;
// Far above what the gateways' own work takes, and short enough that nothing grows cold meanwhile.
constexpr Duration kDelay = milliseconds(5);
constexpr Duration kPollingPause = microseconds(50);
// Credit, congestion windows, staging and registrations have all settled after this many rounds.
constexpr int kWarmingRounds = 8;

enum class Kind : uint8_t { kMessage, kRead, kWrite, kWriteWithData };
enum class Memory : uint8_t { kOrdinary, kRegion };
enum class Target : uint8_t { kRegion, kGrant };
// Ranges that ascend at even steps travel as one stride.
enum class Order : uint8_t { kAscending, kShuffled };

struct Row {
  const char* name;
  uint64_t crossings;
  Kind kind;
  size_t size;  // Of each range.
  Memory local = Memory::kRegion;
  Target target = Target::kRegion;
  size_t ranges = 1;
  Order order = Order::kAscending;
};

// A message counts until its receive completes. A read or a write counts until it completes, and
// until its data has reached the target's queue. No row has more bytes than efa's windows, which
// suit round trips far shorter than these.
constexpr Row kRows[] = {
    {"Message of 8 B", 1, Kind::kMessage, 8, Memory::kOrdinary},
    {"Message of 8,192 B", 1, Kind::kMessage, 8192, Memory::kOrdinary},
    {"Message of 8,193 B", 1, Kind::kMessage, 8193, Memory::kOrdinary},
    {"Message of 256 KiB", 1, Kind::kMessage, 256 * kKiB, Memory::kOrdinary},
    {"Message of 256 KiB and 1 B", 3, Kind::kMessage, 256 * kKiB + 1, Memory::kOrdinary},
    {"Message of 1 MiB", 3, Kind::kMessage, kMiB, Memory::kOrdinary},
    {"Message of 1 MiB, between regions", 3, Kind::kMessage, kMiB},
    {"Read of 4 KiB from a region", 2, Kind::kRead, 4 * kKiB},
    {"Read of 1 MiB from a region", 2, Kind::kRead, kMiB},
    {"Read of 1 MiB from a region, into ordinary memory", 2, Kind::kRead, kMiB, Memory::kOrdinary},
    {"Read of 1 MiB from a grant", 2, Kind::kRead, kMiB, Memory::kRegion, Target::kGrant},
    {"Write of 8 B to a region", 2, Kind::kWrite, 8},
    {"Write of 8 B to a region, with data", 3, Kind::kWriteWithData, 8},
    {"Write of 4 KiB to a region", 4, Kind::kWrite, 4 * kKiB},
    {"Write of 4 KiB to a region, with data", 4, Kind::kWriteWithData, 4 * kKiB},
    {"Write of 1 MiB to a region", 4, Kind::kWrite, kMiB},
    {"Write of 1 MiB to a region, with data", 4, Kind::kWriteWithData, kMiB},
    {"Write of 1 MiB of ordinary memory to a region, with data", 4, Kind::kWriteWithData, kMiB,
     Memory::kOrdinary},
    {"Write of 1 MiB to a grant", 4, Kind::kWrite, kMiB, Memory::kRegion, Target::kGrant},
    {"Write of 1 MiB to a grant, with data", 4, Kind::kWriteWithData, kMiB, Memory::kRegion,
     Target::kGrant},
    {"Read of 512 ranges of 4 KiB from a region", 2, Kind::kRead, 4 * kKiB, Memory::kRegion,
     Target::kRegion, 512},
    {"Write of 16 ranges of 64 KiB to a grant, with data", 4, Kind::kWriteWithData, 64 * kKiB,
     Memory::kRegion, Target::kGrant, 16},
    {"Write of 65,536 ranges of 16 B to a region", 4, Kind::kWrite, 16, Memory::kRegion,
     Target::kRegion, kMaxPieces},
    {"Read of 1,024 shuffled ranges of 1 KiB from a grant", 2, Kind::kRead, kKiB, Memory::kOrdinary,
     Target::kGrant, 1024, Order::kShuffled},
    {"Read of 65,536 shuffled ranges of 8 B from a region", 2, Kind::kRead, 8, Memory::kRegion,
     Target::kRegion, kMaxPieces, Order::kShuffled},
    {"Write of 1,024 shuffled ranges of 1 KiB to a grant", 4, Kind::kWrite, kKiB, Memory::kOrdinary,
     Target::kGrant, 1024, Order::kShuffled},
    {"Write of 512 shuffled ranges of 4 KiB to a grant, with data", 4, Kind::kWriteWithData,
     4 * kKiB, Memory::kRegion, Target::kGrant, 512, Order::kShuffled},
    {"Write of 65,536 shuffled ranges of 16 B to a region", 4, Kind::kWrite, 16, Memory::kRegion,
     Target::kRegion, kMaxPieces, Order::kShuffled},
    {"Write of 16 shuffled ranges of 8 B to a grant", 2, Kind::kWrite, 8, Memory::kOrdinary,
     Target::kGrant, 16, Order::kShuffled},
};

// Two nodes with an endpoint each. Bulk always flows the same way, so that one congestion window
// serves all rows. A pair is never destroyed, since its fibers run to the end.
class Pair {
 public:
  explicit Pair(Transport transport)
      : source_(AddNode(transport), {kFabric, "d"}, kPollingPause),
        destination_(AddNode(transport), {kFabric, "d"}, kPollingPause),
        sources_grant_(source_.Grant()),
        destinations_grant_(destination_.Grant()) {
    source_.Meet(destination_);
    destination_.Meet(source_);
    source_.on_completion = [this](const Completion& ended) { OnEnded(ended, nodes_[0]); };
    destination_.on_completion = [this](const Completion& ended) { OnEnded(ended, nodes_[1]); };
  }

  uint64_t Count(const Row& row) {
    for (int round = 0; round < kWarmingRounds; ++round) RunOnce(row);
    const uint64_t warm = crossings_;
    RunOnce(row);
    Require(crossings_ == warm, row.name, " took ", warm, " crossings and then ", crossings_);
    return crossings_;
  }

 private:
  Node& AddNode(Transport transport) {
    const bool is_efa = transport == Transport::kEfa;
    const NodeOptions options{
        .fabric = {.id = kFabric, .name = "f", .links = {.allowed = {transport}, .named = true}},
        .mtu = 9000,
        .devices = is_efa ? 1U : 0U};
    const std::string address = Concat("10.0.", is_efa ? 1 : 2, ".", nodes_.size() + 1, ":7470");
    Node& node = nodes_.emplace_back(IpPort::Parse(address).value_or(IpPort()), options, nodes_);
    node.Start();
    return node;
  }

  void RunOnce(const Row& row) {
    const size_t size = row.size * row.ranges;
    const auto buffer = [&](const Poster& poster, std::vector<std::byte>& ordinary) {
      if (row.local == Memory::kRegion) return poster.region().first(size);
      ordinary.resize(size);
      return MutableBytes(ordinary);
    };
    // There are gaps between the ranges, so that they cannot be merged.
    std::vector<RemoteRange> ranges;
    const uint64_t grant = row.kind == Kind::kRead ? sources_grant_ : destinations_grant_;
    for (size_t i = 0; i < row.ranges; ++i) {
      ranges.push_back({2 * i * row.size, row.size, row.target == Target::kGrant ? grant : 0});
    }
    World& world = World::Get();
    for (size_t i = row.order == Order::kShuffled ? row.ranges : 0; i > 1; --i) {
      std::swap(ranges[i - 1], ranges[world.Below(i)]);
    }
    Network::Get().StartCountingCrossings();
    crossings_ = 0;
    awaited_ = row.kind == Kind::kMessage || row.kind == Kind::kWriteWithData ? 2 : 1;
    const MutableBytes from = buffer(source_, sources_memory_);
    const MutableBytes into = buffer(destination_, destinations_memory_);
    if (row.kind == Kind::kMessage) {
      destination_.Receive(into);
      source_.Send(from);
    } else if (row.kind == Kind::kRead) {
      destination_.Read(ranges, into);
    } else {
      source_.Write(ranges, from, row.kind == Kind::kWriteWithData);
    }
    while (awaited_ != 0) world.Sleep(kDelay);
    // The last acknowledgements arrive, so that they cannot hold up the next round.
    world.Sleep(4 * kDelay);
  }

  void OnEnded(const Completion& completion, const Node& node) {
    --awaited_;
    if (completion.operation == Operation::kSend) return;
    crossings_ = std::max(crossings_, Network::Get().CrossingsTo(node.address()));
  }

  std::deque<Node> nodes_;
  Poster source_;
  Poster destination_;
  const uint64_t sources_grant_;
  const uint64_t destinations_grant_;
  std::vector<std::byte> sources_memory_;
  std::vector<std::byte> destinations_memory_;
  int awaited_ = 0;
  uint64_t crossings_ = 0;
};

bool PrintTable() {
  Network::Get().weather = {.link = {.delay = kDelay}, .jitter = Duration(1), .stalls = false};
  Pair& efa = *new Pair(Transport::kEfa);
  Pair& udp = *new Pair(Transport::kUdp);
  bool as_expected = true;
  std::printf("%-62s %5s %5s\n", "Crossings", "efa", "udp");
  for (const Row& row : kRows) {
    const uint64_t on_efa = efa.Count(row);
    const uint64_t on_udp = udp.Count(row);
    std::printf("%-62s %5" PRIu64 " %5" PRIu64, row.name, on_efa, on_udp);
    if (on_efa != row.crossings || on_udp != row.crossings) {
      as_expected = false;
      std::printf("   expected %" PRIu64, row.crossings);
    }
    std::printf("\n");
    std::fflush(stdout);
  }
  return as_expected;
}

}  // namespace
}  // namespace weft::simulation

int main() {
  const char* given = std::getenv("WEFT_TEST_SEED");
  const unsigned long long seed = given == nullptr ? 1 : std::strtoull(given, nullptr, 10);
  std::printf("WEFT_TEST_SEED=%llu\n", seed);
  weft::simulation::World world(seed, /*trace=*/false);
  world.Run([] { _exit(weft::simulation::PrintTable() ? 0 : 1); });
}
