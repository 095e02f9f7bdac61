// Who makes progress, and the fabric's tunables.
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

thread_local uint64_t yields = 0;

bool TurnsReadable(int descriptor, std::chrono::milliseconds timeout) {
  pollfd wanted{.fd = descriptor, .events = POLLIN};
  return poll(&wanted, 1, timeout.count()) == 1;
}

// An event loop, which polls only when `source` says that there may be a reason to.
template <typename Source>
void LoopUntil(Source& source, const std::function<bool()>& poll_and_check) {
  const int descriptor = source.Descriptor().OrThrow();
  while (!poll_and_check()) {
    if (source.ReadyToSleep() && !TurnsReadable(descriptor, kPatience)) {
      throw std::runtime_error("a wake-up was lost");
    }
  }
}

TEST_P(Conformance, ARegistrationIsServedOnlyWhileItsOwnerMakesProgress) {
  const Window window = Expose(Exposure::kOffsets, 8);
  const Bytes source = Pattern(8, 1);
  Exchange(a(), b());
  b().polling = false;
  ASSERT_OK(a()->Write(window.At(0), source));
  Settle();
  EXPECT_TRUE(a().done.empty() && IsZero(window.bytes));
  b().polling = true;
  EXPECT_OK(Next(a()).status);
}

TEST_P(BetweenNodes, ALoopOfPollsYieldsToTheGatewayUnlessToldNotTo) {
  Domain domain = AttachFar().OrThrow();
  const auto yields_after_a_message = [&](Party& party) {
    Exchange(a(), party);
    const uint64_t before = yields;
    for (int i = 0; i < 2000; ++i) party->Poll({});
    return yields - before;
  };
  EXPECT_EQ(yields_after_a_message(Join(domain, {.polls_yield = false})), 0);
  // On a busy machine it may have paused its yields, for a while.
  Party& usual = Join(domain);
  PollUntil([&] { return yields_after_a_message(usual) > 0; });
}

TEST_P(Conformance, AProgressThreadServesAnEndpointThatIsLeftAlone) {
  Domain domain = AttachFar({.progress = Progress::kThread}).OrThrow();
  Endpoint idle = domain.CreateEndpoint().OrThrow();
  Bytes memory(3 * kMiB);
  const Registration registration = domain.Register(memory, {.key = 1}).OrThrow();
  CompletionCounter written = domain.CreateCounter().OrThrow();
  ASSERT_OK(idle.Bind(written, Classes::kRemoteWrite));
  Bytes landing(memory.size());
  ASSERT_OK(idle.Receive(landing));
  ASSERT_OK(idle.Send(idle.Resolve(a()->address()).OrThrow(), memory, {.trigger = {&written, 1}}));

  const Peer peer = a()->Resolve(idle.address()).OrThrow();
  const Bytes source = Pattern(memory.size(), 1);
  Bytes read(memory.size());
  Bytes received(memory.size());
  ASSERT_OK(Outcome(a()->Write({peer, 1, 0}, source)));
  ASSERT_OK(Outcome(a()->Read({peer, 1, 0}, read)));
  ASSERT_OK(Outcome(a()->Receive(received)));
  ASSERT_OK(Outcome(a()->Send(peer, source, {.level = CompletionLevel::kDelivery})));
  for (int i = 0; i < 2; ++i) EXPECT_OK(idle.Wait(kPatience).status);
  EXPECT_TRUE(HasPattern(read, 1) && HasPattern(received, 1) && HasPattern(landing, 1));
}

