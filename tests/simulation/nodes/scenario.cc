#include "tests/simulation/nodes/scenario.h"

#include <algorithm>

#include "tests/simulation/nodes/gateway_process.h"
#include "tests/simulation/nodes/network.h"
#include "tests/simulation/nodes/program.h"

namespace weft::simulation {
namespace {

constexpr FabricId kFabric = 1;
constexpr Duration kShortPatience = milliseconds(400);
// Longer than any late datagram, probe interval or grant of credit.
constexpr Duration kSettlingTime = milliseconds(1300);
constexpr Duration kConvergenceTime = seconds(60);
// Longer than an idle pin stays registered.
constexpr Duration kLongestLinger = std::chrono::minutes(2);
constexpr size_t kMostBeforeASwarm = 32;  // Programs, each of which keeps its memory to the end.

enum class Blow : uint8_t { kTerminate, kKill, kIsolate, kReplace, kChangeWeather, kSwarm };

class Scenario {
 public:
  explicit Scenario(bool has_efa) : has_efa_(has_efa) {}

  std::string Run() {
    const std::vector<Blow> blows = ChooseBlows();
    Build(blows.size());
    for (const Blow blow : blows) PlayRound(blow);
    Heal();
    Converge(Cast::Phase::kDraining);
    if (cast_.ledger.outages_outlast_patience) world_.Sleep(kSettlingTime);
    // From here on nothing may fail.
    cast_.ledger.outages_outlast_patience = false;
    Converge(Cast::Phase::kRollCall);
    Converge(Cast::Phase::kResting);
    world_.Sleep(kSettlingTime);

    cast_.ledger.CheckOrder();
    cast_.ledger.CheckMemory();
    for (const Program& program : programs_) {
      if (!program.gone) program.Audit();
    }
    for (const Node& node : nodes_) node.Audit();
    if (has_efa_) AwaitUnpinning();
    const Network::Tally& tally = Network::Get().tally();
    const ReadCounts& reads = EfaDevice::read_counts;
    // EFA never delivers a packet twice.
    Require(tally.lost != 0 && (tally.repeated != 0 || has_efa_) && tally.late != 0 &&
                partitions_ != 0 && restarts_ != 0,
            "the run was spared a kind of fault");
    return Concat("digest=", world_.digest(), " nodes=", nodes_.size(), " restarts=", restarts_,
                  " partitions=", partitions_, " datagrams=", tally.sent, " lost=", tally.lost,
                  " repeated=", tally.repeated, " late=", tally.late, " reads=", reads.succeeded,
                  " failed_reads=", reads.failed, " hung_reads=", reads.hung,
                  " refused_reads=", reads.refused, cast_.ledger.Summary());
  }

 private:
  // One for each round. Most runs are short, since many small clusters meet more kinds of trouble
  // than a few old ones. Every run has a restart and a partition.
  std::vector<Blow> ChooseBlows() {
    using enum Blow;
    constexpr Blow kOdds[] = {kTerminate, kTerminate, kKill,    kKill,          kKill, kIsolate,
                              kIsolate,   kReplace,   kReplace, kChangeWeather, kSwarm};
    const uint64_t rounds = world_.OneIn(100) ? world_.Between(16, 64) : 3 + world_.Below(2);
    std::vector<Blow> blows = {world_.OneIn(2) ? kTerminate : kKill, kIsolate};
    while (blows.size() < rounds) blows.push_back(kOdds[world_.Below(std::size(kOdds))]);
    for (size_t i = 1; i < blows.size(); ++i) std::swap(blows[i], blows[world_.Below(i + 1)]);
    return blows;
  }

  // The programs do a number of things, in the midst of which the blow falls.
  void PlayRound(Blow blow) {
    Network& network = Network::Get();
    network.Ambush(world_.Between(1, 64), [this, blow](const IpPort& at) { Strike(blow, at); });
    cast_.acts_left = world_.Between(8, 32);
    while (cast_.acts_left != 0) world_.Sleep(cast_.pause);
    world_.Sleep(cast_.pause);
    network.SpringAmbush(nodes_[world_.Below(nodes_.size())].address());
    // Or else the next round meets this one's outage.
    const bool recovers = world_.OneIn(2) && outage_ends_ > world_.now();
    world_.Sleep(recovers ? outage_ends_ - world_.now() : microseconds(1));
  }

