// Hands a Connection stale, duplicate, premature and malformed packets.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include "dataplane/transport/range_set.h"
#include "dataplane/transport/wire.h"
#include "tests/simulation/simulation.h"

namespace weft {
namespace {

using simulation::Datagram;
using simulation::Simulation;
using simulation::SourceMemory;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using wire::FrameType;
using wire::PacketKind;
using wire::RecordKind;

ConstBytes BytesOf(ConstBytes bytes) { return bytes; }
ConstBytes BytesOf(const Datagram& bytes) { return bytes; }
template <WireStruct T>
ConstBytes BytesOf(const T& value) {
  return AsBytes(value);
}

template <typename... Parts>
Datagram Join(const Parts&... parts) {
  Datagram joined;
  for (const ConstBytes part : {BytesOf(parts)...}) {
    joined.insert(joined.end(), part.begin(), part.end());
  }
  return joined;
}

wire::PacketHeader Header(PacketKind kind, uint64_t number) {
  return wire::PacketHeader::Make(kWireVersion, kind, 0, number, Simulation::kLeftId);
}

Datagram Record(RecordKind kind, ConstBytes bytes) {
  const size_t prefix = bytes.size() | static_cast<size_t>(kind) << wire::kRecordKindShift;
  return Join(static_cast<wire::RecordPrefix>(prefix), bytes);
}

Datagram StreamPacket(uint64_t number, uint64_t offset, ConstBytes bytes) {
  return Join(Header(PacketKind::kFrames, number), FrameType::kStream, offset, bytes);
}

Datagram BulkPacket(uint64_t number, uint64_t slice, uint64_t offset, size_t size) {
  return Join(wire::BulkHeader{Header(PacketKind::kBulk, number), slice, offset},
              SourceMemory().subspan(offset % kMiB, size));
}

// The test plays the right node.
class PacketTest : public ::testing::Test {
 protected:
  static constexpr uint64_t kFirstSlice = wire::kSliceSlots;

  void Inject(const Datagram& datagram) {
    const auto size = static_cast<uint32_t>(datagram.size());
    connection.Receive(sim.now, {Simulation::kLeftId, false, datagram, size});
  }
  std::vector<Datagram> Transmit() {
    connection.Transmit(sim.now, node.link, {});
    return node.link.Intercept();
  }
  // A record of 12 bytes, which the node expects after those made before it.
  Datagram NextMessage() {
    sim.right.undelivered.push_back(SourceMemory().subspan(8 * messages_made++, 8));
    return Record(RecordKind::kMessage, sim.right.undelivered.back());
  }
  void TearDown() override { EXPECT_THAT(node.violations, IsEmpty()); }

