// A send that was reported as complete arrives, and a close that was reported frees its memory.
#include <csignal>
#include <future>
#include <set>

#include "tests/conformance/fixture.h"
#include "tests/conformance/program.h"

namespace weft::testing {
namespace {

TEST_P(Conformance, EveryInjectThatWasAcceptedArrivesThoughItsProgramIsKilled) {
  b().polling = false;
  const Address address = b()->address();
  // It injects until it is refused, and its exit status is the count.
  Program sender([&] {
    Domain domain = AttachNear().OrThrow();
    Endpoint endpoint = domain.CreateEndpoint().OrThrow();
    const Peer peer = endpoint.Resolve(address).OrThrow();
    int count = 0;
    while (count < 255) {
      const Status status = endpoint.Send(peer, Pattern(kMaxInjectBytes, count), {.inject = true});
      if (status.ok()) {
        ++count;
        continue;
      }
      if (status.code() != ErrorCode::kTryAgain) _exit(0);
      if (count != 0) break;
      endpoint.Wait(std::chrono::milliseconds(1));
    }
    _exit(count);
  });
  PollUntil([&] { return sender.Ended(); });
  const int count = WEXITSTATUS(sender.status());
  ASSERT_GT(count, 1);
  b().polling = true;
  Bytes into(kMaxInjectBytes);
  for (int i = 0; i < count; ++i) {
    ASSERT_OK(b()->Receive(into));
    ASSERT_OK(Next(b()).status);
    ASSERT_TRUE(HasPattern(into, i));
  }
}

TEST_P(Conformance, ABusyReceiverGetsTheSendsOfMoreClosedEndpointsThanItsRingHolds) {
  constexpr uint64_t kSenders = 160;
  b().polling = false;
  for (uint64_t i = 0; i < kSenders; ++i) {
    Party& sender = Join(near_domain_);
    const Bytes message = Pattern(kMaxInjectBytes, i);
    ASSERT_OK(sender->Send(Resolve(sender, b()), message, {.data = i}));
    ASSERT_OK(Next(sender).status);
    ASSERT_OK(sender->Close());
    Leave(sender);
  }
  b().polling = true;
  std::set<uint64_t> senders;
  Bytes into(kMaxInjectBytes);
  for (uint64_t i = 0; i < kSenders; ++i) {
    ASSERT_OK(b()->Receive(into));
    const Completion done = Next(b());
    ASSERT_OK(done.status);
    ASSERT_TRUE(HasPattern(into, done.data));
    senders.insert(done.data);
  }
  EXPECT_EQ(senders.size(), kSenders);
}

TEST_P(BetweenNodes, ACloseWaitsForAGatewayToLeaveItsSendsWith) {
  Exchange(a(), b());
  near().Freeze();
  ASSERT_OK(a()->Send(to_b_, {}, {.tag = 1}));
  ASSERT_OK(Next(a()).status);
  near().Stop(SIGKILL);
  a().polling = false;
  // A call fails only once the library has seen its gateway go.
  ASSERT_FALSE(a()->Resolve("nobody", std::chrono::milliseconds(100)).ok());
  std::future<Status> closed = std::async(std::launch::async, [&] { return a()->Close(); });
  near().Start();
  EXPECT_OK(closed.get());
  ASSERT_OK(b()->Receive({}, {.tag = 1}));
  EXPECT_OK(Next(b()).status);
}

TEST_P(OnOneNode, ACloseDoesNotFreeMemoryThatAStoppedGatewayWillWrite) {
  // The attach socket's longest patience, and a little more.
  constexpr std::chrono::seconds kLongerThanTheTimeout(17);
  Domain domain = AttachNear({.timeout = std::chrono::seconds(1)}).OrThrow();
  const Region into = domain.CreateRegion(kMiB).OrThrow();
  Party& reader = Join(domain);
  const Window window = Expose(b(), reader, Exposure::kGrant, kMiB);
  Fill(window.bytes, 1);
  ASSERT_OK(reader->Read(window.At(0), into.bytes().first(8)));
  ASSERT_OK(Next(reader).status);
  reader.polling = false;

  near().Freeze();
  ASSERT_OK(reader->Read(window.At(0), into.bytes()));
  std::future<Status> closed = std::async(std::launch::async, [&] {
    Status status = reader->Close();
    Fill(into.bytes(), 2);
    return status;
  });
  EXPECT_EQ(closed.wait_for(kLongerThanTheTimeout), std::future_status::timeout);
  near().Thaw();
  EXPECT_OK(closed.get());
  EXPECT_OK(b()->Revoke(window.key));
  EXPECT_TRUE(HasPattern(into.bytes(), 2));
  Leave(reader);
}

}  // namespace
}  // namespace weft::testing
