// All times here are virtual. WEFT_SEED=N repeats one random run; WEFT_SEEDS=N makes that many.
#include "tests/simulation/simulation.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

namespace weft::simulation {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using ::testing::ElementsAre;
using ::testing::IsEmpty;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::strtoull(text, nullptr, 10);
}

Path RandomPath(std::mt19937_64& random) {
  const auto pick = [&]<typename T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  return {.delay = pick({5us, 50us, 2000us}),
          .jitter = pick({0us, 0us, 30us, 3000us}),
          .loss = pick({0.0, 0.01, 0.05, 0.3}),
          .burst_loss = pick({0.0, 0.0, 0.05}),
          .duplication = pick({0.0, 0.02, 0.5}),
          .blocking = pick({0.0, 0.0, 0.1}),
          .bytes_per_ns = pick({0.1, 3.0}),
          .queue_bytes = pick({64 * kKiB, 8 * kMiB}),
          .largest_datagram = pick({SIZE_MAX, SIZE_MAX, size_t{1472}, size_t{700}}),
          .device_limit = pick({SIZE_MAX, SIZE_MAX, size_t{1372}}),
          .cut = random() % 10 == 0};
}

// It reorders and pushes back, but loses nothing.
Path RandomReliablePath(std::mt19937_64& random) {
  const Path path = RandomPath(random);
  return {.delay = path.delay,
          .jitter = path.jitter,
          .blocking = path.blocking,
          .bytes_per_ns = path.bytes_per_ns,
          .queue_bytes = kGiB};
}

void DoSomething(Simulation& sim, std::mt19937_64& random,
                 Path (*new_path)(std::mt19937_64&) = RandomPath) {
  Node& node = random() % 2 == 0 ? sim.left : sim.right;
  switch (random() % 8) {
    case 0:
      return node.QueueMessages(random() % 2000, 40);
    case 1:
      return node.QueueMessages(random() % 16, kMaxMessageSize);
    case 2:
      node.StartPull(random() % kMiB, random() % (2 * kMiB));
      return;
    case 3:
      for (int i = 0; i < 40; ++i)
        node.StartPull(random() % kMiB, random() % 3 * (random() % 3000));
      return;
    case 4:
      node.StartPull(0, random() % (2 * kMiB), kMissingSource);
      return;
    case 5:
      if (!node.pulls.empty()) node.CancelPull(node.pulls.size());
      return;
    case 6:
      node.paused_until = sim.now + Duration(random() % 5'000'000);
      return;
    default:
      node.link.path() = new_path(random);
  }
}

