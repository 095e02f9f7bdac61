#include <algorithm>
#include <map>
#include <thread>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

TEST_P(Conformance, EverySizeArrivesFromAndToEveryKindOfMemoryExpectedOrNot) {
  const Region near_region = near_domain_.CreateRegion(17 * kMiB).OrThrow();
  const Region far_region = far_domain_.CreateRegion(17 * kMiB).OrThrow();
  Bytes near_heap(17 * kMiB);
  Bytes far_heap(17 * kMiB);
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

TEST_P(Conformance, DataArrivesWithShortAndLongMessagesInjectedOrNot) {
  std::vector<size_t> sizes = {kMaxInjectBytes - 1, kMaxInjectBytes, kMaxInjectBytes + 1, kMiB};
  for (size_t size = 0; size <= 120; ++size) sizes.push_back(size);
  uint64_t seed = 0;
  for (const size_t size : sizes) {
    for (int variant = 0; variant < 16; ++variant, ++seed) {
      SCOPED_TRACE(::testing::Message() << size << " bytes, variant " << variant);
      SendOptions options{.inject = (variant & 1) != 0};
      if ((variant & 2) != 0) options.data = size == 1 ? 0 : ~seed;
      if ((variant & 4) != 0) options.tag = ~seed << 1;
      Bytes from = Pattern(size, seed);
      Bytes into(size);
      if (options.inject && size > kMaxInjectBytes) {
        EXPECT_TRUE(Fails(a()->Send(to_b_, from, options), ErrorCode::kInvalidArgument, "inject"));
        continue;
      }
      ASSERT_OK(a()->Send(to_b_, from, options));
      if (options.inject) Fill(from, seed + 1);
      if ((variant & 8) != 0) Exchange(a(), b());
      ASSERT_OK(b()->Receive(into, {.tag = options.tag}));
      const Completion done = Next(b());
      ASSERT_OK(done.status);
      EXPECT_EQ(done.has_data ? std::optional(done.data) : std::nullopt, options.data);
      EXPECT_EQ(done.tagged ? std::optional(done.tag) : std::nullopt, options.tag);
      EXPECT_EQ(done.size, size);
      EXPECT_EQ(done.buffer, into.data());
      EXPECT_TRUE(HasPattern(into, seed));
      if (!options.inject) Next(a()).status.OrThrow();
    }
  }
  Exchange(a(), b());
  EXPECT_TRUE(a().done.empty() && b().done.empty());
}

TEST_P(Conformance, InjectsThatMustWaitAreCopiedOrRefusedAndKeepTheirOrder) {
  constexpr uint64_t kCount = 400;
  b().polling = false;
  Bytes message(kMaxInjectBytes);
  for (uint64_t i = 0; i < kCount; ++i) {
    Fill(message, i);
    ASSERT_OK(a()->Send(to_b_, message, {.inject = true, .report = Report::kAlways}));
  }
  // This one would count as sent, and there is no room for it.
  EXPECT_TRUE(Fails(a()->Send(to_b_, message, {.inject = true}), ErrorCode::kTryAgain, "room"));
  b().polling = true;
  for (uint64_t i = 0; i < kCount; ++i) {
    ASSERT_OK(b()->Receive(message));
    ASSERT_OK(Next(b()).status);
    ASSERT_TRUE(HasPattern(message, i));
    ASSERT_OK(Next(a()).status);
  }
  Exchange(a(), b());
  EXPECT_TRUE(a().done.empty());
  EXPECT_FALSE(b()->Peek().ok());
}

// Cuts `size` bytes into pieces, some of them empty, that lie in `memory` last first and apart.
template <typename Piece>
std::vector<Piece> Scatter(std::span<std::byte> memory, size_t size, std::mt19937_64& random) {
  std::vector<Piece> pieces;
  std::byte* end = memory.data() + memory.size();
  for (int left = 9; left >= 0; --left) {
    const size_t length = left == 0 ? size : left % 4 == 1 ? 0 : random() % (size / 2 + 1);
    end -= length + 1;
    size -= length;
    pieces.emplace_back(end, length);
  }
  return pieces;
}

TEST_P(Conformance, MessagesAreGatheredAndScattered) {
  std::mt19937_64 random(Seed());
  const Region region = near_domain_.CreateRegion(2 * kMiB).OrThrow();
  Bytes heap(2 * kMiB);
  for (const size_t size : {0, 5, 48, 3000, 8192, 8193, 70000, 1500000}) {
    for (int variant = 0; variant < 8; ++variant) {
      SCOPED_TRACE(::testing::Message() << size << " bytes, variant " << variant);
      const auto memory = ((variant & 1) != 0 ? region.bytes() : heap).first(size + 10);
      Fill(memory, random());
      std::vector<ConstBuffer> from = Scatter<ConstBuffer>(memory, size, random);
      Bytes message;
      for (const ConstBuffer& piece : from) {
        message.insert(message.end(), piece.data(), piece.data() + piece.size());
      }
      const size_t room = (variant & 2) != 0 ? size - size / 3 : size;
      Bytes landing(room + 10);
      std::vector<Buffer> into = Scatter<Buffer>(landing, room, random);
      Bytes expected = landing;
      const std::byte* next = message.data();
      for (const Buffer& piece : into) {
        std::copy_n(next, piece.size(), expected.begin() + (piece.data() - landing.data()));
        next += piece.size();
      }

      ASSERT_OK(a()->Send(to_b_, from));
      if ((variant & 4) != 0) Exchange(a(), b());
      ASSERT_OK(b()->Receive(into));
      // The calls have copied the lists.
      std::ranges::fill(from, ConstBuffer());
      std::ranges::fill(into, Buffer());
      const Completion done = Next(b());
      EXPECT_TRUE(Fails(done.status, room < size ? ErrorCode::kTruncated : ErrorCode::kOk));
      EXPECT_EQ(done.size, room);
      EXPECT_EQ(done.message_size, size);
      EXPECT_TRUE(landing == expected);
      EXPECT_OK(Next(a()).status);
    }
  }
}

// Between nodes, a channel's numbers start 256 below their wrap.
TEST_P(Conformance, EveryKindOfRecordCrossesTheWrapOfSequenceNumbers) {
  const Bytes message = Pattern(20 * kKiB, 1);
  const uint64_t one = 1;
  for (uint64_t lead = 244; lead <= 256; ++lead) {
    SCOPED_TRACE(lead);
    Party& from = Join(near_domain_);
    Party& to = Join(far_domain_);
    const Window window = Expose(to, from, Exposure::kOffsets, 8 + message.size());
    Bytes into(message.size());
    for (uint64_t i = 0; i < lead + 20; ++i) {
      ASSERT_OK(to->Receive(into, {.tag = 0, .ignore = UINT64_MAX, .context = i}));
      ASSERT_OK(from->Send(window.owner, {message.data(), i == lead ? message.size() : 0}, {i}));
      if (i != lead) continue;
      ASSERT_OK(from->Atomic(window.At(0), {.operand = {&one, 8}}));
      ASSERT_OK(from->Write(window.At(8), message));
    }
    for (uint64_t i = 0; i < lead + 20; ++i) {
      const Completion done = Next(to);
      ASSERT_OK(done.status);
      ASSERT_EQ(done.tag, done.context);
    }
    for (uint64_t i = 0; i < lead + 22; ++i) ASSERT_OK(Next(from).status);
    EXPECT_EQ(window.word(0), 1);
    EXPECT_TRUE(HasPattern(into, 1) && HasPattern(window.bytes.subspan(8), 1));
    Leave(from);
    Leave(to);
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

      Fill(from, 10);
      ASSERT_OK(b()->Receive(into));
      EXPECT_OK(Outcome(a()->Send(to_b_, from)));
      EXPECT_OK(Next(b()).status);
      EXPECT_TRUE(HasPattern(into, 10));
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
  PollUntil([&] { return Metric(b(), "peers") != 0; });
  EXPECT_EQ(Metric(b(), "peers"), 1);
}

// A second channel would let a later message overtake the first.
TEST_P(Conformance, PeersThatSpeakFirstAtOnceShareOneChannel) {
  constexpr uint64_t kEach = 20;
  const std::pair<Party*, Peer> ends[] = {{a_, to_b_}, {b_, Resolve(b(), a())}};
  for (uint64_t tag = 0; tag < kEach; ++tag) {
    for (const auto& [party, peer] : ends) {
      ASSERT_OK((*party)->Send(peer, {}, {.tag = tag, .inject = true}));
    }
    if (tag == kEach / 2) Settle();
  }
  for (const auto& [party, peer] : ends) {
    for (uint64_t tag = 0; tag < kEach; ++tag) {
      ASSERT_OK((*party)->Receive({}, {.tag = 0, .ignore = UINT64_MAX}));
      const Completion done = Next(*party);
      ASSERT_OK(done.status);
      EXPECT_EQ(done.tag, tag);
      EXPECT_TRUE(done.peer == peer);
    }
  }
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
  PollUntil([&] { return Metric(b(), "unexpected_bytes") != 0; });
  EXPECT_LT(Metric(b(), "unexpected_bytes"), 4 * kMiB);
  // Others keep moving, another tenant's too, and so does the receiver's own memory.
  Settle();
  for (const TestGateway& gateway : gateways()) {
    gateway.Control({"create", "domain", "default/tenant"});
  }
  Domain tenant_here = Domain::Attach({near().socket(), "default/tenant"}).OrThrow();
  Domain tenant_there = Domain::Attach({far().socket(), "default/tenant"}).OrThrow();
  Exchange(Join(tenant_here), Join(tenant_there));
  const Window window = Expose(b(), *senders[0], Exposure::kOffsets, message.size());
  ASSERT_OK((*senders[0])->Write(window.At(0), message));
  PollUntil([&] { return HasPattern(window.bytes, 2); });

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
      ASSERT_OK(endpoint.Wait(kPatience).status);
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
