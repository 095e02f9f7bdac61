// Completion levels, the default order, fences and triggers.
#include <csignal>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

TEST_P(Conformance, OnlyTheDeliveryLevelWaitsForAReceive) {
  for (const size_t size : {0, 100, 8192}) {
    const Bytes message = Pattern(size, 1);
    ASSERT_OK(a()->Send(to_b_, message, {.context = 3, .level = CompletionLevel::kDelivery}));
    ASSERT_OK(a()->Send(to_b_, message, {.context = 2, .level = CompletionLevel::kTransmit}));
    ASSERT_OK(a()->Send(to_b_, message, {.context = 1, .level = CompletionLevel::kInject}));
    EXPECT_EQ(Next(a()).context + Next(a()).context, 3);
    Settle();
    ASSERT_TRUE(a().done.empty());
    Bytes into(size);
    ASSERT_OK(b()->Receive(into));
    const Completion delivered = Next(a());
    EXPECT_OK(delivered.status);
    EXPECT_EQ(delivered.context, 3);
    EXPECT_TRUE(HasPattern(into, 1));
    for (int i = 0; i < 2; ++i) ASSERT_OK(b()->Receive(into));
    for (int i = 0; i < 3; ++i) EXPECT_OK(Next(b()).status);
  }
}

TEST_P(Conformance, ADeliveredNotificationHasBeenCounted) {
  CompletionCounter noticed = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(b()->Bind(noticed, Classes::kRemoteWrite));
  const Bytes source = Pattern(8, 1);
  uint64_t count = 0;
  for (const Exposure exposure : {Exposure::kRegion, Exposure::kGrant}) {
    const Window window = Expose(exposure, 8);
    b().polling = false;
    ASSERT_OK(
        a()->Write(window.At(0), source, window.Noticed({.level = CompletionLevel::kDelivery})));
    PollUntil([&] { return HasPattern(window.bytes, 1); });
    Settle();
    ASSERT_TRUE(a().done.empty());
    b().polling = true;
    EXPECT_OK(Next(a()).status);
    EXPECT_EQ(noticed.Read(), ++count);
  }
}

TEST_P(BetweenNodes, WhatCompletedAsTransmittedOutlivesItsNode) {
  Exchange(a(), b());
  far().Freeze();
  const Bytes message = Pattern(100, 1);
  ASSERT_OK(a()->Send(to_b_, message, {.context = 2, .level = CompletionLevel::kTransmit}));
  ASSERT_OK(a()->Send(to_b_, message, {.context = 1}));
  EXPECT_EQ(Next(a()).context, 1);
  EXPECT_TRUE(Fails(a()->Wait(std::chrono::milliseconds(20)).status, ErrorCode::kTimedOut));
  far().Thaw();
  EXPECT_EQ(Next(a()).context, 2);
  near().Stop(SIGKILL);
  a().polling = false;
  Bytes into(100);
  ASSERT_OK(b()->Receive(into));
  EXPECT_OK(Next(b()).status);
  EXPECT_TRUE(HasPattern(into, 1));
  // To close, `a` waits for a gateway that can take its other message.
  near().Start();
}

// Posts writes, reads and additions on the same bytes without waiting, and then a message.
class Ordering : public Conformance {
 protected:
  void ExpectOrder(Party& party, const Window& window, size_t max_size, bool fence) {
    constexpr size_t kRounds = 20;
    SCOPED_TRACE(window.exposure);
    const RmaOptions options{.fence = fence};
    std::vector<Bytes> written;
    std::vector<Bytes> read;
    std::vector<uint64_t> fetched(kRounds);
    const uint64_t zero = 0;
    for (size_t i = 0; i < kRounds; ++i) {
      const size_t size = i % 2 == 1 ? max_size : 8 + random_() % (max_size >> random_() % 10) / 2;
      ASSERT_OK(party->Write(window.At(0), written.emplace_back(Pattern(size, i)), options));
      ASSERT_OK(party->Atomic(window.At(0), {.operand = {&zero, 8}, .result = {&fetched[i], 8}},
                              options));
      ASSERT_OK(party->Read(window.At(0), read.emplace_back(size), options));
    }
    const Bytes last = Pattern(max_size, 99);
    ASSERT_OK(party->Write(window.At(0), last, options));
    ASSERT_OK(party->Send(window.owner, {}, {.fence = fence}));
    ASSERT_OK(b()->Receive({}));
    ASSERT_OK(Next(b()).status);
    EXPECT_TRUE(HasPattern(window.bytes.first(max_size), 99));
    for (size_t i = 0; i < 3 * kRounds + 2; ++i) ASSERT_OK(Next(party).status);
    for (size_t i = 0; i < kRounds; ++i) {
      ASSERT_TRUE(HasPattern(read[i], i)) << i;
      ASSERT_TRUE(HasPattern(std::as_bytes(std::span(&fetched[i], 1)), i)) << i;
    }
  }

