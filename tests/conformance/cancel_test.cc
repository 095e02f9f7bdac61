// Cancelling operations that have begun. A party that does not poll is, to its peers, a program
// that has stopped.
#include <algorithm>
#include <random>
#include <set>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

// This is more than any path carries before the other side has taken some of it.
constexpr size_t kLongBytes = 40 * kMiB;
// This is too long to go before a receive has matched it.
constexpr size_t kAnnouncedBytes = 2 * kMiB;

class Cancelling : public Conformance {
 protected:
  // Ordinary memory, or else a region's.
  std::span<std::byte> Memory(Domain& domain, bool in_region, size_t size) {
    if (!in_region) return heaps_.emplace_back(size);
    return regions_.emplace_back(domain.CreateRegion(size).OrThrow()).bytes();
  }

  void CancelAndSeeItEnd(Party& party, uint64_t context) {
    ASSERT_OK(party->Cancel(context));
    const Completion done = Next(party);
    EXPECT_TRUE(Fails(done.status, ErrorCode::kCancelled, "the program cancelled it"));
    EXPECT_EQ(done.context, context);
    EXPECT_TRUE(Fails(party->Cancel(context), ErrorCode::kNotFound));
  }

  void ExpectNothingMore() {
    a().polling = b().polling = true;
    Exchange(a(), b());
    Exchange(b(), a());
    Settle();
    EXPECT_TRUE(a().done.empty() && b().done.empty());
  }

  void TearDown() override {
    regions_.clear();
    Conformance::TearDown();
  }

 private:
  std::list<Bytes> heaps_;
  std::list<Region> regions_;
};

TEST_P(Cancelling, ACancelledSendThatNobodyHasSeenLeavesNothingToMatch) {
  for (const std::optional<uint64_t> tag :
       {std::optional<uint64_t>(), std::optional<uint64_t>(7)}) {
    for (const bool in_region : {false, true}) {
      const auto from = Memory(near_domain_, in_region, kAnnouncedBytes);
      ASSERT_OK(a()->Send(to_b_, from, {.tag = tag, .context = 1}));
      Exchange(a(), b());
      CancelAndSeeItEnd(a(), 1);
      Exchange(a(), b());
      EXPECT_TRUE(Fails(b()->Peek({.tag = tag}).status(), ErrorCode::kNotFound));
    }
  }
  ExpectNothingMore();
}

TEST_P(Cancelling, AMatchedReceiveFailsThoughItsSenderStopsOnceItHasCancelled) {
  const Bytes from = Pattern(kLongBytes, 1);
  Bytes into(kLongBytes);
  ASSERT_OK(a()->Send(to_b_, from, {.context = 1}));
  Exchange(a(), b());
  a().polling = false;
  ASSERT_OK(b()->Receive(into));
  ASSERT_OK(a()->Cancel(1));
  EXPECT_TRUE(Fails(Next(b()).status, ErrorCode::kCancelled, a()->name()));
  a().polling = true;
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kCancelled));
  ExpectNothingMore();
}

TEST_P(Cancelling, WhatHasBegunIsSparedOnRequest) {
  const Bytes from = Pattern(kLongBytes, 1);
  Bytes into(kLongBytes);
  ASSERT_OK(a()->Send(to_b_, from, {.context = 1}));
  Exchange(a(), b());
  ASSERT_OK(b()->Receive(into, {.context = 1}));
  ASSERT_OK(b()->Receive({}, {.context = 2}));
  for (Party* party : {&a(), &b(), &b()}) {
    EXPECT_TRUE(Fails((*party)->Cancel(1, {.spare_begun = true}), ErrorCode::kBusy));
  }
  ASSERT_OK(b()->Cancel(2, {.spare_begun = true}));
  EXPECT_TRUE(Fails(Next(b()).status, ErrorCode::kCancelled));
  EXPECT_OK(Next(b()).status);
  EXPECT_OK(Next(a()).status);
  EXPECT_TRUE(HasPattern(into, 1));
}

