// Queues, counters and metrics.
#include <array>
#include <atomic>
#include <map>

#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

constexpr Classes kClasses[] = {Classes::kSend,  Classes::kReceive,    Classes::kRead,
                                Classes::kWrite, Classes::kRemoteRead, Classes::kRemoteWrite};

struct Form {
  Operation operation;
  Classes initiator;
  Classes target;
  bool inject = false;
  size_t size = 8;
  AtomicOp op = AtomicOp::kSum;
  bool tagged = false;
};
constexpr Form kForms[] = {
    {Operation::kSend, Classes::kSend, Classes::kReceive},
    {Operation::kSend, Classes::kSend, Classes::kReceive, true},
    {.operation = Operation::kSend,
     .initiator = Classes::kSend,
     .target = Classes::kReceive,
     .tagged = true},
    {Operation::kRead, Classes::kRead, Classes::kRemoteRead},
    {Operation::kRead, Classes::kRead, Classes::kRemoteRead, false, 9000},
    {Operation::kWrite, Classes::kWrite, Classes::kRemoteWrite},
    {Operation::kWrite, Classes::kWrite, Classes::kRemoteWrite, true},
    {Operation::kWrite, Classes::kWrite, Classes::kRemoteWrite, false, 9000},
    {Operation::kAtomic, Classes::kWrite, Classes::kRemoteWrite},
    {Operation::kAtomic, Classes::kWrite, Classes::kRemoteWrite, true},
    {Operation::kFetchAtomic, Classes::kRead, Classes::kRemoteRead},
    {Operation::kFetchAtomic, Classes::kRead, Classes::kRemoteRead, false, 8,
     AtomicOp::kMaskedSwap},
};

Status Start(Party& party, const Form& form, const Window& window, Bytes& from, Bytes& into) {
  const ConstBuffer input(from.data(), form.size);
  const Buffer output(into.data(), form.size);
  if (form.operation == Operation::kSend) {
    SendOptions options{.inject = form.inject};
    if (form.tagged) options.tag = 1;
    return party->Send(window.owner, input, options);
  }
  const RmaOptions options = window.Noticed({.inject = form.inject});
  if (form.operation == Operation::kRead) return party->Read(window.At(0), output, options);
  if (form.operation == Operation::kWrite) return party->Write(window.At(0), input, options);
  AtomicRequest request{.op = form.op, .operand = input};
  if (Compares(form.op)) request.compare = input;
  if (form.operation == Operation::kFetchAtomic) request.result = output;
  return party->Atomic(window.At(0), request, options);
}

Status ReceiveFor(Party& party, const Form& form, const Window& window) {
  return party->Receive(window.bytes,
                        {.tag = form.tagged ? std::optional<uint64_t>(1) : std::nullopt});
}

// A counter for each class, bound or not, and what each should show.
class Tally {
 public:
  Tally(Domain& domain, Party& party, Classes bound) : bound_(bound) {
    for (const Classes each : kClasses) {
      CompletionCounter& counter = counters_[each] = domain.CreateCounter().OrThrow();
      party->Bind(counter, Includes(bound, each) ? each : Classes::kNone).OrThrow();
    }
  }

  void Expect(Classes each) { expected_[each] += Includes(bound_, each) ? 1 : 0; }

  // Throws if a counter shows too much.
  bool Reached() {
    bool reached = true;
    for (auto& [each, counter] : counters_) {
      const uint64_t count = counter.Read();
      if (count > expected_[each] || counter.ReadErrors() != 0) {
        throw std::runtime_error("class " + std::to_string(static_cast<int>(each)) + " counted " +
                                 std::to_string(count) + ": " + counter.Wait(0).ToString());
      }
      reached = reached && count == expected_[each];
    }
    return reached;
  }

 private:
  Classes bound_;
  std::map<Classes, CompletionCounter> counters_;
  std::map<Classes, uint64_t> expected_;
};