  void Build(uint64_t rounds) {
    cast_.large_bytes = world_.OneIn(16) ? kLargestBytes : world_.Between(16 * kKiB, 64 * kKiB);
    cast_.favours_reads = has_efa_;
    if (has_efa_) cast_.large_bytes += kLeastBytesByRead;
    cast_.rounds = rounds;
    cast_.pause = world_.Between(milliseconds(1), milliseconds(64));
    cast_.direct_local = !world_.OneIn(4);
    cast_.same_domain = world_.OneIn(2);
    cast_.max_unexpected_messages = static_cast<uint32_t>(world_.Between(32, 4096));
    NodeOptions options{.fabric = {.id = kFabric, .name = "f", .secret = "secret"},
                        .mtu = world_.OneIn(3) ? 1500U : 9000U,
                        .seal = world_.OneIn(4),
                        .same_domain = cast_.same_domain};
    // Otherwise every outage is one that operations must survive.
    if (world_.OneIn(3)) {
      cast_.ledger.outages_outlast_patience = cast_.ledger.a_node_stayed_away = true;
      options.fabric.peer_timeout = kShortPatience;
      options.fabric.restart_grace = 2 * kShortPatience;
    }
    // Each restart changes the number of shards.
    if (world_.OneIn(2)) {
      cast_.shard_numbers = world_.Between(2, 6);
      options.shards = [this] { return world_.Between(1, 4); };
    }
    if (has_efa_) ChooseReading(options);
    for (uint64_t i = 1, count = 2 + world_.Below(3); i <= count; ++i) {
      // Where udp is allowed too, some nodes have no device.
      const bool has_devices =
          has_efa_ && (i <= 2 || options.fabric.links.named || !world_.OneIn(4));
      options.devices = has_devices ? world_.Between(1, 3) : 0;
      const IpPort address = *IpPort::Parse(Concat("127.0.0.", i, ":1"));
      options.configure = [this, address](GatewayProcess& process) {
        cast_.gateways[address] = &process;
      };
      Node& node = nodes_.emplace_back(address, options, nodes_);
      node.Start();
      for (uint64_t left = 1 + world_.Below(2); left != 0; --left) Launch(node);
    }
    ChangeWeather();
    Network::Get().at_least_one_by = {.lost = world_.Between(1, 32),
                                      .repeated = world_.Between(1, 32),
                                      .late = world_.Between(1, 32)};
    Network::Get().on_reading = [this](const void* bytes) { return Provoke(bytes); };
    EfaDevice::on_touching = [this](ConstBytes bytes) { CheckTouch(bytes); };
    while (cast_.programs.size() < programs_.size()) world_.Sleep(milliseconds(5));
  }

  // Pieces are small and times short, so that a run sees striping, rests and rebuilds.
  void ChooseReading(NodeOptions& options) {
    if (world_.OneIn(2)) options.fabric.links = {.allowed = {Transport::kEfa}, .named = true};
    options.device_depth = kMaxBurstDatagrams;
    options.reading = {.piece_size = static_cast<uint32_t>(world_.Between(32 * kKiB, 512 * kKiB)),
                       .pieces_per_rail = static_cast<uint32_t>(world_.Between(1, 8)),
                       .path_rest = world_.Between(milliseconds(1), milliseconds(50)),
                       .stall_timeout = milliseconds(500)};
  }

  void CheckTouch(ConstBytes bytes) const {
    cast_.ledger.CheckTouch(bytes);
    for (const Program& program : programs_) program.CheckTouch(bytes);
  }

  // The audit has found the pins idle. Asking the devices shows that the brief ones go in the end.
  void AwaitUnpinning() {
    world_.Skip(kLongestLinger);
    world_.Sleep(milliseconds(50));
    for (const Node& node : nodes_) node.RequireOnlyLastingPins();
  }

  // `bytes` are about to be sent, or read into. If they are a grant's, now is the worst time to
  // revoke it.
  Duration Provoke(const void* bytes) {
    if (cast_.phase != Cast::Phase::kWorking || !world_.OneIn(4)) return {};
    for (Program& program : programs_) {
      if (const Duration wait = program.CloseWindowSoon(bytes); wait > Duration()) return wait;
    }
    return {};
  }

  void Launch(Node& node, Program* receiver = nullptr) {
    const std::string name = Concat("p", programs_.size(), "@", node.address().ToString());
    programs_.emplace_back(name, node, kFabric, cast_, receiver);
  }

  void ChangeWeather() {
    const auto rate = [this](uint64_t most) {
      return world_.OneIn(3) ? 0 : world_.Between(2, most);
    };
    const auto shape = [this] {
      return LinkShape{
          .delay = world_.Between(microseconds(10), milliseconds(3)),
          .bytes_per_second = world_.OneIn(4) ? world_.Between(16 * kMiB, 4 * kGiB) : 0};
    };
    Weather& weather = Network::Get().weather;
    weather = {.lost_per_mille = rate(200),
               .repeated_per_mille = rate(200),
               .late_per_mille = rate(50),
               .link = shape(),
               .jitter = world_.Between(microseconds(1), milliseconds(1))};
    for (const Node& from : nodes_) {
      for (const Node& to : nodes_) {
        if (world_.OneIn(4)) weather.unusual_links[{from.address(), to.address()}] = shape();
      }
    }
    const auto longest = [this] { return world_.Between(microseconds(50), milliseconds(100)); };
    EfaDevice::trouble = {.longest_command = longest(),
                          .longest_fetch = longest(),
                          .refused_registrations_per_mille = rate(300),
                          .refused_deregistrations_per_mille = rate(300),
                          .straggling_packets_per_mille = rate(300),
                          .failed_reads_per_mille = rate(300),
                          .hung_reads_per_mille = rate(100)};
  }