TEST_P(Cancelling, AReceiveThatMeetsACancelledSendFailsAndNamesTheSender) {
  for (const bool in_region : {false, true}) {
    for (const bool peeked : {false, true}) {
      SCOPED_TRACE(::testing::Message() << in_region << peeked);
      const auto from = Memory(near_domain_, in_region, kAnnouncedBytes);
      Bytes into(from.size());
      Exchange(a(), b());
      b().polling = false;
      if (!peeked) b()->Receive(into).OrThrow();
      ASSERT_OK(a()->Send(to_b_, from, {.context = 1}));
      if (peeked) PollUntil([&] { return b()->Peek().ok(); });
      CancelAndSeeItEnd(a(), 1);
      Fill(from, 1);
      if (peeked) {
        ExpectNothingMore();
        ASSERT_OK(b()->Receive(into));
      }
      b().polling = true;
      EXPECT_TRUE(Fails(Next(b()).status, ErrorCode::kCancelled, a()->name()));
      EXPECT_TRUE(IsZero(into));
    }
  }
  ExpectNothingMore();
}

TEST_P(Cancelling, EitherHalfOfAStreamingMessageEndsWhileTheOtherIsStopped) {
  const Bytes from = Pattern(kLongBytes, 1);
  for (const bool sender_cancels : {true, false}) {
    Party& canceller = sender_cancels ? a() : b();
    Party& other = sender_cancels ? b() : a();
    Bytes into(kLongBytes);
    ASSERT_OK(b()->Receive(into, {.context = 1}));
    ASSERT_OK(a()->Send(to_b_, from, {.context = 1}));
    PollUntil([&] { return !IsZero(std::span(into).first(8)); });
    other.polling = false;
    CancelAndSeeItEnd(canceller, 1);
    if (!sender_cancels) Fill(into, 2);
    other.polling = true;
    EXPECT_TRUE(Fails(Next(other).status, ErrorCode::kCancelled, canceller->name()));
    ExpectNothingMore();
    EXPECT_TRUE(sender_cancels || HasPattern(into, 2));

    // Whatever carried the pieces is free again.
    ASSERT_OK(b()->Receive(into));
    ASSERT_OK(Outcome(a()->Send(to_b_, from)));
    ASSERT_OK(Next(b()).status);
    EXPECT_TRUE(HasPattern(into, 1));
  }
}

TEST_P(Cancelling, AMatchedReceiveIsSparedOnceOnRequest) {
  const Bytes from = Pattern(kLongBytes, 1);
  Bytes into(2 * kLongBytes);
  for (const bool multi : {false, true}) {
    for (const bool again : {false, true}) {
      SCOPED_TRACE(::testing::Message() << multi << again);
      ASSERT_OK(a()->Send(to_b_, from));
      Exchange(a(), b());
      ASSERT_OK(b()->Receive(into, {.context = 1, .min_free = multi}));
      EXPECT_EQ(b()->Cancel(1, {.spare_matched = true}).code(),
                multi ? ErrorCode::kOk : ErrorCode::kBusy);
      if (again) b()->Cancel(1, {.spare_matched = true}).OrThrow();
      const ErrorCode expected = again ? ErrorCode::kCancelled : ErrorCode::kOk;
      EXPECT_EQ(Next(b()).status.code(), expected);
      EXPECT_EQ(Next(a()).status.code(), expected);
      EXPECT_TRUE(again || HasPattern(std::span(into).first(kLongBytes), 1));
      EXPECT_TRUE(!multi || Next(b()).released);
    }
  }
  ExpectNothingMore();
}

TEST_P(Cancelling, AMultiReceiveGivesItsBufferBackThoughItsSenderIsStopped) {
  const Bytes from = Pattern(kLongBytes, 1);
  // The message fills the first buffer, and leaves room in the second.
  for (const size_t size : {kLongBytes, kLongBytes + 8}) {
    Bytes into(size);
    ASSERT_OK(a()->Send(to_b_, from));
    Exchange(a(), b());
    a().polling = false;
    ASSERT_OK(b()->Receive(into, {.context = 1, .min_free = 1}));
    ASSERT_OK(b()->Cancel(1));
    for (bool released = false; !released;) {
      const Completion done = Next(b());
      EXPECT_TRUE(Fails(done.status, ErrorCode::kCancelled));
      released = done.released;
    }
    a().polling = true;
    EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kCancelled, Far("b")));
    ExpectNothingMore();
  }
}