TEST_P(Conformance, EveryCombinationOfCountersCountsEveryOperation) {
  Bytes from = Pattern(9000, 1);
  Bytes into(9000);
  for (int combination = 0; combination < 128; ++combination) {
    const auto bound = static_cast<Classes>(combination % 64);
    const bool queues = combination >= 64;
    Party& initiator = Join(near_domain_, {.own_queue = queues});
    Party& target = Join(far_domain_, {.own_queue = queues});
    Tally here(near_domain_, initiator, bound);
    Tally there(far_domain_, target, bound);
    for (const Exposure exposure : kExposures) {
      const Window window = Expose(target, initiator, exposure, from.size());
      for (const Form& form : kForms) {
        SCOPED_TRACE(::testing::Message() << "combination " << combination << ", form "
                                          << &form - kForms << ", on " << exposure);
        std::atomic_ref first_word(window.word(0));
        first_word = 0;
        const Status call = Start(initiator, form, window, from, into);
        if (!queues && !form.inject && !Includes(bound, form.initiator)) {
          ASSERT_TRUE(Fails(call, ErrorCode::kInvalidArgument, "counter"));
          continue;
        }
        ASSERT_OK(call);
        here.Expect(form.initiator);
        if (form.target == Classes::kReceive && !queues && !Includes(bound, form.target)) {
          ASSERT_TRUE(
              Fails(ReceiveFor(target, form, window), ErrorCode::kInvalidArgument, "counter"));
          continue;
        }
        if (form.target == Classes::kReceive) ReceiveFor(target, form, window).OrThrow();
        there.Expect(form.target);
        const bool changes = form.operation != Operation::kRead;
        PollUntil(
            [&] { return here.Reached() && there.Reached() && (!changes || first_word != 0); });
        if (queues && !form.inject) Next(initiator).status.OrThrow();
        if (queues && form.target == Classes::kReceive) Next(target).status.OrThrow();
      }
    }
    PollUntil([&] { return here.Reached() && there.Reached(); });
    ASSERT_TRUE(initiator.done.empty() && target.done.empty());
    Leave(initiator);
    Leave(target);
  }
}

TEST_P(Conformance, EveryClassOfOperationShowsInTheMetrics) {
  // The owner of a grant hears of accesses only if it counts them.
  CompletionCounter accesses = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(b()->Bind(accesses, Classes::kRemoteRead | Classes::kRemoteWrite));
  Bytes from(9000);
  Bytes into(9000);
  std::map<std::pair<Party*, Operation>, std::array<double, 2>> expected;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, from.size());
    for (const Form& form : kForms) {
      const bool sends = form.operation == Operation::kSend;
      ASSERT_OK(Start(a(), form, window, from, into));
      if (sends) ReceiveFor(b(), form, window).OrThrow();
      if (sends) Next(b()).status.OrThrow();
      if (!form.inject) Next(a()).status.OrThrow();
      const auto far_side =
          static_cast<Operation>(static_cast<int>(form.operation) + (sends ? 1 : 4));
      for (const auto& key : {std::pair(a_, form.operation), std::pair(b_, far_side)}) {
        expected[key][0] += 1;
        expected[key][1] += form.size;
      }
    }
    Settle();
  }
  ASSERT_EQ(expected.size(), kOperationCount);
  for (const auto& [key, totals] : expected) {
    const std::string op = "op=\"" + std::string(OperationName(key.second)) + "\"";
    const std::vector<std::string> labels = {op, "transport=\"" + transport() + "\""};
    EXPECT_EQ(Metric(*key.first, "operations_total", labels), totals[0]) << op;
    EXPECT_EQ(Metric(*key.first, "bytes_total", labels), totals[1]) << op;
  }
}

