#include "service/metrics/latency_series.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "dataplane/library/core/stall_watch.h"

namespace weft::metrics {
namespace {

using std::chrono::seconds;

constexpr auto kUdp = static_cast<size_t>(Transport::kUdp);

// The one series that `counts` give.
prometheus::ClientMetric HistogramOf(const Counts& counts) {
  Exposition out;
  AddLatencySeries(counts, {}, out);
  const std::vector<prometheus::MetricFamily> families = std::move(out).Finish();
  EXPECT_EQ(families.at(0).type, prometheus::MetricType::Histogram);
  EXPECT_EQ(families.at(0).metric.size(), 1U);
  return families.at(0).metric.at(0);
}

TEST(LatencySeriesTest, BucketsAddUpAndDoNotFallWithThePage) {
  EndpointCounters page;
  EndpointCounters::Latency& latency = page.latency[kUdp][EndpointCounters::kWrite];
  latency.buckets[1].Set(3);
  latency.buckets[Counts::kLatencyBuckets - 1].Set(2);
  latency.sum_ns.Set(1'500'000'000);
  Counts counts = Counts::Read(page);
  latency.buckets[1].Set(1);
  latency.buckets[2].Set(4);
  latency.sum_ns.Set(0);
  counts.RaiseTo(Counts::Read(page));

  const prometheus::ClientMetric series = HistogramOf(counts);
  EXPECT_EQ(series.label, (Labels{{"op", "write"}, {"transport", "udp"}}));
  const Histogram& histogram = series.histogram;
  EXPECT_EQ(histogram.sample_count, 9U);
  EXPECT_EQ(histogram.sample_sum, 1.5);
  EXPECT_EQ(histogram.bucket[0].cumulative_count, 0U);
  EXPECT_EQ(histogram.bucket[1].cumulative_count, 3U);
  EXPECT_EQ(histogram.bucket[1].upper_bound, 4e-6);
  EXPECT_EQ(histogram.bucket[2].cumulative_count, 7U);
  EXPECT_EQ(histogram.bucket.back().cumulative_count, 9U);
  EXPECT_TRUE(std::isinf(histogram.bucket.back().upper_bound));
}

TEST(LatencySeriesTest, HugeBucketsDoNotWrap) {
  constexpr uint64_t kMost = std::numeric_limits<uint64_t>::max();
  Counts counts;
  counts.Add(Counts::Latency(kUdp, 0, 0), kMost - 1);
  counts.Add(Counts::Latency(kUdp, 0, 1), 5);
  EXPECT_EQ(HistogramOf(counts).histogram.sample_count, kMost);
}

// From the library's watch to the gateway's series.
class StallTest : public testing::Test {
 protected:
  using Stall = std::pair<std::string, double>;

  PeerState& AddBusyPeer(std::string name) {
    PeerState& peer = *peers_.emplace_back(std::make_unique<PeerState>());
    peer.name = std::move(name);
    peer.unfinished_sends = 1;
    Tick();
    return peer;
  }
  Instant Tick(Duration later = {}) { return watch_.Tick(now_ += later, peers_); }
  void Wait(int count) {
    for (int i = 0; i < count; ++i) Tick(seconds(1));
  }

  Stall Exported() const {
    Exposition out;
    AddStallSeries(report_, {}, out);
    const std::vector<prometheus::MetricFamily> families = std::move(out).Finish();
    if (families.empty()) return {};
    const prometheus::ClientMetric& series = families[0].metric.at(0);
    return {series.label.at(0).value, series.gauge.value};
  }

  StallReport report_;
  StallWatch watch_{report_};
  std::vector<std::unique_ptr<PeerState>> peers_;
  Instant now_ = Instant() + seconds(1000);
};

TEST_F(StallTest, TheLongestIsReportedUntilItEnds) {
  PeerState& first = AddBusyPeer("f/d/the-first");
  EXPECT_EQ(Exported(), Stall());
  Wait(3);
  AddBusyPeer("f/d/next");
  Wait(2);
  EXPECT_EQ(Exported(), Stall("f/d/the-first", 5));
  watch_.OnFinished(first);
  EXPECT_EQ(Exported(), Stall());
  Wait(1);
  EXPECT_EQ(Exported(), Stall("f/d/next", 3));
}

TEST_F(StallTest, APeerThatIsAlwaysBusyButFinishesSomeIsNotStalled) {
  PeerState& peer = AddBusyPeer("f/d/e");
  for (int i = 0; i < 5; ++i) {
    watch_.OnFinished(peer);
    Wait(1);
    EXPECT_EQ(Exported(), Stall());
  }
}

TEST_F(StallTest, TimeThatTheProgramIsAwayDoesNotCount) {
  AddBusyPeer("f/d/e");
  Wait(2);
  Tick(seconds(600));
  EXPECT_EQ(Exported(), Stall("f/d/e", 2));
}

TEST_F(StallTest, OnlyAnEndpointWithUnfinishedOperationsIsWoken) {
  PeerState& peer = AddBusyPeer("f/d/e");
  EXPECT_EQ(Tick(), now_ + seconds(1));
  peer.unfinished_sends = 0;
  EXPECT_EQ(Tick(), kNever);
}

TEST_F(StallTest, ANameIsCutAndMadeAscii) {
  AddBusyPeer("\xff\n" + std::string(1000, 'x'));
  Wait(1);
  EXPECT_EQ(Exported().first, "??" + std::string(StallReport::kNameBytes - 2, 'x'));
}

}  // namespace
}  // namespace weft::metrics
