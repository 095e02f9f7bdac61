// One shard that the test drives on a clock of its own. Its only peer is its own loopback.
#include "dataplane/gateway/shard/shard.h"

#include <sys/epoll.h>

#include "tests/unit/gateway/fixture.h"

namespace weft::gateway {
namespace {

using std::chrono::milliseconds;

class ShardTest : public testing::Test {
 protected:
  ShardTest() {
    StartExecutor().OrThrow();
    EnableCheapWakeups();
    shard_.peers().SetFabric({.id = kFabric, .name = "f"});
    shard_.Serve();
  }

  // Lets `span` go by, and then makes enough passes for a message and its answer.
  void Advance(Duration span = {}) {
    now_ += span;
    for (int pass = 0; pass < 8; ++pass) shard_.Poll(now_);
  }

  void Attach(FakeLibrary& library) {
    std::unique_ptr<Uplink> uplink = shard_.uplinks().Prepare(library.Config());
    shard_.AddEndpoint(now_, uplink).OrThrow();
    library.Expect(UplinkKind::kHello);
  }

  RouteId OpenLoopback(FakeLibrary& library) {
    library.Write(UplinkKind::kOpenRoute, RouteRequest{link_->local_address()});
    Advance();
    return library.Expect(UplinkKind::kRouteUp).As<RouteNotice>().route;
  }

  const std::unique_ptr<UdpLink> link_ =
      UdpLink::Open({.listen = *IpPort::Parse("127.0.0.1:0")}).OrThrow();
  CallQueue calls_{UniqueFd()};
  Events events_{{}, [](FabricId /*fabric*/, const RouteAddress& /*peer*/) {}};
  SharedState shared_{events_};
  Shard shard_{
      *link_, {link_->local_address()}, UniqueFd(epoll_create1(EPOLL_CLOEXEC)), shared_, calls_};
  Instant now_ = Now();
};

TEST_F(ShardTest, RelaysARecordWhileItsClockStandsStill) {
  FakeLibrary sender;
  FakeLibrary receiver;
  Attach(sender);
  Attach(receiver);
  sender.Send(OpenLoopback(sender), receiver.id, 7, "text");
  Advance();
  receiver.Expect(UplinkKind::kRouteUp);
  const Received record = receiver.Expect(UplinkKind::kData);
  EXPECT_EQ(record.As<ChannelHeader>().peer, sender.id);
  EXPECT_EQ(record.bytes.substr(sizeof(ChannelHeader)), "text");
}

TEST_F(ShardTest, ParksAQuietUplinkByTheTimeThatItIsGiven) {
  FakeLibrary library;
  Attach(library);
  Advance();
  Advance(milliseconds(9));
  EXPECT_EQ(shard_.uplinks().hot().size(), 1);
  Advance(milliseconds(1));
  EXPECT_THAT(shard_.uplinks().hot(), testing::IsEmpty());

  library.Write(UplinkKind::kFence, FenceCommand{.id = 5});
  Advance(milliseconds(1));
  EXPECT_EQ(library.Expect(UplinkKind::kDone).As<CommandResult>().id, 5);
}

TEST_F(ShardTest, ARecordThatOnlyAGatewayWritesBreaksTheUplink) {
  FakeLibrary library;
  Attach(library);
  library.Write(UplinkKind::kDone, CommandResult());
  Advance();
  EXPECT_THAT(shard_.uplinks().FindAny(library.id)->broken_reason(), testing::HasSubstr("kind 38"));
}

TEST_F(ShardTest, IgnoresMessagesThatAreUnknownOrTooShort) {
  FakeLibrary receiver;
  Attach(receiver);
  OpenLoopback(receiver);
  PeerGateway& loopback = *shard_.Reach(kFabric, {link_->local_address()}).OrThrow();
  RecordMessage message{.type = MessageType{200}, .source = 1, .destination = receiver.id};
  loopback.SendSurely(AsBytes(message));
  message.type = MessageType::kData;
  loopback.SendSurely(AsBytes(message).first(sizeof message - 1));
  message.sequence = 3;
  loopback.SendSurely(AsBytes(message));
  Advance();
  EXPECT_EQ(receiver.Expect(UplinkKind::kData).As<ChannelHeader>().sequence, 3);
}

}  // namespace
}  // namespace weft::gateway
