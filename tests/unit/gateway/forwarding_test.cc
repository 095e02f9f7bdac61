// Records that come from the outbox, wait for their connection, or wait for their receiver.
#include "tests/unit/gateway/fixture.h"
#include "tests/unit/gateway/keeping_library.h"

namespace weft::uplink_tests {
namespace {

using enum UplinkKind;

class ForwardingTest : public PollerTest {
 protected:
  ForwardingTest() {
    receiver_.max_held_bytes = kMaxHeldBytes;
    sender_.Attach(*a_);
    receiver_.Attach(*b_);
    route_ = sender_.OpenRoute(address_b_);
  }

  static std::string TextOf(uint32_t sequence) {
    return std::to_string(sequence) + std::string(16'000, static_cast<char>('a' + sequence % 26));
  }
  KeptRecord Keep(uint32_t sequence) {
    const std::string text = TextOf(sequence);
    EXPECT_TRUE(sender_.outbox.HasRoom(chain_, text.size()));
    const OutboxPosition at =
        sender_.outbox.Append(chain_, sequence, {.size = static_cast<uint16_t>(text.size())}, {},
                              std::as_bytes(std::span(text)));
    return {chain_.slot, at};
  }
  void SendKept(uint32_t sequence, const KeptRecord& kept) {
    sender_.Write(kKept, ChannelHeader{.route = route_, .peer = receiver_.id, .sequence = sequence},
                  {reinterpret_cast<const char*>(&kept), sizeof kept});
  }
  void ExpectData(uint32_t sequence) {
    const Received record = receiver_.Expect(kData);
    ASSERT_EQ(record.As<ChannelHeader>().sequence, sequence);
    ASSERT_TRUE(record.bytes.substr(sizeof(ChannelHeader)) == TextOf(sequence));
  }
  uint64_t ReceivedBytes() { return b_->GetStats().endpoints.at(0).bytes_received; }

  KeepingLibrary sender_;
  FakeLibrary receiver_;
  Outbox::Chain chain_{.gateway = address_b_, .peer = receiver_.id};
  RouteId route_ = 0;
};

TEST_F(ForwardingTest, AFreedRecordDoesNotBringTheBytesThatTookItsPlace) {
  const KeptRecord freed = Keep(0);
  sender_.outbox.Clear(chain_);
  Outbox::Chain other{.gateway = address_b_, .peer = receiver_.id + 1};
  ASSERT_TRUE(sender_.Keep(other, 0, "for somebody else"));
  SendKept(0, freed);
  sender_.Settle(route_);

  sender_.outbox.Clear(other);
  const KeptRecord kept = Keep(1);
  SendKept(0, kept);
  SendKept(1, kept);
  receiver_.Expect(kRouteUp);
  ExpectData(1);
}

TEST_F(ForwardingTest, WhatAFullRingCannotTakeIsHeldAndCountsAsFlushedOnlyOnceItIsThere) {
  constexpr uint32_t kRecords = 300;
  uint64_t bytes = 0;
  for (uint32_t i = 0; i < kRecords; ++i) {
    SendKept(i, Keep(i));
    bytes += TextOf(i).size();
  }
  ASSERT_TRUE(Eventually([&] { return ReceivedBytes() == bytes; }));
  // An empty range is always answered, and so shows that the first question was not.
  ChannelHeader question{.route = route_, .peer = receiver_.id, .sequence = kRecords};
  sender_.Write(kFlush, question);
  sender_.Write(kFlush, ChannelHeader{.route = route_, .peer = receiver_.id});
  EXPECT_EQ(sender_.Expect(kFlushed).As<ChannelHeader>().sequence, 0);

  sender_.outbox.Clear(chain_);
  receiver_.Expect(kRouteUp);
  for (uint32_t i = 0; i < kRecords; ++i) ExpectData(i);
  sender_.Write(kFlush, question);
  EXPECT_EQ(sender_.Expect(kFlushed).As<ChannelHeader>().sequence, kRecords);
}

TEST_F(ForwardingTest, AnEndedEndpointsWholeWindowArrives) {
  constexpr uint32_t kRecords = OutboxLayout::kMaxChannelBytes / (16 * kKiB);
  for (uint32_t i = 0; i < kRecords; ++i) Keep(i);
  a_->RemoveEndpoint(sender_.id);
  EXPECT_TRUE(sender_.outbox.taken());
  receiver_.Expect(kRouteUp);
  uint32_t expected = 0;
  Received record = receiver_.Next();
  for (; record.kind == kData; record = receiver_.Next()) {
    // A slow answer makes the gateway repeat records.
    if (record.As<ChannelHeader>().sequence != expected) continue;
    ASSERT_TRUE(record.bytes.substr(sizeof(ChannelHeader)) == TextOf(expected++));
  }
  EXPECT_EQ(expected, kRecords);
  EXPECT_EQ(record.kind, kPeerGone);
  EXPECT_EQ(record.As<ChannelHeader>().flags, 0);
}

TEST_F(ForwardingTest, TheGatewayHoldsNoMoreThanItsBoundForAnEndpoint) {
  const std::string text(kMaxChannelPayload, 'x');
  for (uint32_t i = 0; i < 2 * kMaxHeldBytes / text.size(); ++i) {
    sender_.Send(route_, receiver_.id, i, text);
    if (i % 64 != 63) continue;
    sender_.Write(kFlush, ChannelHeader{.route = route_, .peer = receiver_.id});
    sender_.Expect(kFlushed);
  }
  EXPECT_GT(ReceivedBytes(), kMaxHeldBytes);
  EXPECT_LT(ReceivedBytes(), kMaxHeldBytes + UplinkLayout::kDownRingBytes + text.size());
}

}  // namespace
}  // namespace weft::uplink_tests