TEST_P(Conformance, EventLoopsLoseNoWakeUp) {
  constexpr int kRounds = 100;
  std::mt19937_64 random(Seed());
  for (const bool thread_safe : {false, true}) {
    SCOPED_TRACE(thread_safe);
    Domain domain = AttachFar({.thread_safe = thread_safe}).OrThrow();
    CompletionQueue queue = domain.CreateQueue().OrThrow();
    CompletionCounter counter = domain.CreateCounter().OrThrow();
    Endpoint endpoint = domain.CreateEndpoint().OrThrow();
    ASSERT_OK(endpoint.Bind(queue, Classes::kRemoteWrite));
    ASSERT_OK(endpoint.Bind(counter, Classes::kRemoteRead));
    Bytes memory(300 * kKiB);
    const Registration registration = domain.Register(memory, {.key = 1}).OrThrow();
    const Peer peer = a()->Resolve(endpoint.address()).OrThrow();
    const std::jthread initiator([&] {
      Bytes local(memory.size());
      const auto finish = [&](const Status& call) {
        ASSERT_OK(call);
        Completion done;
        LoopUntil(a().endpoint, [&] { return a()->Poll({&done, 1}) != 0; });
        EXPECT_OK(done.status);
        // The gap is the input under test: it straddles the moment when the other falls asleep.
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 200));
      };
      for (int round = 0; round < kRounds; ++round) {
        const Buffer buffer(local.data(), round % 10 == 0 ? local.size() : 8);
        finish(a()->Write({peer, 1, 0}, buffer, {.data = 1}));
        finish(a()->Read({peer, 1, 0}, buffer));
        finish(a()->Send(peer, buffer, {.level = CompletionLevel::kDelivery}));
      }
    });
    for (uint64_t round = 0; round < kRounds; ++round) {
      Completion done;
      LoopUntil(queue, [&] { return queue.Poll({&done, 1}) != 0; });
      LoopUntil(counter, [&] { return counter.Read() > round; });
      ASSERT_OK(endpoint.Receive(memory));
      LoopUntil(endpoint, [&] { return endpoint.Poll({&done, 1}) != 0; });
      ASSERT_OK(done.status);
    }
    ASSERT_OK(endpoint.Close());
  }
}

TEST_P(OnOneNode, AStreamThatBeganUnexpectedDoesNotStaySo) {
  constexpr uint64_t kWindow = 16;
  constexpr uint64_t kMessages = 50 * kWindow;
  Exchange(a(), b());
  const double before = Metric(b(), "unexpected_messages_total");
  for (uint64_t i = 0; i < kMessages; ++i) ASSERT_OK(a()->Send(to_b_, {&i, 8}, {.inject = true}));
  std::array<Completion, kWindow> done;
  ASSERT_EQ(b()->Poll(done), 0U);
  std::array<uint64_t, kWindow> words{};
  for (uint64_t first = 0; first < kMessages; first += kWindow) {
    for (uint64_t& word : words) ASSERT_OK(b()->Receive({&word, 8}));
    for (size_t count = 0; count < kWindow;) count += b()->Poll(std::span(done).subspan(count));
    for (uint64_t i = 0; i < kWindow; ++i) {
      ASSERT_EQ(words[i], first + i);
      ASSERT_EQ(done[i].buffer, &words[i]);
    }
  }
  EXPECT_LT(Metric(b(), "unexpected_messages_total") - before, kMessages / 4);
}

// More than share the bits of the wake hints.
constexpr size_t kCrowd = 70;

TEST_P(OnOneNode, AParkedPeerIsHeardByTheNextPoll) {
  std::vector<Party*> crowd;
  for (size_t i = 0; i < kCrowd; ++i) Exchange(*crowd.emplace_back(&Join(far_domain_)), a());
  PollUntil([&] { return Metric(a(), "parked_peers") >= kCrowd; });
  for (uint64_t i = 0; i < kCrowd; ++i) {
    uint64_t word = 0;
    ASSERT_OK(a()->Receive({&word, 8}));
    ASSERT_OK((*crowd[i])->Send(Resolve(*crowd[i], a()), {&i, 8}));
    Completion done;
    ASSERT_EQ(a()->Poll({&done, 1}), 1U) << i;
    EXPECT_EQ(word, i);
  }
}

TEST_P(OnOneNode, AParkedPeerWakesASleeperAndItsDeathIsNoticed) {
  std::vector<Party*> crowd;
  for (size_t i = 0; i < 8; ++i) Exchange(*crowd.emplace_back(&Join(far_domain_)), a());
  PollUntil([&] { return Metric(a(), "parked_peers") >= 8; });
  const Peer to_a = Resolve(*crowd[0], a());
  const int descriptor = a()->Descriptor().OrThrow();
  ASSERT_OK(a()->Receive({}));
  while (!a()->ReadyToSleep()) continue;
  ASSERT_OK((*crowd[0])->Send(to_a, {}));
  EXPECT_TRUE(TurnsReadable(descriptor, kPatience));
  EXPECT_OK(Next(a()).status);

  ASSERT_OK(a()->Receive({}, {.from = Resolve(a(), *crowd[1])}));
  Leave(*crowd[1]);
  EXPECT_TRUE(Fails(Next(a()).status, ErrorCode::kPeerGone));
}

