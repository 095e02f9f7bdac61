#include <algorithm>
#include <thread>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

// One either side of where a message outgrows a cache line, a record, a bounce slot, a staging
// slot and the whole bounce buffer.
std::vector<size_t> EdgeSizes() {
  std::vector<size_t> sizes = {0, 1, 7, 5 * kMiB + 3};
  for (const size_t edge : {size_t{16}, size_t{48}, 8 * kKiB, 64 * kKiB, 256 * kKiB, kMiB}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  return sizes;
}

TEST_P(Conformance, EverySizeArrivesFromAndToEveryKindOfMemoryExpectedOrNot) {
  const Region near_region = near_domain_.CreateRegion(6 * kMiB).OrThrow();
  const Region far_region = far_domain_.CreateRegion(6 * kMiB).OrThrow();
  Bytes near_heap(6 * kMiB);
  Bytes far_heap(6 * kMiB);
  uint64_t seed = 0;
  for (const size_t size : EdgeSizes()) {
    for (int variant = 0; variant < 8; ++variant, ++seed) {
      SCOPED_TRACE(::testing::Message() << size << " bytes, variant " << variant);
      const auto from = ((variant & 1) != 0 ? near_region.bytes() : near_heap).subspan(3, size);
      const auto into = ((variant & 2) != 0 ? far_region.bytes() : far_heap).subspan(5, size + 1);
      Fill(from, seed);
      into.back() = std::byte{0x5a};
      const std::optional<uint64_t> tag = seed % 3 == 0 ? std::nullopt : std::optional(~seed);
      ASSERT_OK(a()->Send(to_b_, from, {.tag = tag, .context = 1}));
      if ((variant & 4) != 0) Exchange(a(), b());
      ASSERT_OK(b()->Receive(into, {.tag = tag, .context = 2}));

      const Completion received = Next(b());
      ASSERT_OK(received.status);
      EXPECT_EQ(received.operation, Operation::kReceive);
      EXPECT_EQ(received.context, 2);
      EXPECT_EQ(received.size, size);
      EXPECT_EQ(received.tag, tag.value_or(0));
      EXPECT_EQ(received.peer, Resolve(b(), a()));
      EXPECT_TRUE(HasPattern(into.first(size), seed));
      EXPECT_EQ(into.back(), std::byte{0x5a});
      const Completion sent = Next(a());
      ASSERT_OK(sent.status);
      EXPECT_EQ(sent.context, 1);
      EXPECT_EQ(sent.size, size);
    }
  }
}

TEST_P(Conformance, HugeMessagesArriveWhole) {
  constexpr size_t kSize = (size_t{4} << 30) + 4097;
  for (const bool regions : {false, true}) {
    const Region near_region = near_domain_.CreateRegion(regions ? kSize : 1).OrThrow();
    const Region far_region = far_domain_.CreateRegion(regions ? kSize : 1).OrThrow();
    const std::unique_ptr<std::byte[]> heap(new std::byte[regions ? 0 : 2 * kSize]);
    const auto from = regions ? near_region.bytes() : std::span(heap.get(), kSize);
    const auto into = regions ? far_region.bytes() : std::span(heap.get() + kSize, kSize);
    Fill(from, 1);
    ASSERT_OK(b()->Receive(into));
    ASSERT_OK(a()->Send(to_b_, from));
    EXPECT_EQ(Next(b()).size, kSize);
    EXPECT_OK(Next(a()).status);
    EXPECT_TRUE(HasPattern(into, 1));
  }
}

TEST_P(Conformance, BothEndsKnowThePeersNameAndTransport) {
  Exchange(a(), b());
  const PeerInfo b_to_a = a()->Describe(to_b_).OrThrow();
  EXPECT_EQ(b_to_a.name, Far("b"));
  EXPECT_EQ(b_to_a.address, b()->address());
  EXPECT_EQ(TransportName(b_to_a.transport), transport());
  EXPECT_EQ(b()->Describe(Resolve(b(), a())).OrThrow().name,
            (remote() ? near().address() + "/" : "") + "default/default/a");
}

TEST_P(Conformance, MessagesOfMixedSizesMatchInTheOrderSent) {
  std::mt19937_64 random(Seed());
  constexpr size_t kCount = 600;
  std::vector<Bytes> sent;
  std::vector<Bytes> received(kCount, Bytes(80 * kKiB));
  for (size_t i = 0; i < kCount; ++i) {
    sent.push_back(Pattern(random() % (size_t{5} << random() % 15), i));
    ASSERT_OK(a()->Send(to_b_, sent.back(), {.tag = i}));
    if (i % 100 == 0) Exchange(a(), b());
  }
  for (size_t i = 0; i < kCount; ++i) {
    ASSERT_OK(b()->Receive(received[i], {.tag = 0, .ignore = UINT64_MAX, .context = i}));
  }
  for (size_t i = 0; i < kCount; ++i) {
    const Completion done = Next(b());
    ASSERT_OK(done.status);
    ASSERT_EQ(done.tag, done.context);
    EXPECT_EQ(done.size, sent[done.tag].size());
    EXPECT_TRUE(HasPattern(std::span(received[done.tag]).first(done.size), done.tag));
    EXPECT_OK(Next(a()).status);
  }
}

TEST_P(Conformance, AReceiveTakesOnlyItsKindTagAndSource) {
  Party& c = Join(near_domain_);
  ASSERT_OK(b()->Receive({}, {.context = 1}));
  ASSERT_OK(b()->Receive({}, {.tag = 0, .from = Resolve(b(), c), .context = 2}));
  ASSERT_OK(b()->Receive({}, {.tag = 0x10, .ignore = 0xf, .context = 3}));
  ASSERT_OK(b()->Receive({}, {.tag = 0, .context = 4}));
  ASSERT_OK(a()->Send(to_b_, {}, {.tag = 0}));
  ASSERT_OK(a()->Send(to_b_, {}, {.tag = 0x1c}));
  ASSERT_OK(a()->Send(to_b_, {}));
  for (const uint64_t context : {4, 3, 1}) EXPECT_EQ(Next(b()).context, context);
  ASSERT_OK(c->Send(Resolve(c, b()), {}, {.tag = 0}));
  EXPECT_EQ(Next(b()).context, 2);
}

TEST_P(Conformance, TruncationGivesTheTrueLengthAndWritesNothingBeyond) {
  const Region region = near_domain_.CreateRegion(kMiB).OrThrow();
  Bytes heap(kMiB);
  for (const size_t size : {size_t{100}, kMiB}) {
    for (int variant = 0; variant < 8; ++variant) {
      const auto from = ((variant & 1) != 0 ? region.bytes() : heap).first(size);
      const size_t room = (variant & 2) != 0 ? size - 30 : 0;
      Bytes into(size);
      Fill(from, 9);
      ASSERT_OK(a()->Send(to_b_, from));
      if ((variant & 4) != 0) Exchange(a(), b());
      ASSERT_OK(b()->Receive({into.data(), room}));
      const Completion done = Next(b());
      EXPECT_TRUE(Fails(done.status, ErrorCode::kTruncated, "default/default/a"));
      EXPECT_EQ(done.size, room);
      EXPECT_EQ(done.message_size, size);
      EXPECT_TRUE(HasPattern(std::span(into).first(room), 9));
      EXPECT_EQ(Bytes(into.begin() + room, into.end()), Bytes(size - room));
      EXPECT_OK(Next(a()).status);
    }
  }
}

TEST_P(Conformance, PeersMaySendToEachOtherAtOnceAndToThemselves) {
  const Bytes message = Pattern(3 * kMiB, 4);
  std::vector<Bytes> into(3, Bytes(message.size()));
  ASSERT_OK(a()->Send(to_b_, message));
  ASSERT_OK(b()->Send(Resolve(b(), a()), message));
  ASSERT_OK(a()->Send(a()->Resolve("a").OrThrow(), message));
  ASSERT_OK(a()->Receive(into[0]));
  ASSERT_OK(a()->Receive(into[1]));
  ASSERT_OK(b()->Receive(into[2]));
  for (Party* party : {a_, a_, a_, a_, b_, b_}) EXPECT_OK(Next(*party).status);
  for (const Bytes& bytes : into) EXPECT_TRUE(HasPattern(bytes, 4));
}

TEST_P(Conformance, AReceiverThatStopsPollingStallsOnlyItsOwnChannel) {
  Party& c = Join(far_domain_);
  Exchange(a(), b());
  b().polling = false;
  const Bytes message = Pattern(4 * kKiB, 1);
  size_t accepted = 0;
  PollUntil([&] {
    const Status status = a()->Send(to_b_, message);
    accepted += status.ok() ? 1 : 0;
    return Fails(status, ErrorCode::kTryAgain, "send queue");
  });
  PollUntil([&] { return a()->Send(Resolve(a(), c), {}).ok(); });
  ASSERT_OK(c->Receive({}));
  EXPECT_OK(Next(c).status);

  b().polling = true;
  for (size_t i = 0; i < accepted; ++i) {
    Bytes into(message.size());
    ASSERT_OK(b()->Receive(into));
    ASSERT_OK(Next(b()).status);
    ASSERT_TRUE(HasPattern(into, 1));
  }
}

TEST_P(Conformance, AFloodOfUnexpectedMessagesIsHeldBackAndNothingIsLost) {
  Reconfigure({"--max-unexpected", "1MiB", "--max-unexpected-messages", "4096"});
  constexpr size_t kSenders = 32;
  constexpr size_t kEach = 500;
  const Bytes message = Pattern(4 * kKiB, 2);
  std::vector<Party*> senders;
  for (size_t sender = 0; sender < kSenders; ++sender) {
    Party& party = *senders.emplace_back(&Join(near_domain_));
    for (size_t i = 0; i < kEach; ++i)
      ASSERT_OK(party->Send(Resolve(party, b()), message, {.tag = i}));
  }
  // The bound on messages is reached only by envelopes, whose sends cannot complete.
  PollUntil([&] {
    const std::string why(b()->Wait(Timeout::zero()).status.message());
    const size_t at = why.find("it holds ");
    return at != std::string::npos && std::stoul(why.substr(at + 9)) >= 4096;
  });
  size_t completed = 0;
  for (const Party* party : senders) completed += party->done.size();
  EXPECT_LT(completed * message.size(), 4 * kMiB);

  std::map<uint32_t, uint64_t> next_tags;
  std::vector<Bytes> into(100, Bytes(message.size()));
  for (size_t taken = 0; taken < kSenders * kEach; taken += into.size()) {
    for (size_t i = 0; i < into.size(); ++i) {
      ASSERT_OK(b()->Receive(into[i], {.tag = 0, .ignore = UINT64_MAX, .context = i}));
    }
    std::vector<Completion> done(into.size());
    for (size_t i = 0; i < into.size(); ++i) {
      const Completion next = Next(b());
      done[next.context] = next;
    }
    for (const Completion& each : done) {
      ASSERT_OK(each.status);
      ASSERT_EQ(each.tag, next_tags[each.peer.index]++);
      ASSERT_TRUE(HasPattern(into[each.context], 2));
    }
  }
}

TEST_P(Conformance, BlockedWaitersWakeWhateverTheGapBetweenMessages) {
  constexpr int kRounds = 400;
  const auto play = [](Endpoint& endpoint, Peer peer, bool serves) {
    std::mt19937_64 random(Seed());
    for (int round = 0; round < kRounds; ++round) {
      if ((round % 2 == 0) == serves) {
        // The gap is the input under test: it straddles the moment when the other falls asleep.
        std::this_thread::sleep_for(std::chrono::microseconds(300 + random() % 400));
        ASSERT_OK(endpoint.Send(peer, {}));
      } else {
        ASSERT_OK(endpoint.Receive({}));
      }
      ASSERT_OK(endpoint.Wait(std::chrono::seconds(60)).status);
    }
  };
  const std::jthread other(play, std::ref(b().endpoint), Resolve(b(), a()), false);
  play(a().endpoint, to_b_, true);
}

TEST_P(Conformance, AWaitThatTimesOutLeavesTheReceivePosted) {
  ASSERT_OK(b()->Receive({}, {.context = 5}));
  const Completion none = b()->Wait(std::chrono::milliseconds(5));
  EXPECT_EQ(none.operation, Operation::kNone);
  EXPECT_TRUE(Fails(none.status, ErrorCode::kTimedOut));
  ASSERT_OK(a()->Send(to_b_, {}));
  EXPECT_EQ(Next(b()).context, 5);
}

TEST_P(Conformance, BadCallsAreRefusedAndLeaveTheEndpointUsable) {
  EXPECT_TRUE(Fails(a()->Send(kAnyPeer, {}), ErrorCode::kInvalidArgument, "peer"));
  EXPECT_TRUE(Fails(a()->Send(to_b_, {nullptr, 1}), ErrorCode::kInvalidArgument, "null"));
  EXPECT_TRUE(Fails(a()->Receive({}, {.from = {99, 1}}), ErrorCode::kInvalidArgument, "peer"));
  EXPECT_TRUE(Fails(a()->Receive({}, {.ignore = 1}), ErrorCode::kInvalidArgument, "tag"));
  EXPECT_TRUE(Fails(a()->Resolve(Address()).status(), ErrorCode::kInvalidArgument, "address"));
  EXPECT_TRUE(Fails(a()->Resolve(Far("nobody"), {}).status(), ErrorCode::kNotFound, "nobody"));
  EXPECT_TRUE(Fails(a()->Resolve("a/b").status(), ErrorCode::kInvalidArgument));

  Party& small =
      Join(near_domain_, {.capabilities = Capabilities::kTagged, .receive_queue_size = 1});
  EXPECT_TRUE(Fails(small->Receive({}), ErrorCode::kPermissionDenied, "messages"));
  EXPECT_OK(small->Receive({}, {.tag = 1}));
  EXPECT_TRUE(Fails(small->Receive({}, {.tag = 1}), ErrorCode::kTryAgain, "receive queue"));
  Exchange(a(), b());
}

}  // namespace
}  // namespace weft::testing
