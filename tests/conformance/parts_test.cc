// Messages above the inline threshold, which go at once between nodes.
#include "tests/conformance/fixture.h"
#include "tests/conformance/program.h"

namespace weft::testing {
namespace {

constexpr size_t kPart = 16 * kKiB;
constexpr size_t kLongestAtOnce = 256 * kKiB;

// Messages go from `from` to `to`, until the channel has the credit for the longest.
template <typename Next>
void Warm(Party& from, Peer peer, Party& to, Next next) {
  Bytes bytes(kLongestAtOnce);
  Bytes into(kLongestAtOnce);
  for (int i = 0; i < 3; ++i) {
    ASSERT_OK(to->Receive(into));
    ASSERT_OK(from->Send(peer, bytes));
    ASSERT_OK(next(from).status);
    ASSERT_OK(next(to).status);
  }
}

TEST_P(BetweenNodes, AMidSizedSendCompletesWithoutAReceiveAndArrivesWhole) {
  Warm(a(), to_b_, b(), [&](Party& party) { return Next(party); });
  for (const size_t size : {8 * kKiB + 1, kPart, kPart + 1, 3 * kPart, kLongestAtOnce}) {
    SCOPED_TRACE(size);
    Bytes message = Pattern(size, size);
    ASSERT_OK(a()->Send(to_b_, message, {.tag = 1, .data = size}));
    ASSERT_OK(Next(a()).status);
    Fill(message, 0);
    PollUntil([&] { return b()->Peek({.tag = 1}).ok(); });
    EXPECT_EQ(b()->Peek({.tag = 1})->size, size);
    ASSERT_OK(b()->Receive(message, {.tag = 1}));
    const Completion done = Next(b());
    ASSERT_OK(done.status);
    EXPECT_EQ(done.data, size);
    EXPECT_TRUE(HasPattern(message, size));
  }
}

TEST_P(BetweenNodes, AShortReceiveTakesOnlyTheFrontOfAMessageInParts) {
  Warm(a(), to_b_, b(), [&](Party& party) { return Next(party); });
  const Bytes message = Pattern(4 * kPart, 1);
  for (const size_t room : {size_t{0}, kPart - 1, kPart, 2 * kPart + 1, 4 * kPart - 1}) {
    SCOPED_TRACE(room);
    Bytes into(message.size());
    ASSERT_OK(b()->Receive(std::span(into).first(room)));
    ASSERT_OK(a()->Send(to_b_, message));
    EXPECT_TRUE(Fails(Next(b()).status, ErrorCode::kTruncated));
    ASSERT_OK(Next(a()).status);
    EXPECT_TRUE(HasPattern(std::span(into).first(room), 1));
    EXPECT_TRUE(IsZero(std::span(into).subspan(room)));
  }
}

TEST_P(BetweenNodes, EveryMidSizedSendThatCompletedArrivesThoughItsProgramExits) {
  constexpr int kMessages = 40;
  constexpr size_t kSize = 100 * kKiB + 3;
  const Address address = b()->address();
  Program sender([&] {
    Domain domain = AttachNear().OrThrow();
    Endpoint endpoint = domain.CreateEndpoint().OrThrow();
    const Peer peer = endpoint.Resolve(address).OrThrow();
    for (int i = 0; i < kMessages; ++i) {
      const Bytes message = Pattern(kSize, i);
      endpoint.Send(peer, message).OrThrow();
      endpoint.Wait(kPatience).status.OrThrow();
    }
    _exit(0);
  });
  Bytes into(kSize);
  for (int i = 0; i < kMessages; ++i) {
    // The first may need its receive. The others wait among the unexpected ones, or in the outbox.
    if (i == 3) PollUntil([&] { return sender.Ended(); });
    ASSERT_OK(b()->Receive(into));
    ASSERT_OK(Next(b()).status);
    ASSERT_TRUE(HasPattern(into, i));
  }
  EXPECT_EQ(sender.status(), 0);
}

}  // namespace
}  // namespace weft::testing