TEST_P(Cancelling, ASendThatAwaitsDeliveryEndsAndItsMessageArrivesWhole) {
  Bytes from = Pattern(100, 1);
  Exchange(a(), b());
  ASSERT_OK(a()->Send(to_b_, from, {.context = 1, .level = CompletionLevel::kDelivery}));
  ASSERT_OK(a()->Send(to_b_, {}, {.tag = 1, .context = 2, .fence = true}));
  CancelAndSeeItEnd(a(), 1);
  Fill(from, 2);
  // The fence no longer waits for it.
  EXPECT_EQ(Next(a()).context, 2);
  Bytes into(100);
  ASSERT_OK(b()->Receive(into));
  ASSERT_OK(Next(b()).status);
  EXPECT_TRUE(HasPattern(into, 1));
  ExpectNothingMore();
}

// Starts a short, a middling and a long read and write, and both kinds of atomic, each with its
// index as its context. Returns how many that is.
size_t StartEveryAccess(Party& party, const Window& window, std::span<std::byte> memory) {
  uint64_t context = 0;
  for (const auto local : {memory.first(8), memory.first(6 * kKiB), memory}) {
    party->Write(window.At(0), local, {.context = context++}).OrThrow();
    party->Read(window.At(0), local, {.context = context++}).OrThrow();
  }
  const auto word = memory.first(8);
  party->Atomic(window.At(0), {.operand = word}, {.context = context++}).OrThrow();
  party->Atomic(window.At(0), {.operand = word, .result = word}, {.context = context++}).OrThrow();
  return context;
}

class CancellingAccesses : public Cancelling {
 protected:
  // Everything is zero until the cancels have been reported, so any later touch of the buffer
  // shows.
  void CancelEveryAccess(const Window& window, bool in_region, const std::function<void()>& stop,
                         const std::function<void()>& resume) {
    SCOPED_TRACE(::testing::Message() << window.exposure << ", " << in_region);
    const auto memory = Memory(near_domain_, in_region, window.bytes.size());
    ASSERT_OK(Outcome(a()->Write(window.At(0), memory)));
    stop();
    const size_t count = StartEveryAccess(a(), window, memory);
    Exchange(Join(near_domain_), Join(near_domain_));
    for (uint64_t context = 0; context < count; ++context) EXPECT_OK(a()->Cancel(context));
    std::set<uint64_t> ended;
    for (size_t i = 0; i < count; ++i) {
      const Completion done = Next(a());
      EXPECT_TRUE(Fails(done.status, ErrorCode::kCancelled, "the program cancelled it"));
      ended.insert(done.context);
    }
    EXPECT_EQ(ended.size(), count);
    Fill(memory, 1);
    resume();
    ExpectNothingMore();
    EXPECT_TRUE(HasPattern(memory, 1));
    EXPECT_TRUE(IsZero(window.bytes));

    uint64_t word = 0;
    EXPECT_OK(Outcome(a()->Atomic(window.At(0), {.operand = {&word, 8}})));
    EXPECT_OK(Outcome(a()->Read(window.At(0), memory)));
    EXPECT_TRUE(IsZero(memory));
  }
};

TEST_P(CancellingAccesses, TheyEndWhileTheOwnerOfARegistrationIsStopped) {
  const Window window = Expose(Exposure::kOffsets, kAnnouncedBytes);
  for (const bool in_region : {false, true}) {
    CancelEveryAccess(
        window, in_region, [&] { b().polling = false; }, [&] { b().polling = true; });
  }
}

class CancellingBetweenNodes : public CancellingAccesses {};

TEST_P(CancellingBetweenNodes, AccessesEndWhileThePeersGatewayIsStopped) {
  // With this, nothing but a cancel can end an operation while the test waits.
  Reconfigure({"--peer-timeout", "10m"});
  for (const Exposure exposure : {Exposure::kRegion, Exposure::kGrant, Exposure::kOffsets}) {
    for (const bool in_region : {false, true}) {
      // A new one each time, since a read under a standing lease needs no gateway at its source.
      const Window window = Expose(exposure, kAnnouncedBytes);
      CancelEveryAccess(
          window, in_region, [&] { far().Freeze(); }, [&] { far().Thaw(); });
    }
  }
}

