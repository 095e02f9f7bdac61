// Peers that die, exit or fall silent under every kind of operation.
#include <csignal>
#include <set>

#include "tests/conformance/fixture.h"
#include "tests/conformance/program.h"

namespace weft::testing {
namespace {

// Starts a short and a long read and write, and both kinds of atomic. Returns how many that is.
size_t StartAccesses(Party& party, const Target& target, std::span<std::byte> memory,
                     uint64_t first_context) {
  uint64_t context = first_context;
  for (const auto local : {memory.first(8), memory}) {
    party->Write(target, local, {.context = context++}).OrThrow();
    party->Read(target, local, {.context = context++}).OrThrow();
  }
  party->Atomic(target, {.operand = memory.first(8)}, {.context = context++}).OrThrow();
  party
      ->Atomic(target, {.operand = memory.first(8), .result = memory.first(8)},
               {.context = context++})
      .OrThrow();
  return context - first_context;
}

TEST_P(Conformance, APeersDeathEndsEachOperationOnceAndWakesACounter) {
  const Address address = a()->address();
  Program victim([&] {
    Domain domain = AttachFar().OrThrow();
    Bytes memory(kMiB);
    const Registration registration = domain.Register(memory, {.key = 1}).OrThrow();
    Endpoint endpoint = domain.CreateEndpoint({.name = "victim"}).OrThrow();
    endpoint.Receive({}).OrThrow();
    endpoint.Wait().status.OrThrow();
    endpoint.Send(endpoint.Resolve(address).OrThrow(), {}).OrThrow();
    endpoint.Wait().status.OrThrow();
    pause();
  });
  CompletionCounter counter = near_domain_.CreateCounter().OrThrow();
  ASSERT_OK(a()->Bind(counter, Classes::kAll));
  const Peer peer = a()->Resolve(Far("victim"), kPatience).OrThrow();
  ASSERT_OK(Outcome(a()->Send(peer, {})));
  ASSERT_OK(Outcome(a()->Receive({})));

  Bytes memory(kMiB);
  uint64_t count = StartAccesses(a(), {peer, 1, 0}, memory, 0);
  ASSERT_OK(a()->Send(peer, memory, {.context = count++}));
  ASSERT_OK(a()->Send(peer, {}, {.context = count++, .level = CompletionLevel::kDelivery}));
  ASSERT_OK(a()->Receive({}, {.from = peer, .context = count++}));
  ASSERT_OK(a()->Receive(memory, {.from = peer, .context = count++, .min_free = 1}));
  ASSERT_OK(a()->Send(peer, {}, {.context = count++, .inject = true, .fence = true}));
  Settle();
  victim.Kill();

  EXPECT_TRUE(Fails(counter.Wait(3, kPatience), ErrorCode::kPeerGone, Far("victim")));
  std::set<uint64_t> ended;
  for (uint64_t i = 0; i < count; ++i) {
    const Completion done = Next(a());
    EXPECT_TRUE(Fails(done.status, ErrorCode::kPeerGone, Far("victim"))) << done.context;
    ended.insert(done.context);
  }
  EXPECT_EQ(ended.size(), count);
  EXPECT_EQ(counter.ReadErrors(), count);
  Exchange(a(), b());
  EXPECT_TRUE(a().done.empty());
}

TEST_P(Conformance, AClosedEndpointsGrantsOpenNothing) {
  const Window window = Expose(Exposure::kGrant, kMiB);
  Bytes memory = Pattern(kMiB, 1);
  ASSERT_OK(Outcome(a()->Write(window.At(0), {})));
  ASSERT_OK(b()->Close());
  for (size_t count = StartAccesses(a(), window.At(0), memory, 0); count > 0; --count) {
    const Status status = Next(a()).status;
    EXPECT_TRUE(Fails(status, ErrorCode::kPeerGone, Far("b")) ||
                Fails(status, ErrorCode::kInvalidKey, Far("b")))
        << status.ToString();
  }
  EXPECT_TRUE(IsZero(window.bytes) && HasPattern(memory, 1));
}

TEST_P(Conformance, InjectsArriveThoughTheirProgramClosesAndExitsAtOnce) {
  constexpr uint64_t kCount = 100;
  const Window window = Expose(Exposure::kOffsets, 8);
  const Address address = b()->address();
  Program sender([&] {
    Domain domain = AttachNear().OrThrow();
    Endpoint endpoint = domain.CreateEndpoint({.own_queue = false}).OrThrow();
    const Peer peer = endpoint.Resolve(address).OrThrow();
    for (uint64_t i = 0; i < kCount; ++i) {
      const Bytes message = Pattern(4 * kKiB, i);
      Status status;
      while ((status = endpoint.Send(peer, message, {.inject = true})).code() ==
             ErrorCode::kTryAgain) {
        endpoint.Wait(std::chrono::milliseconds(1));
      }
      status.OrThrow();
      endpoint.Atomic({peer, window.key, 0}, {.operand = {&i, 8}}, {.inject = true}).OrThrow();
    }
    endpoint.Close().OrThrow();
  });
  PollUntil([&] { return sender.Ended(); });
  ASSERT_EQ(sender.status(), 0);
  Bytes into(4 * kKiB);
  for (uint64_t i = 0; i < kCount; ++i) {
    ASSERT_OK(b()->Receive(into));
    ASSERT_OK(Next(b()).status);
    ASSERT_TRUE(HasPattern(into, i));
  }
  PollUntil([&] { return window.word(0) == kCount * (kCount - 1) / 2; });
}

TEST_P(Conformance, CloseWaitsUntilALongInjectHasBeenFetched) {
  Party& leaver = Join(near_domain_);
  const Window window = Expose(b(), leaver, Exposure::kOffsets, kMaxInjectBytes);
  ASSERT_OK(leaver->Write(window.At(0), Pattern(kMaxInjectBytes, 1), {.inject = true}));
  {
    const Background serving(b());
    EXPECT_OK(leaver->Close(kPatience));
  }
  b().polling = true;
  PollUntil([&] { return HasPattern(window.bytes, 1); });
}

TEST_P(BetweenNodes, HeldPacketsFindACancelledReceiveAndAClosedRegistrationGone) {
  const Bytes source = Pattern(kMiB, 1);
  for (const size_t size : {size_t{8}, 2 * kKiB, kMiB}) {
    SCOPED_TRACE(size);
    const std::span<const std::byte> sent(source.data(), size);
    Window window = Expose(Exposure::kVirtualAddresses, size);
    Bytes cancelled(size);
    ASSERT_OK(b()->Receive(cancelled, {.context = 1}));
    Exchange(a(), b());

    far().Freeze();
    ASSERT_OK(a()->Write(window.At(0), sent, {.context = 1}));
    ASSERT_OK(a()->Atomic(window.At(0), {.operand = sent.first(8)}, {.context = 1}));
    ASSERT_OK(a()->Send(to_b_, sent, {.context = 2}));
    Exchange(Join(near_domain_), Join(near_domain_));
    ASSERT_OK(b()->Cancel(1));
    EXPECT_TRUE(Fails(Next(b()).status, ErrorCode::kCancelled));
    ASSERT_OK(window.registration.Close());
    Fill(cancelled, 2);
    Fill(window.bytes, 2);
    far().Thaw();

    Bytes into(size);
    ASSERT_OK(b()->Receive(into));
    EXPECT_OK(Next(b()).status);
    for (int i = 0; i < 3; ++i) {
      const Completion done = Next(a());
      EXPECT_EQ(done.status.code(), done.context == 1 ? ErrorCode::kInvalidKey : ErrorCode::kOk);
    }
    EXPECT_TRUE(HasPattern(into, 1) && HasPattern(cancelled, 2) && HasPattern(window.bytes, 2));
  }
}

TEST_P(BetweenNodes, SilenceFailsEveryKindOfAccessAndLeavesItsBufferAlone) {
  Reconfigure({"--peer-timeout", "1s"});
  CompletionCounter counter = near_domain_.CreateCounter().OrThrow();
  EventQueue events = near_domain_.CreateEventQueue().OrThrow();
  ASSERT_OK(a()->Bind(counter, Classes::kRead | Classes::kWrite));
  ASSERT_OK(a()->Bind(events));
  Party& neighbour = Join(near_domain_);
  std::vector<Window> windows;
  for (const Exposure exposure : kExposures) windows.push_back(Expose(exposure, kMiB));
  const Region own = near_domain_.CreateRegion(kMiB).OrThrow();
  Exchange(a(), b());
  EXPECT_EQ(Next(events).kind, Event::Kind::kPeerUp);

  far().Freeze();
  size_t count = 0;
  for (const Window& window : windows)
    count += StartAccesses(a(), window.At(0), own.bytes(), count);
  EXPECT_TRUE(Fails(counter.Wait(1, kPatience), ErrorCode::kPeerUnreachable, far().address()));
  std::set<uint64_t> ended;
  for (size_t i = 0; i < count; ++i) {
    const Completion done = Next(a());
    EXPECT_TRUE(Fails(done.status, ErrorCode::kPeerUnreachable, far().address())) << done.context;
    ended.insert(done.context);
  }
  EXPECT_EQ(ended.size(), count);
  EXPECT_EQ(counter.ReadErrors(), count);
  const Event down = Next(events);
  EXPECT_EQ(down.kind, Event::Kind::kPeerDown);
  EXPECT_TRUE(Fails(down.status, ErrorCode::kPeerUnreachable));
  Fill(own.bytes(), 7);
  Exchange(neighbour, Join(near_domain_));

  far().Thaw();
  EXPECT_EQ(Next(events).kind, Event::Kind::kPeerUp);
  const uint64_t zero = 0;
  for (const Window& window : windows) {
    EXPECT_OK(Outcome(a()->Atomic(window.At(0), {.operand = {&zero, 8}}))) << window.exposure;
  }
  Settle();
  EXPECT_TRUE(HasPattern(own.bytes(), 7) && a().done.empty());
  // The failed writes carried zeros, and must not have gone back for what the buffer holds now.
  for (const Window& window : windows) EXPECT_TRUE(IsZero(window.bytes)) << window.exposure;
}

}  // namespace
}  // namespace weft::testing
