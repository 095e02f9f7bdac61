// Cancel, peek, claim, discard and multi-receive.
#include <algorithm>
#include <map>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

using Then = PeekOptions::Then;

TEST_P(Conformance, ACancelledReceiveEndsOnceAndItsBufferIsLeftAlone) {
  Bytes cancelled(64);
  Bytes kept(64);
  ASSERT_OK(b()->Receive(cancelled, {.context = 1}));
  ASSERT_OK(b()->Receive(kept, {.context = 1}));
  const Bytes message = Pattern(64, 1);
  ASSERT_OK(a()->Send(to_b_, message));
  EXPECT_TRUE(Fails(b()->Cancel(2), ErrorCode::kNotFound));
  ASSERT_OK(b()->Cancel(1));
  const Completion done = Next(b());
  EXPECT_TRUE(Fails(done.status, ErrorCode::kCancelled));
  EXPECT_EQ(done.operation, Operation::kReceive);
  EXPECT_EQ(done.context, 1);
  EXPECT_OK(Next(b()).status);
  EXPECT_TRUE(IsZero(cancelled) && HasPattern(kept, 1));
  EXPECT_TRUE(Fails(b()->Cancel(1), ErrorCode::kNotFound));
}

TEST_P(Conformance, SmallAndLargeMessagesArePeekedClaimedAndDiscarded) {
  constexpr uint64_t kTag = 0xfedcba9876543210;
  const Region region = near_domain_.CreateRegion(2 * kMiB).OrThrow();
  Bytes heap(2 * kMiB);
  EXPECT_TRUE(Fails(b()->Peek({.tag = kTag}).status(), ErrorCode::kNotFound));
  for (const auto from :
       {std::span(heap).first(0), std::span(heap).first(40), std::span(heap), region.bytes()}) {
    SCOPED_TRACE(from.size());
    Fill(from, 3);
    for (uint64_t i = 0; i < 4; ++i) ASSERT_OK(a()->Send(to_b_, from, {kTag + i, 0, i}));
    PollUntil([&] { return b()->Peek({.tag = kTag + 3}).ok(); });
    const auto peek = [&](Then then) { return b()->Peek({kTag, 3, kAnyPeer, then}).OrThrow(); };
    EXPECT_TRUE(Fails(b()->Peek().status(), ErrorCode::kNotFound));

    const MessageInfo seen = peek(Then::kLeave);
    EXPECT_EQ(seen.size, from.size());
    EXPECT_EQ(seen.tag, kTag);
    EXPECT_EQ(seen.data, 0);
    EXPECT_EQ(seen.peer, Resolve(b(), a()));
    EXPECT_EQ(seen.claim, Claim::kNone);
    const MessageInfo taken = peek(Then::kClaim);
    EXPECT_EQ(taken.tag, kTag);
    EXPECT_EQ(peek(Then::kDiscard).tag, kTag + 1);
    const MessageInfo dropped = peek(Then::kClaim);
    EXPECT_EQ(dropped.tag, kTag + 2);
    ASSERT_OK(b()->Discard(dropped.claim));

    for (const Claim claim : {Claim::kNone, taken.claim}) {
      Bytes into(from.size());
      ASSERT_OK(b()->Receive(into, {.tag = kTag, .ignore = 3, .claim = claim}));
      const Completion done = Next(b());
      ASSERT_OK(done.status);
      EXPECT_EQ(done.data, claim == Claim::kNone ? 3 : 0);
      EXPECT_TRUE(HasPattern(into, 3));
    }
    for (int i = 0; i < 4; ++i) EXPECT_OK(Next(a()).status);
    for (const Claim spent : {taken.claim, dropped.claim, Claim{12345}}) {
      EXPECT_TRUE(Fails(b()->Discard(spent), ErrorCode::kInvalidArgument, "claim"));
      EXPECT_TRUE(Fails(b()->Receive({}, {.claim = spent}), ErrorCode::kInvalidArgument, "claim"));
    }
  }
}

TEST_P(Conformance, AMultiReceiveTakesMessagesUntilTooLittleIsFree) {
  for (const size_t size : {100, 20000}) {
    for (const size_t unexpected : {0, 2, 6}) {
      SCOPED_TRACE(::testing::Message() << size << " bytes, " << unexpected << " unexpected");
      std::vector<Bytes> sent;
      for (size_t i = 0; i < 6; ++i) sent.push_back(Pattern(size, i));
      for (size_t i = 0; i < unexpected; ++i) ASSERT_OK(a()->Send(to_b_, sent[i], {.data = i}));
      Exchange(a(), b());
      // After four messages exactly the minimum is free, which is not too little.
      Bytes into(5 * size + 1);
      ASSERT_OK(b()->Receive(into, {.context = 7, .min_free = size + 1}));
      for (size_t i = unexpected; i < 6; ++i) ASSERT_OK(a()->Send(to_b_, sent[i], {.data = i}));
      for (size_t i = 0; i < 5; ++i) {
        const Completion done = Next(b());
        ASSERT_OK(done.status);
        EXPECT_EQ(done.context, 7);
        EXPECT_EQ(done.released, i == 4);
        ASSERT_EQ(done.buffer, &into[done.data * size]);
        EXPECT_TRUE(HasPattern({&into[done.data * size], size}, done.data));
      }
      ASSERT_OK(b()->Receive(into));
      EXPECT_EQ(Next(b()).data, 5);
      for (size_t i = 0; i < 6; ++i) EXPECT_OK(Next(a()).status);
    }
  }
}