  void Strike(Blow blow, const IpPort& sender) {
    Node& other = nodes_[world_.Below(nodes_.size())];
    Node& node = world_.OneIn(2) ? *std::ranges::find(nodes_, sender, &Node::address) : other;
    const bool outlasts = cast_.ledger.outages_outlast_patience && world_.OneIn(2);
    const Duration span = outlasts ? world_.Between(kShortPatience, 4 * kShortPatience)
                                   : world_.Between(microseconds(500), milliseconds(300));
    switch (blow) {
      case Blow::kTerminate:
      case Blow::kKill:
        if (!node.serving()) return;
        ++restarts_;
        cast_.ledger.gateway_was_killed |= blow == Blow::kKill;
        blow == Blow::kKill ? node.Kill(span) : node.Terminate(span);
        break;
      case Blow::kIsolate:
        Isolate(node.address(), span);
        break;
      case Blow::kReplace:
        return Replace(programs_[world_.Below(programs_.size())]);
      case Blow::kChangeWeather:
        return ChangeWeather();
      case Blow::kSwarm:
        return Swarm(programs_[world_.Below(programs_.size())]);
    }
    outage_ends_ = std::max(outage_ends_, world_.now() + span);
  }

  // From some of the others, in one direction or both.
  void Isolate(const IpPort& address, Duration span) {
    world_.Note(Concat(address.ToString(), " is cut off for ", span / microseconds(1), " us"));
    ++partitions_;
    for (bool cut = false; !cut;) {
      for (const Node& node : nodes_) {
        if (node.address() == address) continue;
        for (const auto& [from, to] :
             {std::pair(address, node.address()), std::pair(node.address(), address)}) {
          if (world_.OneIn(3)) continue;
          Network::Get().Cut(from, to, span);
          cut = true;
        }
      }
    }
  }

  // Senders come and end at once while their receiver computes, often more than its ring holds.
  // A gateway may restart behind them.
  void Swarm(Program& receiver) {
    if (receiver.doomed() || receiver.visits() || programs_.size() > kMostBeforeASwarm) return;
    const Duration span = world_.Between(milliseconds(100), milliseconds(800));
    receiver.Compute(span);
    Node& node = nodes_[world_.Below(nodes_.size())];
    for (uint64_t left = world_.Between(4, 16); left != 0; --left) Launch(node, &receiver);
    const Blow blow = world_.OneIn(2) ? Blow::kTerminate : Blow::kKill;
    const IpPort at = (world_.OneIn(2) ? node : receiver.node()).address();
    world_.After(world_.Between(span / 8, span), [this, blow, at] {
      if (cast_.phase == Cast::Phase::kWorking) Strike(blow, at);
    });
    outage_ends_ = std::max(outage_ends_, world_.now() + span);
  }

  void Replace(Program& program) {
    if (program.doomed() || program.visits()) return;
    program.Doom(world_.OneIn(2) ? Program::Fate::kDie : Program::Fate::kClose);
    Launch(program.node());
  }

  void Heal() {
    world_.Note("the faults end");
    Network::Get().weather = {};
    EfaDevice::trouble = {};
    cast_.phase = Cast::Phase::kDraining;
    while (world_.now() < outage_ends_ || !std::ranges::all_of(nodes_, &Node::serving)) {
      world_.Sleep(milliseconds(20));
    }
  }

  void Converge(Cast::Phase phase) {
    cast_.phase = phase;
    const Instant deadline = world_.now() + kConvergenceTime;
    for (;;) {
      const auto behind = std::ranges::find_if_not(programs_, &Program::InStep);
      const std::string missing =
          behind != programs_.end() ? behind->name + " is stuck" : cast_.ledger.Outstanding();
      if (missing.empty()) break;
      Require(world_.now() < deadline, missing);
      world_.Sleep(milliseconds(50));
    }
  }

  World& world_ = World::Get();
  const bool has_efa_;
  Cast cast_;
  std::deque<Node> nodes_;
  std::deque<Program> programs_;
  Instant outage_ends_;
  uint64_t restarts_ = 0;
  uint64_t partitions_ = 0;
};

}  // namespace

// Never freed: the gateways and programs are still running when it ends.
std::string RunScenario(bool has_efa) { return (new Scenario(has_efa))->Run(); }

}  // namespace weft::simulation