TEST_P(Conformance, ACounterIsReadAddedToSetAndWaitedFor) {
  CompletionCounter counter = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(b()->Bind(counter, Classes::kReceive));
  ASSERT_OK(counter.Set(10));
  ASSERT_OK(counter.Add(5));
  EXPECT_OK(counter.Wait(15, Timeout::zero()));
  EXPECT_TRUE(Fails(counter.Wait(16, std::chrono::milliseconds(2)), ErrorCode::kTimedOut));

  const Bytes message(8);
  for (int i = 0; i < 2; ++i) ASSERT_OK(b()->Receive({}));
  ASSERT_OK(a()->Send(to_b_, {}));
  {
    const Background sender(a());
    EXPECT_OK(counter.Wait(16, kPatience));
  }
  ASSERT_OK(a()->Send(to_b_, message));
  {
    const Background sender(a());
    EXPECT_TRUE(Fails(counter.Wait(17, kPatience), ErrorCode::kTruncated, "default/default/a"));
  }
  EXPECT_TRUE(Fails(counter.Wait(17, Timeout::zero()), ErrorCode::kTimedOut));
  EXPECT_EQ(counter.Read(), 16);
  EXPECT_EQ(counter.ReadErrors(), 1);
  EXPECT_EQ(Errors(b(), ErrorCode::kTruncated), 1);
  ASSERT_OK(counter.AddErrors(2));
  EXPECT_EQ(counter.ReadErrors(), 3);
  ASSERT_OK(counter.SetErrors(0));
  EXPECT_EQ(counter.ReadErrors(), 0);
}

TEST_P(Conformance, AQueueAndACounterServeSeveralEndpointsClassByClass) {
  CompletionQueue sends = near_domain_.CreateQueue().OrThrow();
  CompletionQueue accesses = near_domain_.CreateQueue().OrThrow();
  CompletionCounter all = near_domain_.CreateCounter().OrThrow();
  Party* parties[] = {&Join(near_domain_, {.id = 0}), &Join(near_domain_, {.id = 1})};
  for (uint32_t id = 0; id < 2; ++id) {
    Party& party = *parties[id];
    ASSERT_OK(party->Bind(sends, Classes::kSend));
    ASSERT_OK(party->Bind(accesses, Classes::kRead | Classes::kWrite));
    ASSERT_OK(party->Bind(all, Classes::kAll));
    EXPECT_FALSE(party->Bind(sends, Classes::kWrite).ok());
    EXPECT_FALSE(party->Bind(all, Classes::kWrite).ok());
    const Window window = Expose(b(), party, Exposure::kOffsets, 8);
    ASSERT_OK(party->Receive({}));
    ASSERT_OK(party->Send(window.owner, {}));
    ASSERT_OK(party->Write(window.At(0), {}));
    ASSERT_OK(b()->Send(Resolve(b(), party), {}));
    const std::pair<Completion, Operation> ends[] = {{Next(sends), Operation::kSend},
                                                     {Next(accesses), Operation::kWrite},
                                                     {Next(party), Operation::kReceive}};
    for (const auto& [done, operation] : ends) {
      EXPECT_OK(done.status);
      EXPECT_EQ(done.operation, operation);
      EXPECT_EQ(done.endpoint, id);
    }
  }
  EXPECT_EQ(all.Read(), 6);
  EXPECT_TRUE(Fails(sends.Close(), ErrorCode::kBusy));
  EXPECT_TRUE(Fails(all.Close(), ErrorCode::kBusy));
  for (Party* party : parties) Leave(*party);
  EXPECT_OK(sends.Close());
  EXPECT_OK(all.Close());
}

