// How connections share a path with each other and with TCP. All times here are virtual.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>

#include "dataplane/transport/path_trial.h"
#include "tests/simulation/dumbbell.h"

namespace weft::simulation {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Gt;
using ::testing::IsEmpty;
using ::testing::Lt;

constexpr double k100Mbit = 0.0125;
constexpr Flooder::Options kPulls;
constexpr Flooder::Options kMessages{.pulls = false, .messages = true};

Path DeepQueue(Duration round_trip = 100us) {
  return {.delay = round_trip / 2, .bytes_per_ns = k100Mbit, .queue_bytes = kMiB};
}

// Lets things settle, and then measures. The figures are printed, for those who tune.
Dumbbell::Measurement Measure(Dumbbell& net, Duration settle, Duration span) {
  net.RunFor(settle);
  Dumbbell::Measurement result = net.RunFor(span);
  std::printf("total %.3f, queue %.2f ms, resent %.4f, shares", result.total, result.queue_p99_ms,
              result.resent);
  for (const double share : result.shares) std::printf(" %.3f", share);
  std::printf("\n");
  return result;
}

TEST(NeighboursTest, AFloodKeepsADeepQueueShort) {
  for (const Duration round_trip : {100us, 20000us}) {
    for (const Flooder::Options& kind : {kPulls, kMessages}) {
      Dumbbell net(DeepQueue(round_trip));
      net.AddFlooder(kind);
      const Dumbbell::Measurement result = Measure(net, 600ms, 1s);
      EXPECT_GT(result.total, 0.95);
      EXPECT_LT(result.queue_p99_ms, 4);
    }
  }
}

TEST(NeighboursTest, LittleWaitsUnsentInTheStreamOfAFlood) {
  Dumbbell net(DeepQueue());
  const Connection& connection = *net.AddFlooder(kMessages).source.connection;
  net.RunFor(200ms);
  // This is the network's queue, the unsent bytes and one message.
  EXPECT_LT(connection.queued_position() - connection.acknowledged_position(), 64 * kKiB);
}

TEST(NeighboursTest, MessagesAndPullsOfOneConnectionGetHalfEach) {
  Dumbbell net(DeepQueue());
  const Node& source = net.AddFlooder({.messages = true}).source;
  net.RunFor(1s);
  EXPECT_NEAR(static_cast<double>(source.bytes_served) / source.counters.bytes_sent.Get(), 0.5,
              0.05);
}

TEST(NeighboursTest, WeightsDivideABottleneck) {
  for (const Duration round_trip : {100us, 4000us}) {
    Dumbbell net(DeepQueue(round_trip));
    net.AddFlooder({.weight = 3});
    net.AddFlooder({.pulls = false, .messages = true});
    EXPECT_THAT(Measure(net, 1s, 1s).shares,
                ElementsAre(DoubleNear(0.75, 0.05), DoubleNear(0.25, 0.05)));
  }
}

TEST(NeighboursTest, AFabricGainsNothingByFloodingManyPeers) {
  Tenant crowded;
  Dumbbell net(DeepQueue());
  net.AddFlooder();
  for (int i = 0; i < 4; ++i) net.AddFlooder({.tenant = &crowded});
  EXPECT_NEAR(Measure(net, 1500ms, 1s).shares[0], 0.5, 0.08);
}

TEST(NeighboursTest, ALateComerGetsItsShareAndNoMore) {
  for (const Duration round_trip : {100us, 10000us}) {
    Dumbbell net(DeepQueue(round_trip));
    net.AddFlooder();
    net.RunFor(700ms);
    net.AddFlooder({.clock_error = 1ms});
    const Dumbbell::Measurement result = Measure(net, 2500ms, 1s);
    EXPECT_THAT(result.shares, Each(DoubleNear(0.5, 0.08)));
    EXPECT_LT(result.queue_p99_ms, 5);
  }
}

TEST(NeighboursTest, TwoSendersWhoseClocksDisagreeStillKeepTheQueueShort) {
  Dumbbell net(DeepQueue());
  net.AddFlooder();
  net.AddFlooder({.clock_error = 200ms});
  const Dumbbell::Measurement result = Measure(net, 2s, 2s);
  EXPECT_THAT(result.shares, Each(Gt(0.15)));
  EXPECT_LT(result.queue_p99_ms, 8);
}

TEST(NeighboursTest, AnIncastSharesTheLinkAndLosesLittle) {
  for (const size_t queue : {128 * kKiB, 4 * kMiB}) {
    Dumbbell net({.delay = 50us, .bytes_per_ns = 4 * k100Mbit, .queue_bytes = queue});
    for (int i = 0; i < 16; ++i) net.AddFlooder();
    const Dumbbell::Measurement result = Measure(net, 600ms, 500ms);
    EXPECT_GT(result.total, 0.95);
    // The smaller queue overflows, and then it is chance who loses a packet.
    const double spread = queue == 4 * kMiB ? 1.5 : 3;
    EXPECT_THAT(result.shares, Each(AllOf(Gt(1 / spread / 16), Lt(spread / 16))));
    EXPECT_LT(result.queue_p99_ms, 5);
    EXPECT_LT(result.resent, 0.03);
  }
}

TEST(NeighboursTest, TcpGetsItsShareOfAShallowQueue) {
  for (const Duration round_trip : {10ms, 20ms}) {
    for (const bool tcp_is_first : {false, true}) {
      Dumbbell net({.delay = round_trip / 2, .bytes_per_ns = k100Mbit, .queue_bytes = 32 * kKiB});
      const auto start = [&](bool tcp) { tcp ? net.AddTcp() : void(net.AddFlooder()); };
      start(tcp_is_first);
      net.RunFor(700ms);
      start(!tcp_is_first);
      const Dumbbell::Measurement result = Measure(net, 2s, 5s);
      EXPECT_THAT(result.shares[1], AllOf(Gt(0.33), Lt(0.67)));
      EXPECT_GT(result.total, 0.85);
    }
  }
}

TEST(NeighboursTest, TcpThatFillsAQueueDoesNotStarveUsAndIsNotMissedWhenItLeaves) {
  for (const size_t queue : {64 * kKiB, 256 * kKiB, 1 * kMiB}) {
    Dumbbell net({.delay = 1ms, .bytes_per_ns = k100Mbit, .queue_bytes = queue});
    net.AddFlooder();
    net.RunFor(700ms);
    net.AddTcp();
    EXPECT_THAT(Measure(net, 3s, 5s).shares, Each(Gt(0.25))) << queue;
    net.RemoveTcp();
    const Dumbbell::Measurement alone = Measure(net, 2500ms, 500ms);
    EXPECT_GT(alone.total, 0.95);
    EXPECT_LT(alone.queue_p99_ms, 4);
  }
}

TEST(NeighboursTest, RandomLossCostsLittleOnALongPath) {
  for (const Flooder::Options& kind : {kPulls, kMessages}) {
    Dumbbell net({.delay = 10ms, .loss = 0.01, .bytes_per_ns = 2 * k100Mbit, .queue_bytes = kMiB});
    net.AddFlooder(kind);
    EXPECT_GT(Measure(net, 500ms, 3s).total, 0.85);
  }
}

// The path holds 10 MB, which takes TCP ten round trips to reach from its first window.
TEST(WindowTest, PullsAndMessagesFillALongPathWithinTenRoundTrips) {
  for (const Flooder::Options& kind : {kPulls, kMessages}) {
    Dumbbell net({.delay = 10ms, .bytes_per_ns = 0.5, .queue_bytes = 16 * kMiB});
    const Flooder& flooder = net.AddFlooder(kind);
    EXPECT_GT(Measure(net, 200ms, 200ms).total, 0.9);
    EXPECT_THAT(flooder.destination.violations, IsEmpty());
    EXPECT_NEAR(Seconds(flooder.source.connection->min_round_trip()), 0.020, 0.0002);
  }
}

TEST(WindowTest, AStreamBorrowsItsWindowFromItsTenantAndGivesItBack) {
  Simulation sim(1, {.delay = 10ms, .loss = 0.001, .bytes_per_ns = 0.5});
  constexpr uint64_t kSpare = 2 * kMiB;
  sim.left.tenant.spare_window_bytes = kSpare;
  sim.right.tenant.spare_window_bytes = kSpare / 8;
  sim.left.QueueMessages(4000, 16 * kKiB);
  const Connection& sender = *sim.left.connection;
  uint64_t most = 0;
  EXPECT_TRUE(sim.RunUntil([&] {
    most = std::max(most, sender.queued_position() - sender.acknowledged_position());
    EXPECT_LE(sim.right.resources.blocks_in_use() * TransportResources::kBlockSize,
              wire::kSureStreamWindow + kSpare / 4);
    return sim.left.is_done();
  }));
  EXPECT_THAT(most, AllOf(Gt(kMaxQueuedMessageBytes), Lt(kMaxQueuedMessageBytes + kSpare + 1)));
  sim.RunFor(3s);
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_EQ(sim.left.tenant.spare_window_bytes, kSpare);
  EXPECT_EQ(sim.right.tenant.spare_window_bytes, kSpare / 8);
}

// Each flow is capped at 5 Gb/s of 20, and they differ in delay by up to five times.
TEST(FlowsTest, AFastConnectionSpreadsAndTakesNoReorderingForLoss) {
  for (const Flooder::Options& kind : {kPulls, kMessages}) {
    Dumbbell net({.bytes_per_ns = 2.5, .bytes_per_ns_of_flow = 0.625, .skew = 12us});
    const Flooder& flooder = net.AddFlooder(kind);
    const Dumbbell::Measurement result = Measure(net, 30ms, 20ms);
    EXPECT_GT(result.total, 0.9);
    EXPECT_EQ(flooder.source.counters.packets_retransmitted.Get(), 0);
    EXPECT_EQ(flooder.source.counters.flows.Get(), kMaxFlows);
  }
}

TEST(FlowsTest, FlowsThatAFirewallDropsCarryNoData) {
  Dumbbell net({.bytes_per_ns = 1, .blocked_flows = ~1U});
  const Flooder& flooder = net.AddFlooder();
  EXPECT_GT(Measure(net, 20ms, 20ms).total, 0.9);
  EXPECT_EQ(flooder.source.counters.packets_retransmitted.Get(), 0);
  EXPECT_EQ(flooder.source.counters.flows.Get(), 1);
}

TEST(FlowsTest, AFlowThatDiesIsLeft) {
  Dumbbell net({.bytes_per_ns = 1});
  Flooder& flooder = net.AddFlooder();
  net.RunFor(20ms);
  flooder.source.link.path().blocked_flows = 1 << 3;
  EXPECT_GT(Measure(net, 100ms, 20ms).total, 0.9);
  EXPECT_EQ(flooder.source.counters.flows.Get(), kMaxFlows - 1);
}

TEST(FlowsTest, ANewConnectionGetsPastStaleFlowsInBothDirections) {
  Simulation sim(1, {.stale_flows = ~0U});
  sim.left.QueueMessages(10, 100);
  sim.right.QueueMessages(10, 100);
  EXPECT_TRUE(sim.RunUntil([&] { return sim.left.is_done() && sim.right.is_done(); }, 2s));
  sim.left.StartPull(0, 4 * kMiB);
  EXPECT_TRUE(sim.RunUntil([&] { return sim.left.is_done(); }, 20ms));
}

TEST(FlowsTest, ATrialGetsPastStaleFlowsInBothDirections) {
  Instant now;
  SimulatedLink links[] = {SimulatedLink(now, 1), SimulatedLink(now, 2)};
  std::vector<PathTrial> trials;
  for (SimulatedLink& link : links) {
    link.path().stale_flows = ~0U;
    const PathTrial::SizedPath path{.link = &link, .datagram_size = PathTrial::kLeastSize};
    trials.emplace_back(1, std::vector{path}, now + 1s);
  }
  for (; now < trials[0].end(); now += 1ms) {
    for (size_t end = 0; end < 2; ++end) {
      trials[end].Poll(now);
      for (IncomingBurst burst : links[1 - end].Receive()) {
        while (const std::optional<PacketRun> run = TakeRun(burst)) trials[end].Receive(*run);
      }
    }
  }
  for (const PathTrial& trial : trials) {
    EXPECT_EQ(trial.paths()[0].progress, PathTrial::Progress::kBothKnow);
  }
}

}  // namespace
}  // namespace weft::simulation
