// The relay's classes without a shard. Their peer is the loopback, whose messages the test keeps.
#include <sys/epoll.h>

#include "dataplane/gateway/relay/relay.h"
#include "dataplane/gateway/relay/saved_records.h"
#include "tests/unit/gateway/fixture.h"

namespace weft::gateway {
namespace {

using testing::ElementsAre;

class RelayPartsTest : public testing::Test, public PeerObserver {
 protected:
  void OnMessage(PeerGateway& /*peer*/, const SplitBytes& split) override {
    std::vector<std::byte> scratch;
    const ConstBytes message = split.Join(scratch);
    sent_.push_back(static_cast<MessageType>(message[0]));
  }
  void OnRouteUp(Instant /*now*/, PeerGateway& /*peer*/) override {}
  void OnRouteDown(Instant /*now*/, PeerGateway& /*peer*/) override {}
  void OnRouteFailed(Instant /*now*/, PeerGateway& /*peer*/, const Status& /*cause*/) override {}
  ErrorCode OnPullData(PullId /*id*/, const PullData& /*data*/) override { return {}; }
  void OnPullDone(PullId /*id*/, ErrorCode /*error*/) override {}
  ErrorCode ReadSource(PeerGateway& /*peer*/, const PullSource& /*source*/,
                       const PullRoom& /*room*/) override {
    return {};
  }
  void OnSourceRead(PeerGateway& /*peer*/, const PullSource& /*source*/,
                    uint64_t /*bytes*/) override {}
  uint64_t AllowPull(PullId /*id*/, uint64_t /*wanted*/, uint64_t /*rest*/) override { return 0; }

  PeerGateway& Loopback() {
    peers_.SetFabric({.id = kFabric, .name = "f"});
    return *peers_.FindOrAdd(kFabric, {link_->local_address()}).OrThrow();
  }

  std::vector<MessageType> TakeSent() {
    peers_.Poll(now_);
    return std::exchange(sent_, {});
  }

  const Instant now_ = Now();
  const std::unique_ptr<UdpLink> link_ =
      UdpLink::Open({.listen = *IpPort::Parse("127.0.0.1:0")}).OrThrow();
  Events events_{{}, [](FabricId /*fabric*/, const RouteAddress& /*peer*/) {}};
  ShareTable shares_;
  RoomQueue room_{shares_.sent()};
  UplinkTable uplinks_{UniqueFd(epoll_create1(EPOLL_CLOEXEC)), shares_};
  PeerTable peers_{*link_, {link_->local_address()}, *this, events_};
  std::vector<MessageType> sent_;
};

TEST_F(RelayPartsTest, ARouteIsFoundOnlyByItsLatestNumber) {
  RouteTable routes;
  Route& route = *routes.Add(Loopback());
  EXPECT_EQ(routes.Find(Loopback()), &route);
  EXPECT_EQ(routes.Find(RouteId{0}), nullptr);
  routes.SetId(route, 4);
  routes.SetId(route, 5);
  EXPECT_EQ(routes.Find(RouteId{4}), nullptr);
  EXPECT_EQ(routes.Find(RouteId{5}), &route);
  routes.Erase(route);
  EXPECT_EQ(routes.Find(RouteId{5}), nullptr);
}

TEST_F(RelayPartsTest, AnUplinkWithNewsForItsLibraryIsNotParked) {
  UplinkHeader header{};
  std::vector<Uplink*> hot;
  UplinkActivity activity(nullptr, hot, header, -1);
  activity.MarkNews();
  activity.MarkNews();
  EXPECT_EQ(hot.size(), 1);
  activity.BeginParking();
  EXPECT_FALSE(activity.FinishParking(/*has_work=*/false));
  activity.RingLibraryIfNews();
  activity.BeginParking();
  EXPECT_TRUE(activity.FinishParking(/*has_work=*/false));
}

TEST_F(RelayPartsTest, AWaitingSenderIsCalledOnceItsReceiverIsBack) {
  FakeLibrary receiver;
  uplinks_.Reserve(kFabric, receiver.id);
  WaitingSenders waiting(uplinks_, peers_);
  waiting.Add(now_, Loopback(), kShardNumbers, receiver.id, 100);
  EXPECT_EQ(waiting.Poll(waiting.NextDeadline()), 0);

  std::unique_ptr<Uplink> uplink = uplinks_.Prepare(receiver.Config());
  uplinks_.Add(uplink).OrThrow();
  EXPECT_EQ(waiting.Poll(waiting.NextDeadline()), 1);
  EXPECT_THAT(TakeSent(), ElementsAre(MessageType::kResend));
  EXPECT_EQ(waiting.NextDeadline(), kNever);
}

// A gateway that holds a session of atomics watches in no endpoint's name, so the answer would
// reach all of its endpoints.
TEST_F(RelayPartsTest, AGatewaysWatchDoesNotBringAnEndAheadOfItsRecords) {
  constexpr EndpointId kEnded = kShardNumbers;
  constexpr EndpointId kReceiver = 2 * kShardNumbers;
  OutboxDeliveries deliveries(uplinks_, peers_, shares_, room_, events_);
  WaitingSenders waiting(uplinks_, peers_);
  Forwarder forwarder(room_, deliveries);
  Relay relay(uplinks_, peers_, forwarder, deliveries, waiting);
  const SavedRecords saved{.fabric = kFabric,
                           .source = kEnded,
                           .gateway = Loopback().address(),
                           .receiver = kReceiver,
                           .records = {.bytes = std::vector<std::byte>(sizeof(OutboxRecord))}};
  deliveries.Restore(EncodeSavedRecords({&saved, 1})).OrThrow();

  relay.OnWatch(Loopback(), {.destination = kEnded});
  room_.Poll();
  shares_.sent().Poll(now_);
  EXPECT_THAT(TakeSent(), ElementsAre(MessageType::kFlush));
  relay.OnFlushed(Loopback(), {.source = kReceiver, .destination = kEnded, .end = 1});
  EXPECT_THAT(TakeSent(), ElementsAre(MessageType::kGone));
  relay.OnWatch(Loopback(), {.destination = kEnded});
  EXPECT_THAT(TakeSent(), ElementsAre(MessageType::kGone));
}

}  // namespace
}  // namespace weft::gateway
