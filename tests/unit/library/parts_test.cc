// Each test builds one part of an endpoint without the rest.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <vector>

#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/ordering.h"
#include "dataplane/library/core/permits.h"
#include "dataplane/library/core/send_backlog.h"
#include "dataplane/library/messages/unexpected_messages.h"
#include "dataplane/library/mover/gateway_atomics.h"
#include "dataplane/library/mover/gateway_copies.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class FakeChannel final : public Channel {
 public:
  Transport transport() const override { return Transport::kShm; }
  bool connected() const override { return true; }
  void Watch() override {}
  bool HasRoom(size_t /*size*/) override { return room != 0; }
  bool TrySend(RecordKind kind, Pressure /*tolerated*/, ConstBytes /*head*/,
               ConstBytes /*rest*/) override {
    if (room == 0) return false;
    --room;
    sent.push_back(kind);
    return true;
  }
  Pressure pressure() const override { return Pressure::kNone; }
  void SetPressure(Pressure pressure) override { asked = pressure; }
  bool HasUnread() const override { return false; }
  Instant Tick(Instant /*now*/, bool /*in_use*/) override { return kNever; }

  size_t room = 0;
  std::vector<RecordKind> sent;
  Pressure asked = Pressure::kNone;
};

class WithPeersTest : public ::testing::Test {
 protected:
  PeerState& AddPeer(EndpointId id) { return *peers_.FindOrAdd({}, id, false).OrThrow(); }
  static FakeChannel& ChannelOf(PeerState& peer) {
    return dynamic_cast<FakeChannel&>(*peer.channel);
  }

  EndpointSettings settings_{.name = "f/d/e",
                             .send_queue_size = 20,
                             .receive_queue_size = 2,
                             .max_unexpected_bytes = kMiB,
                             .max_unexpected_messages = 4};
  CloseState close_state_;
  Chores chores_;
  Peers peers_{settings_, close_state_, chores_, [](PeerState& peer, bool /*direct*/) {
                 peer.channel = std::make_unique<FakeChannel>();
                 return Status();
               }};
};

using PeersTest = WithPeersTest;

TEST_F(PeersTest, ALostPeerIsNamedInErrorsUntilManyMoreAreLost) {
  const auto lose = [this](EndpointId id) {
    PeerState& peer = AddPeer(id);
    peers_.MarkLost(peer, PeerGone());
    EXPECT_THAT(peers_.TakeNewlyLost(), ElementsAre(&peer));
    peers_.Bury(peer);
    return peer.handle;
  };
  const Peer first = lose(1);
  EXPECT_TRUE(chores_.due());
  EXPECT_THAT(peers_.CheckAlive(first).message(), HasSubstr("endpoint 1 at"));
  for (EndpointId id = 2; id < 1100; ++id) lose(id);
  EXPECT_EQ(peers_.Find(first), nullptr);
  EXPECT_THAT(peers_.CheckAlive(first).message(), HasSubstr("long ago"));
}

using OrderingTest = WithPeersTest;

TEST_F(OrderingTest, AFenceHoldsItselfAndLaterOperationsToItsPeerAlone) {
  Ordering ordering(peers_, chores_, false);
  const Peer one = AddPeer(1).handle;
  Op first{.peer = one, .operation = Operation::kSend};
  Op fenced{.peer = one, .operation = Operation::kSend, .options = {.fence = true}};
  Op later{.peer = one, .operation = Operation::kSend};
  Op other{.peer = AddPeer(2).handle, .operation = Operation::kSend};
  std::vector<Op*> started;
  const auto start_held = [&] { ordering.StartHeld([&](Op& op) { started.push_back(&op); }); };

  EXPECT_TRUE(ordering.Admit(first));
  EXPECT_FALSE(ordering.Admit(fenced));
  EXPECT_FALSE(ordering.Admit(later));
  EXPECT_TRUE(ordering.Admit(other));
  start_held();
  EXPECT_THAT(started, IsEmpty());
  ordering.Leave(first);
  EXPECT_TRUE(chores_.due());
  start_held();
  EXPECT_THAT(started, ElementsAre(&fenced, &later));
  EXPECT_EQ(ordering.hazards(), 0);
}