TEST_P(CancellingBetweenNodes, BothHalvesOfAMessageEndWhileThePeersGatewayIsStopped) {
  Reconfigure({"--peer-timeout", "10m"});
  for (const bool in_region : {false, true}) {
    const auto here = Memory(near_domain_, in_region, 2 * kAnnouncedBytes);
    const auto there = Memory(far_domain_, in_region, 2 * kAnnouncedBytes);
    Fill(there.first(kAnnouncedBytes), 1);
    ASSERT_OK(b()->Send(Resolve(b(), a()), there.first(kAnnouncedBytes)));
    ASSERT_OK(a()->Send(to_b_, here.first(kAnnouncedBytes), {.context = 1}));
    PollUntil([&] { return a()->Peek().ok() && b()->Peek().ok(); });
    far().Freeze();
    ASSERT_OK(b()->Receive(there.last(kAnnouncedBytes)));
    ASSERT_OK(a()->Receive(here.last(kAnnouncedBytes), {.context = 2}));
    Exchange(Join(near_domain_), Join(near_domain_));
    a()->Cancel(2).IgnoreError();
    const Status received = Next(a()).status;
    // A lease that came with the envelope lets the message be read without its sender's gateway.
    if (received.ok() && GetParam() == Path::kEfaModel) {
      EXPECT_TRUE(HasPattern(here.last(kAnnouncedBytes), 1));
    } else {
      EXPECT_TRUE(Fails(received, ErrorCode::kCancelled, "the program cancelled it"));
    }
    CancelAndSeeItEnd(a(), 1);
    Fill(here, 2);
    far().Thaw();
    for (int i = 0; i < 2; ++i) {
      const Completion done = Next(b());
      if (received.ok() && done.operation == Operation::kSend) {
        EXPECT_OK(done.status);
      } else {
        EXPECT_TRUE(Fails(done.status, ErrorCode::kCancelled, a()->name()));
      }
    }
    ExpectNothingMore();
    EXPECT_TRUE(HasPattern(here, 2) && IsZero(there.last(kAnnouncedBytes)));
  }
}

TEST_P(Cancelling, ACancelAtAnyMomentLetsNoReceiveSucceedWithWrongBytes) {
  constexpr size_t kSizes[] = {9000, 70 * kKiB, 250 * kKiB, 700 * kKiB};
  std::mt19937_64 random(Seed());
  const std::span<std::byte> sources[] = {Memory(near_domain_, false, kMiB),
                                          Memory(near_domain_, true, kMiB)};
  const std::span<std::byte> destinations[] = {Memory(far_domain_, false, kMiB),
                                               Memory(far_domain_, true, kMiB)};
  for (uint64_t round = 1; round <= 40; ++round) {
    SCOPED_TRACE(round);
    const size_t size = kSizes[random() % std::size(kSizes)];
    const auto from = sources[random() % 2].first(size);
    const auto into = destinations[random() % 2].first(size);
    Fill(from, round);
    ASSERT_OK(b()->Receive(into, {.tag = round, .context = round}));
    ASSERT_OK(a()->Send(to_b_, from, {.tag = round, .context = round}));
    PollUntil([polls = random() % 16]() mutable { return polls-- == 0; });
    const bool sender_cancels = random() % 2 == 0;
    const bool cancelled = (sender_cancels ? a() : b())->Cancel(round).ok();
    // A receive that had not matched leaves the message for another.
    if (!sender_cancels) b()->Receive({}, {.tag = round, .report = Report::kNever}).OrThrow();
    const Status sent = Next(a()).status;
    Fill(from, 0);
    EXPECT_TRUE(sent.ok() ? !(cancelled && sender_cancels) : Fails(sent, ErrorCode::kCancelled));
    Exchange(a(), b());
    // A send that had not left leaves the receive waiting.
    if (!sent.ok()) b()->Cancel(round).IgnoreError();
    b()->Cancel(0).IgnoreError();
    PollUntil([&] { return std::ranges::count(b().done, round, &Completion::context) != 0; });
    const Status received = std::ranges::find(b().done, round, &Completion::context)->status;
    EXPECT_TRUE(received.ok() ? HasPattern(into, round) : cancelled);
    b().done.clear();
  }
}

INSTANTIATE_TEST_SUITE_P(, Cancelling, ::testing::ValuesIn(kPaths),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, CancellingAccesses, ::testing::ValuesIn(kPaths),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, CancellingBetweenNodes,
                         ::testing::Values(Path::kOtherNode, Path::kEfaModel,
                                           Path::kEfaModelWithoutRead),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::testing