TEST_P(Conformance, TheReleaseOfAMultiReceiveIsAlwaysReported) {
  CompletionCounter received = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(b()->Bind(received, Classes::kReceive));
  Bytes into(30);
  const Bytes message(10);
  ASSERT_OK(b()->Receive(into, {.min_free = 1, .report = Report::kNever}));
  for (int i = 0; i < 3; ++i) ASSERT_OK(a()->Send(to_b_, message));
  EXPECT_TRUE(Next(b()).released);
  EXPECT_EQ(received.Read(), 3);

  ASSERT_OK(b()->Receive(into, {.context = 1, .min_free = 1}));
  ASSERT_OK(a()->Send(to_b_, message));
  EXPECT_FALSE(Next(b()).released);
  ASSERT_OK(b()->Cancel(1));
  const Completion cancelled = Next(b());
  EXPECT_TRUE(Fails(cancelled.status, ErrorCode::kCancelled));
  EXPECT_TRUE(cancelled.released);
}

// What matching means, as two plain lists that are searched from the front.
class PlainMatcher {
 public:
  struct Message {
    uint64_t id = 0;
    size_t size = 0;
    std::optional<uint64_t> tag;
    Peer from;
  };
  struct Receive {
    ReceiveOptions options;
    std::span<std::byte> free;
  };
  struct Delivery {
    Message message;
    uint64_t context = 0;
    std::span<std::byte> place;
    bool releases = false;
  };

  static bool Matches(const ReceiveOptions& wanted, const Message& message) {
    return wanted.tag.has_value() == message.tag.has_value() &&
           (wanted.tag.value_or(0) | wanted.ignore) == (message.tag.value_or(0) | wanted.ignore) &&
           (wanted.from == kAnyPeer || wanted.from == message.from);
  }

  void Arrive(const Message& message) {
    for (auto receive = posted.begin(); receive != posted.end(); ++receive) {
      if (!Matches(receive->options, message)) continue;
      if (Deliver(message, *receive)) posted.erase(receive);
      return;
    }
    waiting.push_back(message);
  }

  void Post(Receive receive) {
    for (auto message = Find(receive.options); message != waiting.end();
         message = Find(receive.options)) {
      const bool spent = Deliver(*message, receive);
      waiting.erase(message);
      if (spent) return;
    }
    posted.push_back(receive);
  }

  std::list<Message>::iterator Find(const ReceiveOptions& wanted) {
    return std::ranges::find_if(waiting, [&](const Message& m) { return Matches(wanted, m); });
  }

  // Whether the receive is spent.
  bool Deliver(const Message& message, Receive& receive) {
    const auto place = receive.free.first(std::min(message.size, receive.free.size()));
    receive.free = receive.free.subspan(place.size());
    const bool releases = receive.free.size() < receive.options.min_free;
    due.push_back({message, receive.options.context, place, releases});
    return releases || receive.options.min_free == 0;
  }

  std::list<Receive> posted;
  std::list<Message> waiting;
  std::vector<Delivery> due;
};

// Takes random steps on `b` and on the plain lists, and compares what comes of each.
class Matching : public Conformance {
 protected:
  bool OneIn(uint64_t chances) { return random_() % chances == 0; }
  // Few enough to meet often, and spread over all 64 bits.
  std::optional<uint64_t> AnyTag() {
    return OneIn(6) ? std::nullopt : std::optional(random_() & 0x8000010000020003);
  }

  ReceiveOptions AnyFilter() {
    ReceiveOptions filter{.tag = AnyTag()};
    if (filter.tag && !OneIn(3)) filter.ignore = (random_() | random_()) & ~kExchangeBit;
    if (OneIn(2)) filter.from = Resolve(b(), *senders_[random_() % senders_.size()]);
    return filter;
  }

  void Send() {
    Party& sender = *senders_[random_() % senders_.size()];
    const size_t size = 8 + random_() % (OneIn(8) ? 20000 : 100);
    const PlainMatcher::Message message{++last_id_, size, AnyTag(), Resolve(b(), sender)};
    const Bytes& bytes = buffers_.emplace_back(Pattern(size, message.id));
    sender->Send(Resolve(sender, b()), bytes, {.tag = message.tag}).OrThrow();
    ++sent_;
    Exchange(sender, b());
    plain_.Arrive(message);
  }