using BacklogTest = WithPeersTest;

TEST_F(BacklogTest, RepliesKeepTheirOrderWhenTheChannelFills) {
  Statistic stalls;
  SendBacklog backlog(peers_, close_state_, stalls);
  PeerState& peer = AddPeer(1);
  backlog.SendReply(peer, RecordKind::kAccept, {});
  ChannelOf(peer).room = 2;
  backlog.SendReply(peer, RecordKind::kAbort, {});
  EXPECT_THAT(ChannelOf(peer).sent, IsEmpty());
  EXPECT_EQ(backlog.ServeEach([&](PeerState& each) { return backlog.SendOwedReplies(each); }), 2);
  EXPECT_THAT(ChannelOf(peer).sent, ElementsAre(RecordKind::kAccept, RecordKind::kAbort));
  EXPECT_TRUE(backlog.empty());
}

using UnexpectedMessagesTest = WithPeersTest;

TEST_F(UnexpectedMessagesTest, OnlyTheSenderAtTheLimitStopsUntilWellBelowIt) {
  const auto statistics = std::make_unique<EndpointCounters>();
  UnexpectedMessages unexpected(settings_, peers_, *statistics);
  PeerState& early = AddPeer(1);
  PeerState& late = AddPeer(2);
  std::vector<Unexpected*> stored;
  for (PeerState* peer : {&early, &early, &early, &late}) {
    stored.push_back(unexpected.Reserve(*peer, {}, false, 0));
  }
  EXPECT_EQ(ChannelOf(early).asked, Pressure::kNone);
  EXPECT_EQ(ChannelOf(late).asked, Pressure::kStop);
  unexpected.Free(*stored[0]);
  EXPECT_EQ(unexpected.jam(), 3);
  unexpected.Free(*stored[1]);
  EXPECT_EQ(ChannelOf(late).asked, Pressure::kNone);
}

using OperationsTest = WithPeersTest;

TEST_F(OperationsTest, APeerThatFillsTheSendQueueLeavesPlacesForOthers) {
  const Bindings bindings(settings_, nullptr);
  const Binding& sends = bindings.Of(Operation::kSend);
  Operations operations(settings_);
  PeerState& stalled = AddPeer(1);
  while (operations.HasSendRoom(bindings, sends, true, stalled.unfinished_sends)) {
    Direct(operations.New(Operation::kSend, 0), stalled);
  }
  EXPECT_EQ(operations.unfinished_sends(), settings_.send_queue_size);
  EXPECT_TRUE(operations.HasSendRoom(bindings, sends, true, AddPeer(2).unfinished_sends));
}

using PermitsTest = WithPeersTest;

TEST_F(PermitsTest, ASampleClosesTheQuickPathOfItsKindForOneCall) {
  const Bindings bindings(settings_, nullptr);
  Permits permits(settings_, close_state_, bindings);
  permits.WantSamples();
  EXPECT_EQ(permits.quick_send_bound(true), 0);
  EXPECT_TRUE(permits.TakeSample(Operation::kSend));
  EXPECT_FALSE(permits.TakeSample(Operation::kSend));
  EXPECT_GT(permits.quick_send_bound(true), settings_.inline_threshold);
  EXPECT_FALSE(permits.allows_quick_copy(Operation::kWrite));
}

TEST(PayloadTest, ACopyStopsAtARegistrationThatHasClosed) {
  std::array<std::byte, 4> bytes{};
  const auto open = std::make_shared<RegisteredMemory>();
  const auto closed = std::make_shared<RegisteredMemory>();
  open->bytes = closed->bytes = bytes;
  closed->Close();
  Payload payload;
  payload.AddRegistered(open, {.start = 0, .size = 2, .count = 1});
  payload.AddRegistered(closed, {.start = 2, .size = 2, .count = 1});
  EXPECT_FALSE(payload.CopyIn(0, AsBytes(uint32_t{0x01010101})));
  EXPECT_THAT(bytes, ElementsAre(std::byte{1}, std::byte{1}, std::byte{0}, std::byte{0}));
  EXPECT_EQ(payload.trouble, Payload::Trouble::kRegistrationClosed);
}