TEST(SimulationTest, RandomTrafficSurvivesRandomNetworks) {
  const uint64_t first = FromEnvironment("WEFT_SEED", 1);
  const uint64_t count = FromEnvironment("WEFT_SEEDS", std::getenv("WEFT_SEED") ? 1 : 150);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(testing::Message() << "WEFT_SEED=" << seed);
    std::mt19937_64 random(seed);
    Simulation sim(seed, RandomPath(random), seed % 3 == 0 ? 8972 : seed % 7 == 0 ? 65000 : 1472);
    for (int step = 0; step < 40; ++step) {
      DoSomething(sim, random);
      sim.RunFor(step % 16 == 15 ? 1200ms : Duration(random() % 500'000));
    }
    sim.left.link.path().cut = sim.right.link.path().cut = false;
    ASSERT_THAT(sim.Finish(), IsEmpty());
    for (const Node* node : {&sim.left, &sim.right}) {
      ASSERT_EQ(node->counters.rejected_packets.Get(), 0);
      for (const auto& [id, pull] : node->pulls) {
        if (pull.cancelled) continue;
        const bool missing = pull.source.name[0] == kMissingSource;
        ASSERT_EQ(pull.result, missing ? ErrorCode::kInvalidKey : ErrorCode::kOk) << id;
      }
    }
  }
}

Path RandomHostilePath(std::mt19937_64& random) {
  Path path = RandomPath(random);
  path.tampering = path.replay = 0.1;
  return path;
}

TEST(SealedTest, RandomTrafficSurvivesTamperingReplaysAndRandomNetworks) {
  const uint64_t first = FromEnvironment("WEFT_SEED", 1);
  const uint64_t count = FromEnvironment("WEFT_SEEDS", std::getenv("WEFT_SEED") ? 1 : 40);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(testing::Message() << "WEFT_SEED=" << seed);
    std::mt19937_64 random(seed);
    Simulation sim(seed, RandomHostilePath(random),
                   seed % 3 == 0   ? 8972
                   : seed % 7 == 0 ? 65000
                                   : 1472);
    sim.Seal();
    for (int step = 0; step < 40; ++step) {
      DoSomething(sim, random, RandomHostilePath);
      sim.RunFor(step % 16 == 15 ? 1200ms : Duration(random() % 500'000));
    }
    sim.left.link.path().cut = sim.right.link.path().cut = false;
    ASSERT_THAT(sim.Finish(), IsEmpty());
    for (const Node* node : {&sim.left, &sim.right}) {
      ASSERT_EQ(node->counters.rejected_packets.Get(), 0);
      ASSERT_LE(node->counters.packets_received.Get(), node->peer->counters.packets_sent.Get());
      ASSERT_GT(node->counters.forged_packets.Get(), 0);
    }
  }
}

TEST(SealedTest, ReorderingAndReplaysAreNotTakenForForgeries) {
  Simulation sim(1, {.jitter = 300us, .replay = 1});
  sim.Seal();
  sim.left.StartPull(0, 4 * kMiB);
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_TRUE(
      sim.RunUntil([&] { return sim.left.counters.duplicate_packets.Get() > 4 * kMiB / 1472; }));
  EXPECT_LE(sim.left.counters.packets_received.Get(), sim.right.counters.packets_sent.Get());
  EXPECT_EQ(sim.left.counters.forged_packets.Get(), 0);
}

TEST(SealedTest, NothingPassesBetweenEndsWithDifferentSecrets) {
  Simulation sim(1);
  sim.Seal("one", "another");
  sim.left.QueueMessages(10, 100);
  sim.RunFor(5s);
  EXPECT_EQ(sim.right.counters.packets_received.Get(), 0);
  EXPECT_GT(sim.right.counters.forged_packets.Get(), 0);
  EXPECT_GE(sim.now - sim.right.connection->last_heard(), 5s);
}

TEST(SealedTest, TheSealFitsWithinThePathsMtu) {
  for (const size_t limit : {528, 1031, 1472, 8972}) {
    Simulation sim(1, {.largest_datagram = limit}, 8972);
    sim.Seal();
    sim.RunFor(500ms);
    sim.left.StartPull(0, 4 * kMiB);
    sim.RunFor(500ms);
    EXPECT_THAT(sim.Finish(), IsEmpty());
    EXPECT_EQ(sim.right.counters.datagram_size.Get(), limit - kSealSize);
  }
}

TEST(ReliableLinkTest, RandomTrafficArrivesWithNothingSentTwice) {
  const uint64_t first = FromEnvironment("WEFT_SEED", 1);
  const uint64_t count = FromEnvironment("WEFT_SEEDS", std::getenv("WEFT_SEED") ? 1 : 60);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(testing::Message() << "WEFT_SEED=" << seed);
    std::mt19937_64 random(seed);
    Simulation sim(seed, RandomReliablePath(random), 8928, /*reliable=*/true);
    for (int step = 0; step < 40; ++step) {
      DoSomething(sim, random, RandomReliablePath);
      sim.RunFor(step % 16 == 15 ? 1200ms : Duration(random() % 500'000));
    }
    ASSERT_THAT(sim.Finish(), IsEmpty());
    for (const Node* node : {&sim.left, &sim.right}) {
      ASSERT_EQ(node->counters.tail_probes.Get(), 0);
      ASSERT_LT(sim.now - node->connection->last_acknowledged(), 2s);
      for (const auto& [id, pull] : node->pulls) {
        if (pull.cancelled) continue;
        const bool missing = pull.source.name[0] == kMissingSource;
        ASSERT_EQ(pull.result, missing ? ErrorCode::kInvalidKey : ErrorCode::kOk) << id;
      }
    }
  }
}

TEST(ReliableLinkTest, OnlyTheReceiversWindowLimitsTheSender) {
  Simulation sim(1, {.delay = 100ms}, 8928, /*reliable=*/true);
  sim.left.StartPull(0, 32 * kMiB);
  sim.RunFor(250ms);  // The slices have arrived, and nothing can have come back.
  EXPECT_EQ(sim.right.bytes_served, 4 * kMiB);
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_LT(sim.right.link.counters().bytes_sent.Get(), 32 * kMiB + 32 * kMiB / 100);
}

TEST(ReliableLinkTest, SilenceCausesOnlyHeartbeats) {
  Simulation sim(1, {.cut = true}, 8928, /*reliable=*/true);
  sim.left.QueueMessages(1, 100);
  sim.RunFor(3500ms);
  EXPECT_EQ(sim.left.link.counters().datagrams_sent.Get(), 4);
  EXPECT_FALSE(sim.left.connection->all_acknowledged());
}

// Pulls 96 MiB, and returns the share of the bottleneck's rate that it achieved.
double Utilisation(Simulation& sim) {
  const Instant start = sim.now;
  for (int i = 0; i < 96; ++i) sim.left.StartPull(i * kKiB, kMiB);
  EXPECT_THAT(sim.Finish(), IsEmpty());
  const auto elapsed_ns = static_cast<double>((sim.now - start).count());
  return 96.0 * kMiB / elapsed_ns / sim.right.link.path().bytes_per_ns;
}

double LossRate(const Node& sender) {
  return static_cast<double>(sender.counters.packets_retransmitted.Get()) /
         static_cast<double>(sender.counters.packets_sent.Get());
}

TEST(CongestionTest, FillsACleanPathWithoutRetransmitting) {
  Simulation sim(1);
  EXPECT_GT(Utilisation(sim), 0.93);
  EXPECT_EQ(LossRate(sim.right), 0);
  EXPECT_EQ(sim.right.bytes_served, 96 * kMiB);
}

TEST(CongestionTest, RandomLossCostsLittle) {
  for (const Path& path : {Path{.loss = 0.01}, Path{.loss = 0.05}, Path{.burst_loss = 0.05}}) {
    Simulation sim(1, path);
    EXPECT_GT(Utilisation(sim), 0.75) << path.loss << " " << path.burst_loss;
    EXPECT_LT(LossRate(sim.right), 0.07);
    EXPECT_EQ(sim.right.bytes_served, 96 * kMiB);
  }
}

TEST(CongestionTest, BacksOffAtANarrowBottleneck) {
  for (const size_t queue : {64 * kKiB, 512 * kKiB}) {
    Simulation sim(1, {.bytes_per_ns = 0.125, .queue_bytes = queue});
    EXPECT_GT(Utilisation(sim), 0.85) << queue;
    EXPECT_LT(LossRate(sim.right), 0.03) << queue;
    EXPECT_LT(sim.right.counters.congestion_window_bytes.Get(), 2 * queue);
  }
}

TEST(RecoveryTest, ReorderingIsNotTakenForLoss) {
  Simulation sim(1, {.jitter = 50us});
  EXPECT_GT(Utilisation(sim), 0.75);
  EXPECT_LT(LossRate(sim.right), 0.01);
}

TEST(RecoveryTest, ADescheduledPeerCausesNoRetransmission) {
  Simulation sim(1);
  sim.left.StartPull(0, 32 * kMiB);
  for (int i = 0; i < 10; ++i) {
    sim.RunFor(500us);
    sim.left.paused_until = sim.now + 8ms;
    sim.RunFor(8ms);
  }
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_GT(sim.right.counters.tail_probes.Get(), 0);
  EXPECT_EQ(sim.right.counters.packets_retransmitted.Get(), 0);
}

TEST(RecoveryTest, ALostLastMessageIsRepairedWithinAMillisecond) {
  Simulation sim(1);
  sim.RunFor(10ms);
  sim.left.QueueMessages(1, 100);
  sim.RunFor(2us);
  ASSERT_EQ(sim.left.link.Intercept().size(), 1);
  EXPECT_TRUE(sim.RunUntil([&] { return sim.right.messages_received == 1; }, 1ms));
}

TEST(RecoveryTest, TrafficResumesAfterALongPartition) {
  Simulation sim(1);
  sim.left.QueueMessages(300, kMaxMessageSize);
  sim.right.StartPull(0, 16 * kMiB);
  sim.RunFor(1ms);
  sim.SetPaths({.cut = true});
  sim.RunFor(30min);  // Long enough for unanswered pings to fill the record of packets in flight.
  EXPECT_GT(sim.now - sim.left.connection->last_heard(), 29min);
  sim.SetPaths({});
  const Instant healed = sim.now;
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_LT(sim.now - healed, 1s);
}

TEST(MessageTest, APingPongCostsOneDatagramEachWay) {
  Simulation sim(1);
  sim.RunFor(10ms);
  const uint64_t before = sim.left.counters.packets_sent.Get();
  ASSERT_EQ(sim.right.counters.packets_sent.Get(), before);
  sim.left.after_message = [&] { sim.left.QueueMessages(1, 8); };
  sim.right.after_message = [&] { sim.right.QueueMessages(1, 8); };
  sim.left.QueueMessages(1, 8);
  ASSERT_TRUE(sim.RunUntil([&] { return sim.right.messages_received == 1000; }));
  EXPECT_EQ(sim.left.counters.packets_sent.Get() - before, 1000);
  EXPECT_EQ(sim.right.counters.packets_sent.Get() - before, 1000);
}

TEST(MessageTest, AFullQueuePushesBackButLetsPullsThrough) {
  Simulation sim(1, {.cut = true});
  sim.left.QueueMessages(200'000, 40);
  EXPECT_LE(sim.left.connection->queued_position(), kMaxQueuedMessageBytes);
  EXPECT_FALSE(sim.left.connection->SendMessage(SourceMemory().first(41)));
  const uint64_t queued = sim.left.connection->queued_position();
  sim.left.StartPull(0, 100);
  sim.RunFor(1ms);
  EXPECT_GT(sim.left.connection->queued_position(), queued);
  sim.SetPaths({});
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_EQ(sim.right.messages_received, 200'000);
}

TEST(PullTest, AShortPullAndAMessageOvertakeALongPull) {
  Simulation sim(1);
  const PullId long_pull = sim.left.StartPull(0, 32 * kMiB);
  sim.RunFor(1ms);
  const PullId short_pull = sim.left.StartPull(5, 100);
  sim.right.QueueMessages(1, 100);
  EXPECT_TRUE(sim.RunUntil([&] { return sim.left.messages_received == 1; }, 2ms));
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_THAT(sim.left.completion_order, ElementsAre(short_pull, long_pull));
}

TEST(PullTest, MorePullsThanSliceSlotsAllEnd) {
  Simulation sim(1, {.loss = 0.02});
  for (int i = 0; i < 5000; ++i) sim.left.StartPull(i, i % 700);
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_EQ(sim.left.completion_order.size(), 5000);
}

TEST(PullTest, ARangePartlyOutOfBoundsWritesNothing) {
  Simulation sim(1);
  sim.left.before_pull_data = [](PullId) { return ErrorCode::kInternal; };
  sim.left.StartPull(1, SourceMemory().size());
  sim.left.StartPull(0, 5 * kGiB);
  sim.left.StartPull(UINT64_MAX, 2);
  sim.left.StartPull(SourceMemory().size() + 1, 0);
  EXPECT_THAT(sim.Finish(), IsEmpty());
  for (const auto& [id, pull] : sim.left.pulls) EXPECT_EQ(pull.result, ErrorCode::kOutOfRange);
}

TEST(PullTest, ASourceThatVanishesFailsThePull) {
  Simulation sim(1);
  const PullId id = sim.left.StartPull(0, 32 * kMiB);
  sim.RunFor(2ms);
  sim.right.source_error = ErrorCode::kPeerGone;
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_EQ(sim.left.pulls[id].result, ErrorCode::kPeerGone);
}

TEST(PullTest, BadMemoryAtEitherEndFailsOnlyItsPull) {
  Simulation sim(1);
  sim.right.unreadable = {20 * kMiB, 21 * kMiB};
  const PullId bad_source = sim.left.StartPull(18 * kMiB, 4 * kMiB);
  const PullId bad_destination = sim.left.StartPull(0, 4 * kMiB);
  const PullId good = sim.left.StartPull(0, 4 * kMiB);
  sim.left.before_pull_data = [&](PullId id) {
    return id == bad_destination ? ErrorCode::kInvalidKey : ErrorCode::kOk;
  };
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_EQ(sim.left.pulls[bad_source].result, ErrorCode::kDataLoss);
  EXPECT_EQ(sim.left.pulls[bad_destination].result, ErrorCode::kInvalidKey);
  EXPECT_EQ(sim.left.pulls[good].result, ErrorCode::kOk);
}

TEST(PullTest, CancellingFromTheHandlerStopsTheSource) {
  Simulation sim(1);
  sim.left.StartPull(0, 32 * kMiB);
  sim.left.before_pull_data = [&](PullId id) {
    sim.left.CancelPull(id);
    return ErrorCode::kOk;
  };
  sim.RunFor(100ms);
  EXPECT_THAT(sim.Finish(), IsEmpty());
  EXPECT_LT(sim.right.bytes_served, kMiB);
}

TEST(PullTest, PullersShareTheLinksRoom) {
  Simulation sim(1);
  for (int others = 0; others < 15; ++others) sim.left.resources.AddPuller();
  sim.right.link.path().cut = true;
  sim.left.StartPull(0, 32 * kMiB);
  sim.RunFor(1ms);
  sim.right.link.path().cut = false;
  sim.left.before_pull_data = [&](PullId) {
    EXPECT_LE(sim.right.bytes_served, sim.left.counters.bytes_received.Get() + 256 * kKiB);
    return ErrorCode::kOk;
  };
  EXPECT_TRUE(sim.RunUntil([&] { return sim.left.is_done(); }));
}

TEST(PathMtuTest, FindsTheLargestSizeThatWorks) {
  for (const size_t limit : {512, 1000, 1372, 1472, 1480, 4000, 8972}) {
    for (const Path& path : {Path{.largest_datagram = limit}, Path{.device_limit = limit}}) {
      Simulation sim(1, path, 8972);
      sim.left.StartPull(0, kMiB);
      sim.RunFor(500ms);
      EXPECT_THAT(sim.Finish(), IsEmpty());
      EXPECT_EQ(sim.right.counters.datagram_size.Get(), limit);
    }
  }
}

TEST(PathMtuTest, FollowsThePathDownAndUpAgain) {
  Simulation sim(1, {}, 8972);
  sim.left.StartPull(0, 16 * kMiB);
  sim.right.QueueMessages(150, kMaxMessageSize);
  sim.RunFor(1ms);
  ASSERT_EQ(sim.right.counters.datagram_size.Get(), 8972);
  sim.SetPaths({.largest_datagram = 1300});
  sim.RunFor(500ms);
  EXPECT_TRUE(sim.left.is_done() && sim.right.is_done());
  EXPECT_EQ(sim.right.counters.datagram_size.Get(), 1300);
  EXPECT_EQ(sim.right.counters.black_holes.Get(), 1);

  sim.SetPaths({});
  for (int i = 0; i < 4; ++i) {
    sim.right.QueueMessages(1, 8);
    sim.RunFor(20s);
  }
  EXPECT_EQ(sim.right.counters.datagram_size.Get(), 8972);
  EXPECT_THAT(sim.Finish(), IsEmpty());
}

TEST(PathMtuTest, GetsPastAFilterThatSeesBurstsWhole) {
  Simulation sim(1, {.largest_burst = 1400});
  sim.left.StartPull(0, 4 * kMiB);
  EXPECT_TRUE(sim.RunUntil([&] { return sim.left.is_done(); }, 500ms));
  EXPECT_THAT(sim.Finish(), IsEmpty());
}

TEST(LivenessTest, HeartbeatsShowWhichDirectionIsCut) {
  Simulation sim(1);
  sim.RunFor(60s);
  EXPECT_LT(sim.left.counters.packets_sent.Get(), 130);
  EXPECT_LT(sim.now - sim.left.connection->last_acknowledged(), 2s);
  sim.left.link.path().cut = true;
  sim.RunFor(10s);
  EXPECT_LT(sim.now - sim.left.connection->last_heard(), 2s);
  EXPECT_GE(sim.now - sim.left.connection->last_acknowledged(), 9s);
  EXPECT_GE(sim.now - sim.right.connection->last_heard(), 9s);
}

TEST(LivenessTest, GoodbyeCarriesItsReasonAndTheLastAcknowledgement) {
  for (const GoodbyeReason reason : {GoodbyeReason::kClosing, GoodbyeReason::kRestarting}) {
    Simulation sim(1);
    sim.RunFor(10ms);
    sim.right.QueueMessages(1, 8);
    ASSERT_TRUE(sim.RunUntil([&] { return sim.left.messages_received == 1; }));
    sim.left.connection->SayGoodbye(reason, sim.left.link, {});
    sim.RunFor(1ms);
    EXPECT_EQ(sim.left.connection->state(), ConnectionState::kClosed);
    EXPECT_EQ(sim.right.connection->state(), reason == GoodbyeReason::kClosing
                                                 ? ConnectionState::kPeerClosed
                                                 : ConnectionState::kPeerRestarting);
    EXPECT_TRUE(sim.right.connection->all_acknowledged());
    EXPECT_FALSE(sim.right.connection->SendMessage({}));
    EXPECT_EQ(sim.right.connection->NextDeadline(), kNever);
  }
}

TEST(LivenessTest, AKilledPeerGivesAllBackAndItsSuccessorResets) {
  Simulation sim(1, {.loss = 0.05});
  for (Node* node : {&sim.left, &sim.right}) {
    node->QueueMessages(1000, kMaxMessageSize);
    node->StartPull(0, 32 * kMiB);
  }
  sim.RunFor(500us);
  ASSERT_GT(sim.right.resources.blocks_in_use(), 0);
  sim.right.connection.reset();
  EXPECT_EQ(sim.right.resources.blocks_in_use(), 0);
  EXPECT_EQ(sim.right.resources.pullers(), 0);
  EXPECT_TRUE(
      sim.RunUntil([&] { return sim.left.connection->state() == ConnectionState::kReset; }, 10ms));
}

}  // namespace
}  // namespace weft::simulation