  std::mt19937_64 random_{Seed()};
};
INSTANTIATE_TEST_SUITE_P(, Ordering, ::testing::ValuesIn(kPaths),
                         ::testing::PrintToStringParamName());

TEST_P(Ordering, ShortAccessesToRegistrationsKeepTheirOrder) {
  for (const Exposure exposure : kRegistrations) {
    ExpectOrder(a(), Expose(exposure, kMiB), kMaxOrderedBytes, false);
  }
}

TEST_P(Ordering, FencesOrderEverything) {
  for (const Exposure exposure : kExposures) ExpectOrder(a(), Expose(exposure, kMiB), kMiB, true);
}

TEST_P(Ordering, AnOrderedEndpointNeedsNoFences) {
  Party& ordered = Join(near_domain_, {.ordered = true});
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(b(), ordered, exposure, kMiB);
    for (const size_t size : {size_t{512}, kMiB}) ExpectOrder(ordered, window, size, false);
  }
}

TEST_P(Conformance, AtomicsOnOneKindOfTargetKeepTheirOrder) {
  constexpr size_t kCount = 1000;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, 8);
    std::vector<uint64_t> values(kCount);
    std::vector<uint64_t> before(kCount);
    for (size_t i = 0; i < kCount; ++i) {
      values[i] = i + 1;
      ASSERT_OK(a()->Atomic(
          window.At(0),
          {.op = AtomicOp::kWrite, .operand = {&values[i], 8}, .result = {&before[i], 8}}));
    }
    for (size_t i = 0; i < kCount; ++i) ASSERT_OK(Next(a()).status);
    for (size_t i = 0; i < kCount; ++i) ASSERT_EQ(before[i], i) << exposure;
  }
}

TEST_P(Conformance, AFenceHoldsBackOnlyWhatFollowsItToThatPeer) {
  const Window window = Expose(Exposure::kOffsets, 24);
  Party& c = Join(far_domain_);
  const Bytes message = Pattern(kMiB, 1);
  const ConstBuffer word(message.data(), 8);
  ASSERT_OK(a()->Send(to_b_, message, {.context = 1}));
  // An unmatched message holds no access back by itself.
  ASSERT_OK(Outcome(a()->Write(window.At(0), word)));
  ASSERT_OK(a()->Write(window.At(8), word, {.context = 2, .fence = true}));
  ASSERT_OK(a()->Write(window.At(16), word, {.context = 3}));
  ASSERT_OK(a()->Send(to_b_, {}, {.tag = 1, .context = 4}));
  Exchange(a(), c);
  Settle();
  EXPECT_TRUE(a().done.empty() && IsZero(window.bytes.subspan(8)) && !b()->Peek({.tag = 1}).ok());
  ASSERT_OK(a()->Cancel(3));
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kCancelled));

  Bytes into(kMiB);
  ASSERT_OK(b()->Receive(into));
  EXPECT_EQ(Next(a()).context, 1);
  EXPECT_EQ(Next(a()).context + Next(a()).context, 6);
  EXPECT_TRUE(HasPattern(window.bytes.subspan(8, 8), 1) && IsZero(window.bytes.subspan(16)));
}