TEST_P(Conformance, ADescriptorIsQuietUntilThereIsNews) {
  EventQueue events = far_domain_.CreateEventQueue().OrThrow();
  ASSERT_OK(b()->Bind(events));
  const int descriptor = events.Descriptor().OrThrow();
  PollUntil([&] {
    return events.ReadyToSleep() && !TurnsReadable(descriptor, std::chrono::milliseconds(5));
  });
  ASSERT_OK(a()->Send(to_b_, {}));
  const Background sender(a());
  EXPECT_TRUE(TurnsReadable(descriptor, kPatience));
  LoopUntil(events, [&] { return events.Poll().has_value(); });
}

TEST_P(Conformance, ThreadsShareAnEndpointOfAThreadSafeDomain) {
  constexpr uint64_t kThreads = 4;
  constexpr uint64_t kRounds = 200;
  Domain here = AttachNear({.thread_safe = true}).OrThrow();
  Domain there = AttachFar({.thread_safe = true}).OrThrow();
  CompletionCounter received = there.CreateCounter().OrThrow();
  Endpoint client = here.CreateEndpoint().OrThrow();
  Endpoint server = there.CreateEndpoint({.own_queue = false}).OrThrow();
  ASSERT_OK(server.Bind(received, Classes::kReceive));
  const Peer peer = client.Resolve(server.address()).OrThrow();
  uint64_t total = 0;
  const Registration sum = there.Register({&total, 8}, {.key = 1}).OrThrow();
  const auto size_of = [](uint64_t id) { return id % 16 == 0 ? 70 * kKiB : id % 200; };
  std::vector<Bytes> sent;
  std::vector<Bytes> into;
  for (uint64_t id = 0; id < kThreads * kRounds; ++id) {
    sent.push_back(Pattern(size_of(id), id));
    into.emplace_back(size_of(id));
  }
  std::vector<std::atomic<int>> ends(sent.size());
  std::atomic<uint64_t> clients_left = kThreads;
  const uint64_t one = 1;

  std::vector<std::jthread> threads;
  for (uint64_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (uint64_t id = thread * kRounds; id < (thread + 1) * kRounds; ++id) {
        client.Send(peer, sent[id], {.tag = thread, .context = id}).OrThrow();
        client.Atomic({peer, 1, 0}, {.operand = {&one, 8}}, {.context = id}).OrThrow();
        for (int i = 0; i < 2; ++i) {
          const Completion done = client.Wait(kPatience);
          EXPECT_OK(done.status);
          ++ends[done.context];
        }
      }
      if (--clients_left == 0) received.Add(1).OrThrow();
    });
    threads.emplace_back([&, thread] {
      for (uint64_t id = thread * kRounds; id < (thread + 1) * kRounds; ++id) {
        const Registration passing = there.Register(into[id]).OrThrow();
        server.Receive(into[id], {.tag = thread}).OrThrow();
        received.Read();
      }
      EXPECT_OK(received.Wait(sent.size() + 1, kPatience));
    });
  }
  threads.clear();
  EXPECT_EQ(total, sent.size());
  for (uint64_t id = 0; id < sent.size(); ++id) {
    ASSERT_TRUE(ends[id] == 2 && HasPattern(into[id], id)) << id;
  }
}

TEST_P(OnOneNode, AnotherThreadEndsAWait) {
  Domain domain = AttachNear({.thread_safe = true}).OrThrow();
  CompletionQueue shared = domain.CreateQueue().OrThrow();
  CompletionCounter counter = domain.CreateCounter().OrThrow();
  CompletionQueue unshared = near_domain_.CreateQueue().OrThrow();
  std::mt19937_64 random(Seed());
  Completion none[1];
  for (uint64_t round = 1; round <= 50; ++round) {
    const std::jthread waker([&] {
      const auto pause = [&] {
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 1000));
      };
      pause();
      shared.Post({.context = round}).OrThrow();
      pause();
      counter.Add(1).OrThrow();
      pause();
      unshared.Interrupt();
    });
    // With a timeout, a wait that missed its wake-up would still pass.
    EXPECT_EQ(shared.Wait().context, round);
    EXPECT_OK(counter.Wait(round));
    EXPECT_EQ(unshared.Wait(none), 0);
  }
}