// The test plays the gateway at the other end of the up ring.
class CommandsTest : public ::testing::Test, protected CopyListener {
 protected:
  CommandsTest() { routes_.SetUp(route_, 7, Transport::kUdp); }

  template <typename Command>
  Command Expect(UplinkKind kind) {
    RingRecord record;
    Command command{};
    EXPECT_EQ(gateway_.Peek(record), RingReader::Peeked::kRecord);
    EXPECT_EQ(static_cast<UplinkKind>(record.kind), kind);
    gateway_.Pop(record);
    EXPECT_TRUE(Take(record.payload, command));
    return command;
  }
  void OnCopied(const CopyRequest& /*copy*/, ErrorCode error) override { ended_.push_back(error); }
  void OnCommandEnded(uint64_t /*op*/) override {}

  const UniqueFd file_ = CreateSealedMemory("uplink", UplinkLayout::kFileBytes).OrThrow();
  const Mapping memory_ = Mapping::MapSparse(file_.get(), UplinkLayout::kMappedBytes).OrThrow();
  const UplinkLayout layout_{memory_};
  RingWriter ring_{layout_.up_ring()};
  RingReader gateway_{layout_.up_ring()};
  LibraryRoutes routes_{layout_, file_.get()};
  LibraryRoute& route_ = *routes_.FindOrAdd({}, 0);
  std::vector<ErrorCode> ended_;
};

TEST_F(CommandsTest, ACancelledPushHoldsItsMemoryUntilAFenceIsAnswered) {
  GatewayCopies copies(layout_, file_.get(), ring_, routes_, nullptr);
  copies.OnGatewayChanged(*this, true);
  std::vector<std::byte> bytes(2 * kMaxInlineWrite);
  Payload payload;
  payload.SetBuffers(Buffers(bytes));
  copies.Start({.payload = &payload, .route = &route_, .length = bytes.size(), .push = true});
  copies.WriteCommands();
  const auto push = Expect<CopyCommand>(UplinkKind::kPush);

  copies.Cancel(payload);
  copies.OnResult(*this, {.id = push.id, .error = ErrorCode::kCancelled});
  EXPECT_THAT(ended_, ElementsAre(ErrorCode::kCancelled));
  EXPECT_EQ(layout_.loan(push.local_key).key.load(), 0);
  EXPECT_EQ(payload.commands, 1);
  copies.WriteCommands();
  EXPECT_EQ(Expect<CancelCommand>(UplinkKind::kCancel).id, push.id);
  copies.OnResult(*this, {.id = Expect<FenceCommand>(UplinkKind::kFence).id});
  EXPECT_EQ(payload.commands, 0);
}

TEST_F(CommandsTest, AnAtomicInDoubtEndsWhenItsSessionIsGone) {
  GatewayAtomics atomics(ring_, routes_);
  const auto answer_with_session = [&](uint64_t session) {
    atomics.Resume();
    atomics.WriteCommands();
    const auto command = Expect<AtomicCommand>(UplinkKind::kAtomic);
    return atomics.OnResult({command.id, session, ErrorCode::kOutcomeUnknown});
  };
  atomics.Start(route_, {.op = 42});
  // Nothing can have executed it before a gateway named a session.
  EXPECT_EQ(answer_with_session(1), std::nullopt);
  atomics.WriteCommands();
  EXPECT_EQ(Expect<AtomicCommand>(UplinkKind::kAtomic).session, 1);
  atomics.OnGatewayChanged();
  EXPECT_EQ(answer_with_session(2), 42);
}

}  // namespace
}  // namespace weft