TEST_P(BetweenNodes, ANotifyingWriteWaitsBehindAFenceOnItsRegion) {
  const Window window = Expose(Exposure::kRegion, 16 * kMiB);
  const Bytes first = Pattern(16 * kMiB, 1);
  const Bytes last = Pattern(8, 2);
  ASSERT_OK(a()->Write(window.At(0), first));
  ASSERT_OK(a()->Write(window.At(0), {first.data(), 8}, {.fence = true}));
  ASSERT_OK(a()->Write(window.At(first.size() - 8), last, window.Noticed({.data = 7})));
  EXPECT_EQ(Next(b()).data, 7);
  for (int i = 0; i < 3; ++i) EXPECT_OK(Next(a()).status);
  EXPECT_TRUE(HasPattern(window.bytes.last(8), 2));
}

TEST_P(Conformance, TriggeredOperationsStartInTheOrderOfTheirThresholds) {
  CompletionCounter counter = near_domain_.CreateCounter().OrThrow();
  uint64_t payload = 0;
  for (const uint64_t threshold : {4, 2, 9, 3, 7, 5}) {
    ASSERT_OK(
        a()->Send(to_b_, {&payload, 8},
                  {.context = threshold, .data = threshold, .trigger = {&counter, threshold}}));
  }
  ASSERT_OK(counter.Add(1));
  Settle();
  EXPECT_FALSE(b()->Peek().ok());
  EXPECT_TRUE(Fails(counter.Close(), ErrorCode::kBusy));
  ASSERT_OK(a()->Cancel(3));
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kCancelled));

  const auto expect_next = [&](uint64_t threshold) {
    uint64_t received = 0;
    ASSERT_OK(b()->Receive({&received, 8}));
    EXPECT_EQ(Next(b()).data, threshold);
    EXPECT_EQ(received, payload);
    EXPECT_EQ(Next(a()).context, threshold);
  };
  payload = 11;
  ASSERT_OK(counter.Add(4));
  for (const uint64_t threshold : {2, 4, 5}) expect_next(threshold);
  payload = 12;
  ASSERT_OK(counter.AddErrors(2));
  expect_next(7);
  // One whose threshold has been reached starts at once.
  ASSERT_OK(a()->Send(to_b_, {&payload, 8}, {.context = 1, .data = 1, .trigger = {&counter, 1}}));
  expect_next(1);
  ASSERT_OK(counter.Set(100));
  expect_next(9);
  EXPECT_OK(counter.Close());
}

TEST_P(Conformance, CompletionsTriggerAChainOfEveryOperation) {
  for (const Exposure exposure : kExposures) {
    SCOPED_TRACE(exposure);
    Party& party = Join(near_domain_, {.own_queue = false});
    CompletionCounter steps = near_domain_.CreateCounter().OrThrow();
    ASSERT_OK(party->Bind(steps, Classes::kAll));
    const Window window = Expose(b(), party, exposure, 8);
    window.word(0) = 100;
    uint64_t value = 0;
    const Buffer word(&value, 8);
    ASSERT_OK(party->Send(window.owner, word, {.trigger = {&steps, 5}}));
    ASSERT_OK(party->Read(window.At(0), word, {.trigger = {&steps, 4}}));
    ASSERT_OK(party->Atomic(window.At(0), {.operand = word}, {.trigger = {&steps, 3}}));
    ASSERT_OK(party->Write(window.At(0), word, {.trigger = {&steps, 2}}));
    ASSERT_OK(party->Receive(word, {.trigger = {&steps, 1}}));
    ASSERT_OK(party->Receive({}, {.tag = 1}));

    uint64_t ball = 21;
    ASSERT_OK(b()->Send(Resolve(b(), party), {&ball, 8}, {.inject = true}));
    ASSERT_OK(b()->Receive({&ball, 8}));
    Settle();
    EXPECT_EQ(value, 0);
    ASSERT_OK(b()->Send(Resolve(b(), party), {}, {.tag = 1, .inject = true}));
    ASSERT_OK(Next(b()).status);
    EXPECT_EQ(ball, 42);
  }
}

}  // namespace
}  // namespace weft::testing