TEST_P(Conformance, TheInlineThresholdDecidesWhichSendsWaitForAReceive) {
  for (const size_t threshold : {8192, 100, 1}) {
    if (threshold != 8192) Reconfigure({"--inline-threshold", std::to_string(threshold)});
    // At the default, longer messages go at once through a gateway too.
    const size_t waiting = (threshold == 8192 && !direct() ? 256 * kKiB : threshold) + 1;
    const Bytes message = Pattern(std::max(waiting, kMaxInjectBytes), 1);
    const size_t sizes[] = {waiting, threshold, kMaxInjectBytes};
    for (size_t i = 0; i < 3; ++i) {
      ASSERT_OK(a()->Send(to_b_, {message.data(), sizes[i]}, {.inject = i == 2}));
    }
    EXPECT_EQ(Next(a()).size, threshold);
    Settle();
    EXPECT_TRUE(a().done.empty());
    for (const size_t size : sizes) {
      Bytes into(size);
      ASSERT_OK(b()->Receive(into));
      EXPECT_EQ(Next(b()).size, size);
      EXPECT_TRUE(HasPattern(into, 1));
    }
    EXPECT_EQ(Next(a()).size, waiting);
  }
}

TEST_P(Conformance, PastTheBoundOnUnexpectedBytesTheLastTagStillArrives) {
  constexpr uint64_t kCount = 1000;
  Reconfigure({"--max-unexpected", "1MiB"});
  const Bytes message = Pattern(8 * kKiB, 1);
  Bytes into(message.size());
  for (uint64_t tag = 0; tag < kCount; ++tag) ASSERT_OK(a()->Send(to_b_, message, {.tag = tag}));
  for (uint64_t tag = kCount; tag-- > 0;) {
    Fill(into, 0);
    ASSERT_OK(b()->Receive(into, {.tag = tag}));
    ASSERT_OK(Next(b()).status);
    ASSERT_TRUE(HasPattern(into, 1));
    if (tag != kCount - 1) continue;
    PollUntil([&] { return Metric(b(), "queue_depth", {"queue=\"unexpected\""}) == kCount - 1; });
    // The bound, and what was in the channel when it was reached.
    EXPECT_GT(Metric(b(), "unexpected_bytes"), kMiB / 2);
    EXPECT_LT(Metric(b(), "unexpected_bytes"), 2 * kMiB);
  }
  for (uint64_t i = 0; i < kCount; ++i) ASSERT_OK(Next(a()).status);
}

TEST_P(Conformance, PastTheBoundOnUnexpectedMessagesAWaitSaysWhyItIsInVain) {
  constexpr uint64_t kCount = 30000;
  Reconfigure({"--max-unexpected-messages", "1024"});
  Party& sender = Join(near_domain_, {.send_queue_size = kCount});
  const Peer peer = Resolve(sender, b());
  for (uint64_t tag = 0; tag < kCount; ++tag)
    ASSERT_OK(sender->Send(peer, {}, {.tag = tag, .report = Report::kNever}));
  ASSERT_OK(b()->Receive({}, {.tag = kCount - 1}));
  PollUntil(
      [&] { return Fails(b()->Wait(Timeout::zero()).status, ErrorCode::kTimedOut, "unexpected"); });
  for (uint64_t tag = 0; tag < kCount - 1; ++tag) {
    PollUntil([&] { return b()->Peek({.tag = tag, .then = PeekOptions::Then::kDiscard}).ok(); });
  }
  EXPECT_EQ(Next(b()).tag, kCount - 1);
}

TEST_P(BetweenNodes, TrafficFlowsWithTheFewestPrepostedBuffers) {
  Reconfigure({"--preposted-buffers", "64", "--buffer-groups", "2"});
  const Window window = Expose(Exposure::kGrant, 4 * kMiB);
  const Bytes source = Pattern(window.bytes.size(), 1);
  for (size_t at = 0; at < kMiB; at += kKiB)
    ASSERT_OK(a()->Write(window.At(at), {&source[at], kKiB}));
  for (size_t at = 0; at < kMiB; at += kKiB) ASSERT_OK(Next(a()).status);
  ASSERT_OK(Outcome(a()->Write(window.At(kMiB), std::span(source).subspan(kMiB))));
  EXPECT_TRUE(HasPattern(window.bytes, 1));
}

TEST_P(OnOneNode, TunablesOutOfRangeAreRefused) {
  const std::pair<std::string, std::string> settings[] = {
      {"--inline-threshold", "8193"}, {"--preposted-buffers", "1"}, {"--buffer-groups", "1000000"}};
  for (const auto& [flag, value] : settings) {
    EXPECT_ANY_THROW(near().Control({"update", "fabric", "default", flag, value}));
    EXPECT_NE(near().Log().find(value + " is "), std::string::npos) << flag;
  }
}

}  // namespace
}  // namespace weft::testing

// This takes the place of the C library's, for libweft too.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int sched_yield() noexcept {
  ++weft::testing::yields;
  return static_cast<int>(syscall(SYS_sched_yield));
}
