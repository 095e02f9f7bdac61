#include <gtest/gtest.h>

#include <vector>

#include "service/bench/end/histogram.h"
#include "service/bench/end/pattern.h"
#include "service/bench/plan.h"
#include "tests/support/seed.h"

namespace weft::bench {
namespace {

TEST(HistogramTest, PercentilesAreNeverBelowTheTruthAndWithinAPercentOfIt) {
  std::mt19937_64 random(testing::Seed());
  Histogram histogram;
  std::vector<Duration> samples(10'000);
  for (Duration& sample : samples) {
    sample = Duration(random() >> (20 + random() % 44));
    histogram.Add(sample);
  }
  std::ranges::sort(samples);
  for (size_t rank = 1; rank <= samples.size(); rank += 11) {
    const Duration truth = samples[rank - 1];
    const Duration found = histogram.Percentile((static_cast<double>(rank) - 0.5) / 10'000);
    ASSERT_GE(found, truth);
    ASSERT_LE(found, truth + truth / 100);
  }
  EXPECT_EQ(histogram.min(), samples.front());
  EXPECT_EQ(histogram.max(), samples.back());
  EXPECT_EQ(histogram.Percentile(1), samples.back());
}

TEST(PatternTest, AnyWrongByteAndAnyOtherSeedAreNoticed) {
  std::vector<std::byte> bytes(61);
  FillWithPattern(bytes, 7);
  EXPECT_TRUE(HoldsPattern(bytes, 7));
  EXPECT_FALSE(HoldsPattern(bytes, 8));
  for (std::byte& byte : bytes) {
    byte ^= std::byte{0x10};
    EXPECT_FALSE(HoldsPattern(bytes, 7));
    byte ^= std::byte{0x10};
  }
}

TEST(PlanTest, LatencyIsOneWayAndRatesArePerSecond) {
  const v1::BenchmarkResult result = ToResult({.size = 1000,
                                               .p50 = Duration(600),
                                               .streamed = 500,
                                               .stream_time = std::chrono::milliseconds(250)});
  EXPECT_EQ(result.latency().p50_nanoseconds(), 300U);
  EXPECT_EQ(result.stream().messages_per_second(), 2000U);
  EXPECT_EQ(result.stream().bytes_per_second(), 2'000'000U);
}

TEST(PlanTest, AHostTakesTheLongestBenchmarkAndNothingBeyondIt) {
  v1::RunBenchmarkRequest longest;
  longest.add_sizes_bytes(kMaxMessageBytes);
  longest.mutable_duration()->set_seconds(150);
  const v1::HostBenchmarkRequest ask = AskToFollow("f", PlanBenchmark(longest).value(), {});
  EXPECT_TRUE(PlanFollowing(ask).ok());

  using Ask = v1::HostBenchmarkRequest;
  const std::vector<void (*)(Ask&)> changes = {
      [](Ask& bad) { bad.set_version(kVersion + 1); },
      [](Ask& bad) { bad.set_leader_address("short"); },
      [](Ask& bad) { bad.set_largest_size_bytes(0); },
      [](Ask& bad) { bad.set_largest_size_bytes(kMaxMessageBytes + 1); },
      [](Ask& bad) { bad.clear_time_limit(); },
      [](Ask& bad) { bad.mutable_time_limit()->set_nanos(1); },
      [](Ask& bad) { bad.mutable_time_limit()->set_seconds(INT64_MAX); },
      [](Ask& bad) { bad.mutable_time_limit()->set_seconds(INT64_MIN); }};
  for (const auto change : changes) {
    Ask bad = ask;
    change(bad);
    EXPECT_FALSE(PlanFollowing(bad).ok()) << bad.DebugString();
  }
}

}  // namespace
}  // namespace weft::bench