  Simulation sim{1, {}, wire::kMinDatagramSize};
  simulation::Node& node = sim.left;
  Connection& connection = *node.connection;
  size_t messages_made = 0;
};

TEST_F(PacketTest, DuplicatesAreDeliveredOnceUnderAnyNumber) {
  const Datagram message = NextMessage();
  Inject(StreamPacket(0, 0, message));
  Inject(StreamPacket(0, 0, message));
  EXPECT_EQ(node.counters.duplicate_packets.Get(), 1);
  Inject(StreamPacket(1, 0, message));
  EXPECT_EQ(node.messages_received, 1);
  Inject(StreamPacket(2, 0, Join(message, NextMessage())));
  EXPECT_EQ(node.messages_received, 2);
}

TEST_F(PacketTest, AnEarlyMessageWaitsAndItsHoleIsReportedAtOnce) {
  const Datagram first = NextMessage();
  Inject(StreamPacket(1, first.size(), NextMessage()));
  EXPECT_EQ(node.messages_received, 0);
  EXPECT_THAT(
      Transmit(),
      ElementsAre(Join(
          wire::PacketHeader::Make(kWireVersion, PacketKind::kFrames, 0, 0, Simulation::kRightId),
          FrameType::kAck, wire::AckHeader{1, 0, 0, 1, 0}, wire::AckRange{1, 0})));
  Inject(StreamPacket(0, 0, first));
  EXPECT_EQ(node.messages_received, 2);
  EXPECT_EQ(node.resources.blocks_in_use(), 0);
}

TEST_F(PacketTest, MalformedAndPrematurePacketsChangeNothing) {
  const Datagram message = NextMessage();
  node.StartPull(0, 1000);
  ASSERT_EQ(Transmit().size(), 1);
  const auto frames = Header(PacketKind::kFrames, 0);
  const auto with_header = [&](uint8_t version, uint8_t flags, uint64_t number, ConnectionId id) {
    return Join(wire::PacketHeader::Make(version, PacketKind::kFrames, flags, number, id),
                FrameType::kStream, uint64_t{0}, message);
  };
  const auto ack = [&](wire::AckHeader header, wire::AckRange range) {
    return Join(frames, FrameType::kAck, header, range);
  };
  const std::pair<const char*, Datagram> cases[] = {
      {"half a header", Join(uint64_t{kWireVersion})},
      {"no frames", Join(frames)},
      {"another version", with_header(kWireVersion + 1, 0, 0, Simulation::kLeftId)},
      {"a reserved flag", with_header(kWireVersion, 0x80, 0, Simulation::kLeftId)},
      {"a far number", with_header(kWireVersion, 0, uint64_t{1} << 40, Simulation::kLeftId)},
      {"an old connection", with_header(kWireVersion, 0, 0, 77)},
      {"an unknown kind", Join(Header(PacketKind{9}, 0), message)},
      {"an unknown frame", Join(frames, FrameType{9})},
      {"half a credit", Join(frames, FrameType::kCredit, uint32_t{1})},
      {"an empty stream frame", StreamPacket(0, 0, {})},
      {"stream beyond credit", StreamPacket(0, wire::kStreamWindow - 1, message)},
      {"stream that overflows", StreamPacket(0, UINT64_MAX - 1, message)},
      {"ack of the unsent", ack({1, 0, 0, 1, 0}, {1, 0})},
      {"ack below zero", ack({0, 0, 0, 1, 0}, {2, 0})},
      {"ack of nothing", ack({0, 0, 0, 1, 0}, {0, 0})},
      {"ack short of ranges", ack({0, 0, 0, 2, 0}, {1, 0})},
      {"ack with too many ranges", ack({0, 0, 0, 5000, 0}, {1, 0})},
      {"ack from the future", ack({0, 9, 0, 1, 0}, {1, 0})},
      {"ack and then rubbish", Join(ack({0, 0, 0, 1, 0}, {1, 0}), FrameType{9})},
      {"empty bulk", BulkPacket(0, kFirstSlice, 0, 0)},
      {"bulk before its slice", BulkPacket(0, 2 * kFirstSlice, 0, 10)},
      {"bulk past its slice", BulkPacket(0, kFirstSlice, 991, 10)},
      {"bulk that overflows", BulkPacket(0, kFirstSlice, UINT64_MAX - 1, 10)},
      {"goodbye without a reason", Join(Header(PacketKind::kGoodbye, 0))},
  };
  const Instant heard = connection.last_heard();
  sim.now += std::chrono::microseconds(1);
  for (const auto& [name, datagram] : cases) {
    const uint64_t rejected = node.counters.rejected_packets.Get();
    Inject(datagram);
    EXPECT_EQ(node.counters.rejected_packets.Get(), rejected + 1) << name;
  }
  EXPECT_EQ(connection.last_heard(), heard);
  EXPECT_EQ(connection.acknowledged_position(), 0);
  EXPECT_THAT(Transmit(), IsEmpty());
  Inject(StreamPacket(0, 0, message));
  EXPECT_EQ(node.messages_received, 1);
}

TEST_F(PacketTest, OverlappingBulkCompletesOnlyWhenEveryByteHasCome) {
  const PullId id = node.StartPull(0, 1000);
  Transmit();
  Inject(BulkPacket(0, kFirstSlice, 600, 400));
  Inject(BulkPacket(1, kFirstSlice, 500, 400));
  Inject(BulkPacket(2, kFirstSlice, 0, 499));
  EXPECT_EQ(node.pulls[id].result, std::nullopt);
  Inject(BulkPacket(3, kFirstSlice, 499, 1));
  EXPECT_EQ(node.pulls[id].result, ErrorCode::kOk);
}

TEST_F(PacketTest, StaleBulkReachesNeitherItsCancelledPullNorTheNextInItsSlot) {
  const PullId cancelled = node.StartPull(0, 100);
  Transmit();
  node.CancelPull(cancelled);
  const PullId next = node.StartPull(0, 100);
  Transmit();
  Inject(BulkPacket(0, kFirstSlice, 0, 100));
  EXPECT_THAT(node.pulls[cancelled].destination, IsEmpty());
  EXPECT_EQ(node.pulls[next].result, std::nullopt);
  Inject(BulkPacket(1, 2 * kFirstSlice, 0, 100));
  EXPECT_EQ(node.pulls[next].result, ErrorCode::kOk);
}

TEST_F(PacketTest, ScrapsAreRefusedOnceTheyLeaveTooManyHoles) {
  node.StartPull(0, 1000);
  Transmit();
  uint64_t number = 0;
  for (uint64_t i = 1; i < 100; ++i) Inject(BulkPacket(number++, kFirstSlice, 2 * i, 1));
  const uint64_t rejected = node.counters.rejected_packets.Get();
  EXPECT_GT(rejected, 0);
  for (uint64_t i = 1; i < 5000; ++i) Inject(StreamPacket(number++, 2 * i, Join(uint8_t{0})));
  EXPECT_GT(node.counters.rejected_packets.Get(), rejected);
}

TEST_F(PacketTest, AResetMustNameThePeersIdAndIsNeverAnswered) {
  connection.Receive(sim.now, {Simulation::kLeftId, true, {}, 16});
  EXPECT_EQ(connection.state(), ConnectionState::kOpen);
  for (const Datagram& cause :
       {Join(Header(PacketKind::kReset, 0), uint8_t{0}),
        Join(Header(PacketKind::kGoodbye, 0), uint8_t{0}), Join(Header(PacketKind::kProbe, 0))}) {
    IncomingBurst burst{cause, static_cast<uint32_t>(cause.size())};
    while (const auto run = TakeRun(burst)) SendReset(*run, node.link, {});
  }
  EXPECT_THAT(node.link.Intercept(), IsEmpty());
}

TEST(StreamTest, NonsenseInTheStreamBreaksTheConnection) {
  const PullSource source{.length = 4 * kMiB};
  const Datagram slice = Record(RecordKind::kSlice, AsBytes(wire::Slice{256, source, 0, 1}));
  const Datagram cases[] = {
      Join(static_cast<wire::RecordPrefix>(kMaxMessageSize + 1)),
      Record(RecordKind::kSlice, AsBytes(uint64_t{1})),
      Record(RecordKind::kSlice, AsBytes(wire::Slice{256, source, 4 * kMiB, 1})),
      Record(RecordKind::kSlice, AsBytes(wire::Slice{256, source, 0, 2 * kMiB})),
      Join(slice, slice),
      Record(RecordKind::kCancelSlice, {}),
      Record(RecordKind{9}, AsBytes(uint64_t{256})),
      Record(RecordKind::kVerdict, AsBytes(wire::Verdict{wire::kSliceSlots, 0})),  // No bytes came.
  };
  for (const Datagram& records : cases) {
    Simulation sim(1);
    sim.left.StartPull(0, 10);
    sim.left.connection->Transmit(sim.now, sim.left.link, {});
    const Datagram packet = StreamPacket(0, 0, records);
    sim.left.connection->Receive(sim.now, {Simulation::kLeftId, false, packet, 1472});
    EXPECT_EQ(sim.left.connection->state(), ConnectionState::kBroken) << &records - cases;
  }
}

TEST(DispatchTest, ABurstIsSplitByConnectionAndForeignDatagramsAreSkipped) {
  const auto packet = [](uint8_t version, PacketKind kind, ConnectionId id) {
    return wire::PacketHeader::Make(version, kind, 0, 0, id);
  };
  const auto probe = packet(kWireVersion, PacketKind::kProbe, 1);
  const Datagram bytes = Join(probe, probe, packet(0, PacketKind::kProbe, 1),
                              packet(kWireVersion, PacketKind::kBulk, 2),
                              packet(kWireVersion, PacketKind::kReset, 2), uint32_t{kWireVersion});
  IncomingBurst burst{bytes, sizeof probe};
  std::vector<std::tuple<ConnectionId, bool, size_t>> runs;
  while (const auto run = TakeRun(burst)) {
    runs.emplace_back(run->connection_id, run->is_reset, run->bytes.size());
  }
  EXPECT_EQ(runs, (decltype(runs){{1, false, 32}, {2, false, 16}, {2, true, 16}}));
}

TEST(RangeSetTest, JoinsWhatTouches) {
  RangeSet set;
  for (const Range range : {Range{10, 12}, {20, 22}, {0, 2}, {14, 16}, {12, 14}, {30, 30}}) {
    set.Add(range);
  }
  EXPECT_THAT(set.ranges(), ElementsAre(Range{0, 2}, Range{10, 16}, Range{20, 22}));
  EXPECT_TRUE(set.Contains(15));
  EXPECT_FALSE(set.Contains(16));
  set.RemoveBelow(11);
  set.Add({15, 25});
  EXPECT_THAT(set.ranges(), ElementsAre(Range{11, 25}));
}

// AddressSanitizer's allocator keeps no statistics.
#ifndef __SANITIZE_ADDRESS__
TEST(FootprintTest, AConnectionThatHasGoneIdleTakesUnder16KiB) {
  Simulation sim(1, {.loss = 0.05});
  for (simulation::Node* node : {&sim.left, &sim.right}) {
    node->QueueMessages(300, kMaxMessageSize);
    for (int i = 0; i < 1000; ++i) node->StartPull(0, 20 * kKiB);
  }
  ASSERT_THAT(sim.Finish(), IsEmpty());
  sim.RunFor(std::chrono::seconds(5));
  const size_t before = mallinfo2().uordblks;
  sim.left.connection.reset();
  const size_t freed = before - mallinfo2().uordblks;
  EXPECT_GT(freed, 0);
  EXPECT_LT(freed, 16 * kKiB);
}
#endif

}  // namespace
}  // namespace weft
