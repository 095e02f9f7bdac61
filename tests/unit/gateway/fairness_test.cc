// The fair queue and the two pacers, each by itself and on a clock that the test moves.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "dataplane/gateway/fairness/pull_pacer.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/fairness/source_pacer.h"

namespace weft::gateway {
namespace {

class FairnessTest : public testing::Test {
 protected:
  static constexpr FabricId kTenant = 1;

  void RunFor(Duration span, FairQueue& queue) {
    for (const Instant end = now_ + span; now_ < end; now_ += std::chrono::microseconds(100)) {
      queue.Poll(now_);
    }
  }

  Instant now_{std::chrono::hours(1)};
  ShareTable shares_;
  const SharePtr domain_ = shares_.OfDomain(kTenant, "d");
  const PeerIdentity peer_ = this;
};

TEST_F(FairnessTest, WeightsDivideTheLink) {
  shares_.SetLinkRate(100 * kMiB);
  shares_.Set({.fabric = kTenant, .domain = "heavy", .weight = 300});
  FairQueueEntry light(domain_);
  FairQueueEntry heavy(shares_.OfDomain(kTenant, "heavy"));
  std::map<const FairQueueEntry*, double> moved;
  for (FairQueueEntry* entry : {&light, &heavy}) {
    entry->serve = [&, entry](Instant /*now*/, uint64_t most) {
      moved[entry] += most;
      shares_.sent().Add(*entry);
      return most;
    };
    shares_.sent().Add(*entry);
  }
  RunFor(std::chrono::seconds(1), shares_.sent());
  EXPECT_NEAR(moved[&light], 25 * kMiB, 1 * kMiB);
  EXPECT_NEAR(moved[&heavy], 75 * kMiB, 1 * kMiB);
}

TEST_F(FairnessTest, ASourceGivesTurnsAtOnceUnlessARateLimitsIt) {
  SourcePacer pacer(shares_.sent(), /*most_requests_of_peer=*/2);
  std::map<RequestId, uint64_t> given;
  const auto ask = [&](RequestId pull, uint64_t bytes) {
    return pacer.OnTurnWanted(peer_, pull, bytes, domain_,
                              [&](RequestId id, uint64_t turn) { given[id] += turn; });
  };
  ASSERT_TRUE(ask(1, kMiB));
  EXPECT_EQ(given[1], kMiB);

  shares_.Set({.fabric = kTenant, .domain = "d", .max_bytes_per_second = kMiB});
  ASSERT_TRUE(ask(2, kMiB) && ask(3, kMiB));
  EXPECT_FALSE(ask(4, kMiB));
  ASSERT_TRUE(ask(3, 0));
  RunFor(std::chrono::milliseconds(500), shares_.sent());
  EXPECT_NEAR(given[2], 512 * kKiB, 64 * kKiB);
  EXPECT_EQ(given[3], 0);
  pacer.OnRouteDown(peer_);
  EXPECT_EQ(pacer.waiting_requests(), 0);
}

class PullPacerTest : public FairnessTest, public PullPacer::Owner {
 protected:
  static constexpr uint64_t kLength = 8 * kKiB;

  void ResumePull(RequestId pull) override { resumed_.push_back(pull); }
  void RequestTurn(RequestId pull, uint64_t bytes) override { requested_[pull] += bytes; }
  uint64_t Allow(RequestId id) {
    return pacer_.Allow(now_, {id, peer_, false, domain_, kLength}, kLength, kLength);
  }

  PullPacer pacer_{shares_.pulled(), shares_.local(), 1 * kMiB, *this};
  std::vector<RequestId> resumed_;
  std::map<RequestId, uint64_t> requested_;
};

TEST_F(PullPacerTest, APullWaitsForItsSourceAndThenForTheQueue) {
  EXPECT_EQ(Allow(1), 0);
  pacer_.Poll();
  EXPECT_EQ(requested_[1], kLength);
  pacer_.OnTurn(/*peer=*/nullptr, 1, kLength);
  shares_.pulled().Poll(now_);
  EXPECT_THAT(resumed_, testing::IsEmpty());

  pacer_.OnTurn(peer_, 1, kLength);
  shares_.pulled().Poll(now_);
  EXPECT_THAT(resumed_, testing::ElementsAre(1));
  EXPECT_EQ(Allow(1), kLength);
}

TEST_F(PullPacerTest, DomainsDivideALongPathByTheirWeights) {
  constexpr uint64_t kInPath = 16 * kMiB;
  shares_.Set({.fabric = kTenant, .domain = "heavy", .weight = 3 * ShareConfig::kDefaultWeight});
  const PacedPull pulls[] = {{1, peer_, false, domain_, kGiB, kInPath},
                             {2, peer_, false, shares_.OfDomain(kTenant, "heavy"), kGiB, kInPath}};
  uint64_t under_way[2] = {};
  for (int turn = 0; turn < 100; ++turn) {
    for (size_t i = 0; i < 2; ++i) {
      under_way[i] += pacer_.Allow(now_, pulls[i], kGiB, kGiB - under_way[i]);
    }
    pacer_.Poll();
    for (const auto& [id, bytes] : std::exchange(requested_, {})) pacer_.OnTurn(peer_, id, bytes);
    shares_.pulled().Poll(now_);
  }
  // A window may be overrun by its last turn.
  EXPECT_THAT(under_way[0], testing::AllOf(testing::Ge(kInPath / 2), testing::Lt(kInPath * 3 / 4)));
  EXPECT_THAT(under_way[1], testing::AllOf(testing::Ge(kInPath * 3 / 2), testing::Lt(2 * kInPath)));
}

TEST_F(PullPacerTest, APeerThatDoesNotPaceIsBelievedUntilItsRouteGoesDown) {
  pacer_.SetPeerPaces(peer_, false);
  EXPECT_EQ(Allow(1), kLength);
  EXPECT_FALSE(pacer_.OnEnded(1));

  pacer_.OnRouteDown(peer_);
  EXPECT_EQ(Allow(2), 0);
  EXPECT_TRUE(pacer_.OnEnded(2));
  EXPECT_TRUE(pacer_.empty());
}

}  // namespace
}  // namespace weft::gateway