  void Receive() {
    ReceiveOptions options = AnyFilter();
    options.context = ++last_id_;
    if (OneIn(5)) options.min_free = 1 + random_() % 100;
    Bytes& into = buffers_.emplace_back(100 + random_() % (OneIn(4) ? 30000 : 300));
    b()->Receive(into, options).OrThrow();
    plain_.Post({options, into});
  }

  void Cancel() {
    if (plain_.posted.empty()) return;
    const auto receive = std::next(plain_.posted.begin(), random_() % plain_.posted.size());
    ASSERT_OK(b()->Cancel(receive->options.context));
    const Completion done = Next(b());
    ASSERT_TRUE(Fails(done.status, ErrorCode::kCancelled));
    ASSERT_EQ(done.context, receive->options.context);
    ASSERT_EQ(done.released, receive->options.min_free != 0);
    plain_.posted.erase(receive);
  }

  void Peek(const ReceiveOptions& filter, Then then) {
    const Result<MessageInfo> found = b()->Peek({filter.tag, filter.ignore, filter.from, then});
    const auto expected = plain_.Find(filter);
    ASSERT_EQ(found.ok(), expected != plain_.waiting.end());
    if (!found.ok()) return;
    ASSERT_EQ(found->size, expected->size);
    ASSERT_EQ(found->tag, expected->tag.value_or(0));
    ASSERT_EQ(found->peer, expected->from);
    if (then == Then::kClaim) claims_.emplace(found->claim, *expected);
    if (then != Then::kLeave) plain_.waiting.erase(expected);
  }

  void UseAClaim() {
    if (claims_.empty()) return;
    const auto claim = claims_.extract(std::next(claims_.begin(), random_() % claims_.size()));
    if (OneIn(3)) return b()->Discard(claim.key()).OrThrow();
    PlainMatcher::Receive receive{{.context = ++last_id_, .claim = claim.key()},
                                  buffers_.emplace_back(claim.mapped().size - random_() % 2)};
    b()->Receive(receive.free, receive.options).OrThrow();
    plain_.Deliver(claim.mapped(), receive);
  }

  // All that one step delivers goes to one receive, but may complete in any order.
  void CheckDeliveries() {
    const bool releases = !plain_.due.empty() && plain_.due.back().releases;
    while (!plain_.due.empty()) {
      const Completion done = Next(b());
      const auto due = std::ranges::find_if(
          plain_.due, [&](const auto& each) { return each.place.data() == done.buffer; });
      ASSERT_TRUE(due != plain_.due.end()) << done.context << ": " << done.status.ToString();
      const bool whole = due->place.size() == due->message.size;
      ASSERT_TRUE(Fails(done.status, whole ? ErrorCode::kOk : ErrorCode::kTruncated));
      ASSERT_EQ(done.context, due->context);
      ASSERT_EQ(done.size, due->place.size());
      ASSERT_EQ(done.message_size, due->message.size);
      ASSERT_EQ(done.tag, due->message.tag.value_or(0));
      ASSERT_EQ(done.peer, due->message.from);
      ASSERT_EQ(done.released, releases && plain_.due.size() == 1);
      ASSERT_TRUE(HasPattern(due->place, due->message.id));
      plain_.due.erase(due);
    }
    ASSERT_TRUE(b().done.empty());
  }

  std::mt19937_64 random_{Seed()};
  std::vector<Party*> senders_;
  PlainMatcher plain_;
  std::map<Claim, PlainMatcher::Message> claims_;
  std::list<Bytes> buffers_;
  uint64_t last_id_ = 0;
  size_t sent_ = 0;
};
INSTANTIATE_TEST_SUITE_P(, Matching, ::testing::ValuesIn(kPaths),
                         ::testing::PrintToStringParamName());

TEST_P(Matching, AgreesWithAPlainList) {
  senders_ = {a_, &Join(near_domain_), &Join(far_domain_)};
  for (int step = 0; step < 4000 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    // By turns, messages and receives pile up.
    const uint64_t sends = step / 400 % 2 == 0 ? 65 : 10;
    const uint64_t roll = random_() % 100;
    if (roll < sends) {
      Send();
    } else if (roll < 76) {
      Receive();
    } else if (roll < 82) {
      Cancel();
    } else if (roll < 95) {
      Peek(AnyFilter(), static_cast<Then>(random_() % 3));
    } else {
      UseAClaim();
    }
    CheckDeliveries();
  }

  while (!plain_.posted.empty() && !HasFailure()) Cancel();
  while (!plain_.waiting.empty() && !HasFailure()) {
    Peek({.tag = plain_.waiting.back().tag}, Then::kDiscard);
  }
  for (const auto& [claim, message] : claims_) ASSERT_OK(b()->Discard(claim));
  ASSERT_FALSE(HasFailure() || b()->Peek().ok() || b()->Peek({0, UINT64_MAX}).ok());
  PollUntil([&] {
    for (Party* sender : senders_) {
      for (; !sender->done.empty(); --sent_) Next(*sender).status.OrThrow();
    }
    return sent_ == 0;
  });
}

}  // namespace
}  // namespace weft::testing