TEST_P(Conformance, ASelectiveQueueGetsWhatAsksForItAndEveryFailure) {
  CompletionQueue queue = near_domain_.CreateQueue().OrThrow();
  CompletionCounter counter = near_domain_.CreateCounter().OrThrow();
  EventQueue events = near_domain_.CreateEventQueue({.peer_events = false}).OrThrow();
  ASSERT_OK(a()->Bind(queue, Classes::kAll, {.selective = true}));
  ASSERT_OK(a()->Bind(counter, Classes::kAll));
  ASSERT_OK(a()->Bind(events));
  const Window window = Expose(Exposure::kOffsets, 8);
  uint64_t word = 0;
  const Buffer buffer(&word, 8);
  for (const Report report : {Report::kDefault, Report::kNever, Report::kAlways}) {
    const auto context = static_cast<uint64_t>(report);
    ASSERT_OK(a()->Receive({}, {.context = context, .report = report}));
    ASSERT_OK(b()->Send(Resolve(b(), a()), {}));
    ASSERT_OK(a()->Send(to_b_, {}, {.context = context, .report = report}));
    ASSERT_OK(a()->Write(window.At(0), buffer, {.context = context, .report = report}));
    ASSERT_OK(a()->Read(window.At(0), buffer, {.context = context, .report = report}));
  }
  PollUntil([&] { return counter.Read() == 12; });
  Completion entries[12];
  ASSERT_EQ(queue.Poll(entries), 4);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(entries[i].context, static_cast<uint64_t>(Report::kAlways));

  for (const bool inject : {false, true}) {
    ASSERT_OK(a()->Write(window.At(1), buffer,
                         {.context = 9, .inject = inject, .report = Report::kNever}));
    const Completion failed = Next(queue);
    EXPECT_TRUE(Fails(failed.status, ErrorCode::kOutOfRange, Far("b")));
    EXPECT_EQ(failed.context, 9);
    EXPECT_EQ(failed.operation, Operation::kWrite);
  }
  EXPECT_EQ(counter.Read(), 12);
  EXPECT_EQ(counter.ReadErrors(), 2);
  const Event event = Next(events);
  EXPECT_EQ(event.kind, Event::Kind::kInjectFailed);
  EXPECT_TRUE(Fails(event.status, ErrorCode::kOutOfRange));
  EXPECT_FALSE(events.Poll().has_value());
}

TEST_P(Conformance, AFullQueueSaysTryAgainAndDropsNothing) {
  CompletionQueue queue = far_domain_.CreateQueue({.size = 4}).OrThrow();
  CompletionCounter counter = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(b()->Bind(queue, Classes::kAll));
  ASSERT_OK(b()->Bind(counter, Classes::kAll));
  const Window window = Expose(Exposure::kOffsets, 8);
  for (uint64_t i = 0; i < 10; ++i) ASSERT_OK(b()->Receive({}));
  for (uint64_t i = 0; i < 10; ++i) ASSERT_OK(a()->Send(to_b_, {}, {.data = i}));
  PollUntil([&] { return counter.Read() == 10; });
  EXPECT_TRUE(Fails(b()->Receive({}), ErrorCode::kTryAgain, "queue"));
  EXPECT_TRUE(Fails(b()->Send(Resolve(b(), a()), {}), ErrorCode::kTryAgain, "queue"));
  EXPECT_TRUE(Fails(queue.Post({}), ErrorCode::kTryAgain));
  EXPECT_EQ(Metric(b(), "backpressure_total", {"reason=\"queue_full\""}), 2);

  for (uint64_t i = 10; i < 200; ++i) ASSERT_OK(a()->Write(window.At(0), {}, {.data = i}));
  Settle();
  for (uint64_t i = 0; i < 200; ++i) ASSERT_EQ(Next(queue).data, i);
  EXPECT_OK(b()->Receive({}));
  ASSERT_OK(queue.Post({.context = 77}));
  EXPECT_EQ(Next(queue).context, 77);
}

