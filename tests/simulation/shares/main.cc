// simulate_shares SCENARIO [SHARDS]: tenants of two gateways compete for a link of 1 Gb/s, in
// virtual time.
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "tests/simulation/nodes/gateway_process.h"
#include "tests/simulation/nodes/network.h"
#include "tests/simulation/shares/workloads.h"

namespace weft::simulation {
namespace {

constexpr uint64_t kWireRate = 125'000'000;
constexpr uint64_t kLinkRate = kWireRate / 100 * 95;
constexpr uint64_t kCap = 5'000'000;
constexpr size_t kRecord = 4 * kKiB;
constexpr size_t kParts = 128 * kKiB;
constexpr size_t kBulk = 320 * kKiB;
constexpr double kLatencyBound = 5;
constexpr double kLeastAddedMilliseconds = 0.5;
constexpr double kMostAddedMilliseconds = 2.5;

const DomainName kFirst{1, "first"};
const DomainName kSibling{1, "sibling"};
const DomainName kStranger{2, "stranger"};

size_t shards = 1;

struct Settings {
  uint64_t link_rate = 0;
  std::vector<ShareConfig> shares;
};

// Nothing is ever destroyed: each scenario ends the process while its fibers still run.
class Testbed {
 public:
  Testbed(const Settings& of_source, const Settings& of_destination) {
    Network::Get().weather = {
        .link = {.bytes_per_second = kWireRate}, .jitter = Duration(1), .stalls = false};
    Add("10.0.0.1:7470", of_source);
    Add("10.0.0.2:7470", of_destination);
  }

  Flood& StartFlood(const DomainName& name, size_t size, int pairs) {
    return StartFlood(name, name, size, pairs);
  }
  Flood& StartFlood(const DomainName& from, const DomainName& to, size_t size, int pairs) {
    return floods_.emplace_back(nodes_[0], nodes_[1], from, to, size, pairs);
  }
  Pinger& StartPinger(const DomainName& name) {
    return pinger_.emplace(nodes_[0], nodes_[1], name);
  }

  // The bytes a second of each flood, once all have settled.
  std::vector<double> MeasureRates(Duration span) {
    World::Get().Sleep(span / 2);
    std::vector<double> rates;
    for (const Flood& flood : floods_) rates.push_back(flood.received_bytes());
    World::Get().Sleep(span);
    for (size_t i = 0; i < rates.size(); ++i) {
      rates[i] =
          (floods_[i].received_bytes() - rates[i]) / (span / std::chrono::duration<double>(1));
    }
    return rates;
  }

  const PollerStats& SourceLoad() const { return nodes_[0].load(); }

 private:
  void Add(const char* address, const Settings& settings) {
    // Short, so that a cap that starved a connection would be seen to end it.
    const FabricConfig fabric{.id = kFirst.fabric, .name = "f", .peer_timeout = milliseconds(500)};
    const auto configure = [fabric, settings](GatewayProcess& process) {
      FabricConfig other = fabric;
      other.id = kStranger.fabric;
      process.SetFabric(other);
      process.ForEachShard([&](gateway::Shard& shard) {
        shard.shares().SetLinkRate(settings.link_rate);
        for (const ShareConfig& share : settings.shares) shard.SetShare(share);
      });
    };
    const NodeOptions options{
        .fabric = fabric, .mtu = 9000, .shards = [] { return shards; }, .configure = configure};
    nodes_.emplace_back(IpPort::Parse(address).value_or(IpPort()), options, nodes_).Start();
  }

