// simulate_nodes SEED [--trace]: runs one seed, and prints its digest or what went wrong.
#include <sys/personality.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "tests/simulation/nodes/network.h"
#include "tests/simulation/nodes/program.h"

namespace weft::simulation {
namespace {

constexpr FabricId kFabric = 1;
constexpr Duration kShortPatience = milliseconds(400);
// Longer than any outage, late datagram, probe interval or grant of credit.
constexpr Duration kSettlingTime = seconds(3);
constexpr Duration kConvergenceTime = seconds(60);

class Scenario {
 public:
  void Run() {
    Build();
    const Instant end = world_.now() + 40 * cast_.pause;
    while (world_.now() < end) {
      Network::Get().Ambush(world_.Between(1, 64), [this](const IpPort& at) { Strike(at); });
      world_.Sleep(world_.Between(cast_.pause, 16 * cast_.pause));
    }
    Heal();
    Converge(Cast::Phase::kDraining);
    // From here on nothing may fail.
    cast_.ledger.outages_outlast_patience = false;
    Converge(Cast::Phase::kRollCall);
    Converge(Cast::Phase::kResting);

    cast_.ledger.CheckOrder();
    cast_.ledger.CheckMemory();
    for (const Program& program : programs_) {
      if (!program.gone) program.Audit();
    }
    for (const Node& node : nodes_) node.Audit();
    std::printf("digest=%016llx%s\n", static_cast<unsigned long long>(world_.digest()),
                cast_.ledger.Summary().c_str());
  }

 private:
  void Build() {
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
      cast_.ledger.outages_outlast_patience = true;
      options.fabric.peer_timeout = kShortPatience;
      options.fabric.restart_grace = 2 * kShortPatience;
    }
    for (uint64_t i = 1, count = 2 + world_.Below(3); i <= count; ++i) {
      Node& node =
          nodes_.emplace_back(*IpPort::Parse(Concat("127.0.0.", i, ":1")), options, nodes_);
      node.Start();
      for (uint64_t left = 1 + world_.Below(2); left != 0; --left) Launch(node);
    }
    ChangeWeather();
  }

  void Launch(Node& node) {
    const std::string name = Concat("p", programs_.size(), "@", node.address().ToString());
    programs_.emplace_back(name, node, kFabric, cast_);
  }

  void ChangeWeather() {
    const auto rate = [this](uint64_t most) {
      return world_.OneIn(3) ? 0 : world_.Between(2, most);
    };
    Network::Get().weather = {.lost_per_mille = rate(200),
                              .repeated_per_mille = rate(200),
                              .late_per_mille = rate(50),
                              .delay = world_.Between(microseconds(10), milliseconds(3)),
                              .jitter = world_.Between(microseconds(1), milliseconds(1))};
  }

  void Strike(const IpPort& sender) {
    if (cast_.phase != Cast::Phase::kWorking) return;
    Node& other = nodes_[world_.Below(nodes_.size())];
    Node& node = world_.OneIn(2) ? *std::ranges::find(nodes_, sender, &Node::address) : other;
    const bool outlasts = cast_.ledger.outages_outlast_patience && world_.OneIn(2);
    const Duration span = outlasts ? world_.Between(kShortPatience, 4 * kShortPatience)
                                   : world_.Between(microseconds(500), milliseconds(300));
    const uint64_t dice = world_.Below(10);
    if (dice < 2) {
      if (node.serving()) node.Terminate(span);
    } else if (dice < 5) {
      cast_.ledger.gateway_was_killed = true;
      if (node.serving()) node.Kill(span);
    } else if (dice < 7) {
      Isolate(node.address(), span);
    } else if (dice < 9) {
      Replace(programs_[world_.Below(programs_.size())]);
    } else {
      ChangeWeather();
    }
  }

  // From some of the others, in one direction or both.
  void Isolate(const IpPort& address, Duration span) {
    world_.Note(Concat(address.ToString(), " is cut off for ", span / microseconds(1), " us"));
    for (const Node& node : nodes_) {
      if (!world_.OneIn(3)) Network::Get().Cut(address, node.address(), span);
      if (!world_.OneIn(3)) Network::Get().Cut(node.address(), address, span);
    }
  }

  void Replace(Program& program) {
    if (program.doomed()) return;
    program.Doom(world_.OneIn(2) ? Program::Fate::kDie : Program::Fate::kClose);
    Launch(program.node());
  }

  void Heal() {
    world_.Note("the faults end");
    Network::Get().weather = {};
    cast_.phase = Cast::Phase::kDraining;
    world_.Sleep(kSettlingTime);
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
      world_.Sleep(milliseconds(100));
    }
    world_.Sleep(kSettlingTime);
  }

  World& world_ = World::Get();
  Cast cast_;
  std::deque<Node> nodes_;
  std::deque<Program> programs_;
};

// The order of abseil's hash tables depends on addresses. Where this is forbidden, seeds are as
// good as ever but do not repeat.
void RestartWithFixedAddresses(char** arguments) {
  const int persona = personality(0xffffffff);
  if ((persona & ADDR_NO_RANDOMIZE) != 0 || personality(persona | ADDR_NO_RANDOMIZE) < 0) return;
  execv("/proc/self/exe", arguments);
}

}  // namespace
}  // namespace weft::simulation

int main(int count, char** arguments) {
  using weft::simulation::Scenario;
  const std::string_view text = count > 1 ? arguments[1] : "";
  const bool trace = count == 3 && std::string_view(arguments[2]) == "--trace";
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seed);
  if (error != std::errc() || end != text.end() || count != (trace ? 3 : 2)) {
    std::fputs("usage: simulate_nodes SEED [--trace]\n", stderr);
    return 2;
  }
  weft::simulation::RestartWithFixedAddresses(arguments);
  alarm(120);  // For a loop that never lets virtual time pass.
  weft::simulation::World world(seed, trace);
  Scenario scenario;
  world.Run([&scenario] { scenario.Run(); });
  std::fflush(stdout);
  _exit(0);  // The gateways and programs are still running.
}