TEST_P(Conformance, DataForATargetWithNothingBoundIsAnError) {
  Party& deaf = Join(far_domain_, {.own_queue = false});
  const Window window = Expose(deaf, a(), Exposure::kOffsets, 8);
  const Bytes source = Pattern(8, 1);
  EXPECT_TRUE(
      Fails(Outcome(a()->Write(window.At(0), source, {.data = 1})), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(IsZero(window.bytes));
}

TEST_P(Conformance, ANotificationThatItsPeerMayNotTakeIsAnEvent) {
  EventQueue events = near_domain_.CreateEventQueue({.peer_events = false}).OrThrow();
  ASSERT_OK(a()->Bind(events));
  Party& narrow = Join(far_domain_, {.capabilities = Capabilities::kMessages});
  const Window window = Expose(narrow, a(), Exposure::kRegion, 8);
  const Bytes source = Pattern(8, 1);
  EXPECT_OK(Outcome(a()->Write(window.At(0), source, window.Noticed({.data = 1}))));
  EXPECT_TRUE(Fails(Next(events).status, ErrorCode::kPermissionDenied, "rma"));
  EXPECT_TRUE(narrow.done.empty());
}

TEST_P(OnOneNode, ARegistrationsCounterCountsAListOnce) {
  Window windows[] = {Expose(Exposure::kOffsets, 16), Expose(Exposure::kOffsets, 16)};
  CompletionCounter counters[] = {far_domain_.CreateCounter().OrThrow(),
                                  far_domain_.CreateCounter().OrThrow()};
  for (const int i : {0, 1}) ASSERT_OK(windows[i].registration.Bind(counters[i]));
  const RemoteRange ranges[] = {windows[0].Range(0, 8), windows[1].Range(0, 8),
                                windows[0].Range(8, 8)};
  const Bytes source = Pattern(24, 1);
  EXPECT_OK(Outcome(a()->Write(windows[0].Over(ranges), source)));
  for (CompletionCounter& counter : counters) EXPECT_EQ(counter.Read(), 1);
}

TEST_P(Conformance, ABlockingWaitAdvancesEveryEndpointBoundToItsObject) {
  const Bytes source = Pattern(3 * kMiB, 1);
  for (int object = 0; object < 3; ++object) {
    SCOPED_TRACE(object);
    CompletionQueue queue = far_domain_.CreateQueue().OrThrow();
    CompletionCounter counter = far_domain_.CreateCounter().OrThrow();
    EventQueue events = far_domain_.CreateEventQueue({.peer_events = false}).OrThrow();
    Party& server = Join(far_domain_);
    Party& awaited = Join(far_domain_);
    for (Party* party : {&server, &awaited}) {
      const Classes classes = party == &awaited ? Classes::kReceive : Classes::kNone;
      ASSERT_OK(object == 0   ? (*party)->Bind(queue, classes)
                : object == 1 ? (*party)->Bind(counter, classes)
                              : (*party)->Bind(events));
    }
    ASSERT_OK(object == 2 ? awaited->Listen() : awaited->Receive({}));
    const Window window = Expose(server, a(), Exposure::kOffsets, source.size());

    // What ends the wait comes only after `server`, which nobody polls, has served a write.
    const std::jthread client([&] {
      ASSERT_OK(a()->Write(window.At(0), source));
      ASSERT_OK(a()->Wait(kPatience).status);
      EventQueue own_events = near_domain_.CreateEventQueue({.peer_events = false}).OrThrow();
      Endpoint caller = near_domain_.CreateEndpoint().OrThrow();
      ASSERT_OK(caller.Bind(own_events));
      if (object == 2) {
        ASSERT_OK(caller.Connect(awaited->address()));
        EXPECT_OK(own_events.Wait(kPatience).status());
      } else {
        ASSERT_OK(caller.Send(caller.Resolve(awaited->address()).OrThrow(), {}));
        EXPECT_OK(caller.Wait(kPatience).status);
      }
    });
    if (object == 0) queue.Wait(kPatience).status.OrThrow();
    if (object == 1) counter.Wait(1, kPatience).OrThrow();
    if (object == 2) awaited->Reject(events.Wait(kPatience).OrThrow().request).OrThrow();
    EXPECT_TRUE(HasPattern(window.bytes, 1));
    ASSERT_OK(awaited->Close());
  }
}

}  // namespace
}  // namespace weft::testing
