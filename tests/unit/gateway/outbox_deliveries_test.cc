// What a gateway does with the outboxes of endpoints that are busy or have ended.
#include "tests/unit/gateway/fixture.h"
#include "tests/unit/gateway/keeping_library.h"

// A namespace of its own keeps the enumerators below apart from ErrorCode's in the other sources.
namespace weft::uplink_tests {
namespace {

using testing::HasSubstr;
using enum UplinkKind;

class OutboxDeliveriesTest : public PollerTest {};

TEST_F(OutboxDeliveriesTest, AnEndedEndpointsRecordsComeWholeAndBeforeTheNewsOfItsEnd) {
  KeepingLibrary sender;
  FakeLibrary receiver;
  sender.Attach(*a_);
  receiver.Attach(*b_);
  Outbox::Chain chain{.gateway = address_b_, .peer = receiver.id};
  std::vector<std::string> texts;
  for (uint32_t i = 0; i < 30; ++i) {
    texts.emplace_back(random_() % (kMaxChannelPayload + 1), static_cast<char>('a' + i));
    ASSERT_TRUE(sender.Keep(chain, i, texts.back()));
  }
  sender.outbox.Release(chain, {sender.outbox.Next(chain.front, texts[0].size()), 1});
  a_->RemoveEndpoint(sender.id);
  EXPECT_TRUE(sender.outbox.taken());
  EXPECT_EQ(sender.memory.use_count(), 1);

  receiver.Expect(kRouteUp);
  uint32_t expected = 1;
  Received record = receiver.Next();
  for (; record.kind == kData; record = receiver.Next()) {
    // A slow answer makes the gateway repeat records.
    if (record.As<ChannelHeader>().sequence != expected) continue;
    EXPECT_EQ(record.bytes.substr(sizeof(ChannelHeader)), texts[expected++]);
  }
  EXPECT_EQ(expected, texts.size());
  EXPECT_EQ(record.kind, kPeerGone);
  EXPECT_EQ(record.As<ChannelHeader>().flags, 0);
}

TEST_F(OutboxDeliveriesTest, AFabricThatLeavesTooMuchGetsNoNewEndpointsUntilThatIsGone) {
  constexpr EndpointId kReceivers = 400;
  for (EndpointId id = 1; id <= kReceivers; ++id) b_->ReserveEndpoint(kFabric, id);
  const std::string text(8 * kKiB, 'x');
  Status refusal;
  for (int senders = 0; refusal.ok(); ++senders) {
    ASSERT_LT(senders, 40);
    KeepingLibrary sender;
    if (refusal = a_->AddEndpoint(sender.Config()); !refusal.ok()) break;
    for (EndpointId id = 1; id <= kReceivers; ++id) {
      Outbox::Chain chain{.gateway = address_b_, .peer = id};
      ASSERT_TRUE(sender.Keep(chain, 0, text));
    }
    a_->RemoveEndpoint(sender.id);
  }
  EXPECT_EQ(refusal.code(), ErrorCode::kResourceExhausted);
  EXPECT_THAT(std::string(refusal.message()), HasSubstr("their receivers must poll"));
  FakeLibrary neighbour(kOtherFabric);
  neighbour.Attach(*a_);

  for (EndpointId id = 1; id <= kReceivers; ++id) b_->RemoveEndpoint(id);
  FakeLibrary next;
  EXPECT_TRUE(Eventually([&] { return a_->AddEndpoint(next.Config()).ok(); }));
}

TEST_F(OutboxDeliveriesTest, AnOutboxOfNonsenseHarmsNobody) {
  for (int round = 0; round < 20; ++round) {
    KeepingLibrary sender;
    sender.Attach(*a_);
    const OutboxLayout outbox = sender.layout.outbox();
    outbox.state().slots_used = UINT32_MAX;
    for (size_t i = 0; i < 64; ++i) {
      OutboxSlot& slot = outbox.slot(i);
      slot.peer = i + 1;
      slot.gateway = address_b_;
      slot.front = OutboxPlace{static_cast<uint32_t>(random_()), 0};
      const uint64_t back = i % 2 == 0 ? random_() : slot.front.load().position + random_() % 64;
      slot.back = OutboxPlace{static_cast<uint32_t>(back), static_cast<uint32_t>(random_())};
      outbox.link(random_()) = random_();
    }
    a_->RemoveEndpoint(sender.id);
    EXPECT_FALSE(sender.outbox.taken());
  }
  EXPECT_TRUE(a_->Ping(kFabric, address_b_, kPatience).ok());
}

}  // namespace
}  // namespace weft::uplink_tests
