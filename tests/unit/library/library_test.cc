#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <numeric>

#include "dataplane/base/fifo.h"
#include "dataplane/base/pool.h"
#include "dataplane/library/channel/credit_pool.h"
#include "dataplane/library/messages/matcher.h"
#include "tests/support/seed.h"

namespace weft {
namespace {

bool Takes(const Op& receive, const Unexpected& message) {
  return (receive.tag | receive.ignore) == (message.arrival.tag | receive.ignore) &&
         (receive.peer == kAnyPeer || receive.peer == message.arrival.peer);
}

// Checks that the matcher chose the first of `waiting` that fits, and removes it.
template <typename T, typename Fits>
bool ExpectFirstFit(const T* chosen, std::list<T>& waiting, Fits fits) {
  const auto first = std::find_if(waiting.begin(), waiting.end(), fits);
  EXPECT_EQ(chosen, first == waiting.end() ? nullptr : &*first);
  if (first != waiting.end()) waiting.erase(first);
  return chosen != nullptr;
}

TEST(MatcherTest, AgreesWithTwoPlainLists) {
  std::mt19937_64 random(testing::Seed());
  Matcher matcher;
  std::list<Op> receives;
  std::list<Unexpected> messages;
  for (int step = 0; step < 20'000 && !HasFailure(); ++step) {
    const uint64_t tag = (random() % 40) << (random() % 2 * 40);
    const Peer peer{static_cast<uint32_t>(random() % 3), 1};
    // Each side leads in turn, so that both queues grow long.
    if (random() % 10 < (step / 1000 % 2 == 0 ? 7U : 3U)) {
      Op receive{.peer = random() % 2 == 0 ? kAnyPeer : peer,
                 .tag = tag,
                 .ignore = random() % 4 == 0 ? random() % 64 : 0};
      const auto fits = [&](const Unexpected& message) { return Takes(receive, message); };
      Unexpected* found = matcher.FindMessage(receive);
      if (found != nullptr) matcher.RemoveMessage(*found);
      if (!ExpectFirstFit(found, messages, fits)) {
        matcher.AddReceive(receives.emplace_back(std::move(receive)));
      }
    } else {
      const Unexpected message{.arrival = {.tag = tag, .peer = peer}};
      const auto fits = [&](const Op& receive) { return Takes(receive, message); };
      if (!ExpectFirstFit(matcher.TakeReceive(peer, tag), receives, fits)) {
        matcher.AddMessage(messages.emplace_back(message));
      }
    }
    EXPECT_EQ(matcher.has_receives(), !receives.empty());
  }
}

TEST(PoolTest, AnIdDoesNotOutliveItsUse) {
  Pool<Op> pool;
  Op& op = pool.Acquire();
  const uint64_t id = op.id;
  EXPECT_EQ(pool.Find(id), &op);
  pool.Release(op);
  EXPECT_EQ(pool.Find(id), nullptr);
  EXPECT_EQ(pool.Find(op.id), nullptr);
  EXPECT_EQ(&pool.Acquire(), &op);
  EXPECT_EQ(pool.Find(id), nullptr);
}

TEST(FifoTest, KeepsOrderWhenItGrowsWhileWrapped) {
  Fifo<int> fifo;
  int appended = 0;
  for (int popped = 0; popped < 100; ++popped) {
    fifo.Append() = appended++;
    fifo.Append() = appended++;
    EXPECT_EQ(fifo.front(), popped);
    fifo.PopFront();
  }
  EXPECT_EQ(fifo.size(), 100);
}

TEST(CreditPoolTest, LatecomersReachAFairShareAndThePoolIsNeverOverdrawn) {
  constexpr uint32_t kBytes = 512 * kKiB;
  CreditPool pool(kBytes);
  std::vector<uint32_t> credits(32);
  for (int round = 0; round < 2; ++round) {
    for (uint32_t& credit : credits) {
      pool.Renew(credit, kBytes / 2);
      EXPECT_LE(std::accumulate(credits.begin(), credits.end(), size_t{0}),
                kBytes + credits.size());
    }
  }
  for (uint32_t& credit : credits) {
    EXPECT_EQ(credit, kBytes / credits.size());
    pool.Surrender(credit);
  }
  pool.Renew(credits[0], kBytes / 2);
  EXPECT_EQ(credits[0], kBytes / 2);
}

TEST(CreditTest, ItGrowsToWhatALongPathHoldsAndNoFurther) {
  constexpr Duration kRoundTrip = std::chrono::milliseconds(10);
  constexpr uint32_t kPathBytes = kMiB;
  CreditPools pools;
  Credit credit(pools);
  Instant now;
  credit.Renew(now, kRoundTrip);
  EXPECT_EQ(credit.bytes(), Credit::kLargestShare);
  for (int trip = 0; trip < 20; ++trip) {
    credit.CountArrived(std::min(credit.bytes(), kPathBytes));
    credit.Renew(now += kRoundTrip, kRoundTrip);
    if (trip < 3) continue;
    EXPECT_GE(credit.bytes(), 2 * kPathBytes);
    EXPECT_LE(credit.bytes(), 4 * kPathBytes);
  }
}

TEST(CreditTest, ASilentSenderKeepsOnlyAShareThatNobodyElseNeeds) {
  CreditPools pools;
  Credit first(pools);
  first.NoteWanted(UINT32_MAX);
  first.Renew({}, {});
  EXPECT_EQ(first.bytes(), Credit::kMost);
  EXPECT_TRUE(first.Lapse());
  EXPECT_FALSE(first.Lapse());
  EXPECT_EQ(first.bytes(), Credit::kLargestShare);

  Credit second(pools);
  Credit third(pools);
  second.Renew({}, {});
  third.Renew({}, {});
  EXPECT_TRUE(first.Lapse());
  EXPECT_EQ(first.bytes(), 0);
}

}  // namespace
}  // namespace weft