  std::deque<Node> nodes_;
  std::deque<Flood> floods_;
  std::optional<Pinger> pinger_;
};

void Expect(const char* what, double value, double least, double most) {
  std::printf("%s: %.4g (wanted: %.4g to %.4g)\n", what, value, least, most);
  std::fflush(stdout);
  Require(value >= least && value <= most, what, " is out of bounds");
}

void ExpectNear(const char* what, double value, double wanted, double tolerance) {
  Expect(what, value, wanted * (1 - tolerance), wanted * (1 + tolerance));
}

// Without a link rate the flood keeps a queue, though a short one.
void Latency(const DomainName& flooder, size_t size, uint64_t link_rate) {
  auto& testbed = *new Testbed({link_rate}, {link_rate});
  Pinger& pinger = testbed.StartPinger(kFirst);
  pinger.MeasureP99();  // It connects.
  const Duration idle = pinger.MeasureP99();
  testbed.StartFlood(flooder, size, 8);
  Expect("the flood's part of the wire", testbed.MeasureRates(milliseconds(200))[0] / kWireRate,
         0.85, 1.05);
  const Duration loaded = pinger.MeasureP99();
  std::printf("p99: %.0f us idle, %.0f us in the flood\n", idle.count() / 1e3,
              loaded.count() / 1e3);
  const double ratio = static_cast<double>(loaded.count()) / idle.count();
  if (link_rate != 0) return Expect("their ratio", ratio, 0, kLatencyBound);
  // The lower bound shows that the pings do meet the flood's queue.
  Expect("the milliseconds added", Seconds(loaded - idle) * 1e3, kLeastAddedMilliseconds,
         kMostAddedMilliseconds);
}

// The lighter a share, the more endpoints it has.
void Weights(size_t size, size_t strangers_size, uint64_t link_rate) {
  constexpr double kTolerance = 0.05;
  const Settings settings{link_rate,
                          {{kFirst.fabric, "", 300}, {kFirst.fabric, kFirst.domain, 200}}};
  auto& testbed = *new Testbed(settings, settings);
  testbed.StartFlood(kFirst, size, 1);
  testbed.StartFlood(kSibling, size, 4);
  testbed.StartFlood(kStranger, strangers_size, 6);
  const std::vector<double> rates = testbed.MeasureRates(seconds(1));
  const double total = rates[0] + rates[1] + rates[2];
  Expect("their part of the wire", total / kWireRate, 0.85, 1.05);
  ExpectNear("two thirds of three quarters", rates[0] / total, 0.5, kTolerance);
  ExpectNear("one third of three quarters", rates[1] / total, 0.25, kTolerance);
  ExpectNear("one quarter", rates[2] / total, 0.25, kTolerance);
}

// The other domain uses the same connection, and at the far end the same domain.
void CapOfSource() {
  auto& testbed = *new Testbed({0, {{kFirst.fabric, kFirst.domain, 100, kCap}}}, {});
  testbed.StartFlood(kFirst, kBulk, 2);
  testbed.StartFlood(kFirst, kRecord, 2);
  testbed.StartFlood(kSibling, kFirst, kBulk, 1);
  const std::vector<double> rates = testbed.MeasureRates(seconds(1));
  Expect("the use of the cap", (rates[0] + rates[1]) / kCap, 0.9, 1.05);
  Expect("the other domain's part of the wire", rates[2] / kWireRate, 0.85, 1);
}

void CapOfDestination() {
  auto& testbed = *new Testbed({}, {0, {{kFirst.fabric, "", 100, kCap}}});
  testbed.StartFlood(kFirst, kBulk, 1);
  testbed.StartFlood(kSibling, kBulk, 3);
  const std::vector<double> rates = testbed.MeasureRates(seconds(2));
  Expect("the use of the fabric's cap", (rates[0] + rates[1]) / kCap, 0.9, 1.05);
  ExpectNear("one domain's part", rates[0] / kCap, 0.5, 0.1);
}

void CappedDestinationLeavesTheSourcesLink() {
  auto& testbed = *new Testbed({kLinkRate}, {0, {{kFirst.fabric, "", 100, kCap}}});
  testbed.StartFlood(kFirst, 64 * kMiB, 1);
  testbed.StartFlood(kStranger, kBulk, 1);
  Expect("the other fabric's part of the wire", testbed.MeasureRates(seconds(3))[1] / kWireRate,
         0.85, 1);
}

// At the lowest cap, records wait in their rings for many peer timeouts.
void CapLetsThePollerSleep() {
  constexpr uint64_t kRate = ShareConfig::kLeastRate;
  auto& testbed = *new Testbed({0, {{kFirst.fabric, "", 100, kRate}}}, {});
  testbed.StartFlood(kFirst, kRecord, 2);
  Expect("the use of the cap", testbed.MeasureRates(seconds(6))[0] / kRate, 0.9, 1.02);
  const PollerStats load = testbed.SourceLoad();
  const std::chrono::duration<double> awake = load.busy_time + load.spin_time;
  const std::chrono::duration<double> asleep = load.sleep_time;
  Expect("the poller's time awake", awake / asleep, 0, 0.01);
  Expect("its wake-ups a second", load.sleeps / asleep.count(), 0, 500);
}

const std::map<std::string_view, void (*)()> kScenarios = {
    {"latency-beside-bulk", [] { Latency(kStranger, kBulk, kLinkRate); }},
    {"latency-beside-records", [] { Latency(kStranger, kRecord, kLinkRate); }},
    {"latency-beside-parts", [] { Latency(kStranger, kParts, kLinkRate); }},
    {"latency-within-fabric", [] { Latency(kSibling, kRecord, kLinkRate); }},
    {"latency-unshaped", [] { Latency(kStranger, kBulk, 0); }},
    {"weights-bulk", [] { Weights(kBulk, kBulk, kLinkRate); }},
    {"weights-records", [] { Weights(kRecord, kRecord, kLinkRate); }},
    {"weights-mixed", [] { Weights(kBulk, kRecord, kLinkRate); }},
    {"weights-parts", [] { Weights(kParts, kParts, kLinkRate); }},
    {"weights-unshaped", [] { Weights(kBulk, kBulk, 0); }},
    {"weights-unshaped-parts", [] { Weights(kParts, kParts, 0); }},
    {"weights-unshaped-mixed", [] { Weights(kBulk, kRecord, 0); }},
    {"cap-source", CapOfSource},
    {"cap-destination", CapOfDestination},
    {"cap-far-end", CappedDestinationLeavesTheSourcesLink},
    {"cap-asleep", CapLetsThePollerSleep}};

int Main(std::string_view name, size_t count) {
  shards = count;
  const auto scenario = kScenarios.find(name);
  if (scenario == kScenarios.end() || shards == 0 || shards > kShardNumbers) {
    std::string usage = "usage: simulate_shares SCENARIO [SHARDS], with one of:";
    for (const auto& [known, run] : kScenarios) usage.append(" ").append(known);
    std::fprintf(stderr, "%s\n", usage.c_str());
    return 2;
  }
  const char* given = std::getenv("WEFT_TEST_SEED");
  const unsigned long long seed = given == nullptr ? 1 : std::strtoull(given, nullptr, 10);
  std::printf("WEFT_TEST_SEED=%llu\n", seed);
  World world(seed, /*trace=*/false);
  world.Run(scenario->second);
  _exit(0);
}

}  // namespace
}  // namespace weft::simulation

int main(int count, char** arguments) {
  return weft::simulation::Main(count > 1 ? arguments[1] : "",
                                count > 2 ? std::strtoul(arguments[2], nullptr, 10) : 1);
}
