// Routes, channel records, restarts and hostile rings.
#include <list>

#include "tests/unit/gateway/fixture.h"

// A namespace of its own keeps the enumerators below apart from ErrorCode's in the other sources.
namespace weft::uplink_tests {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;
using enum UplinkKind;

class RelayTest : public PollerTest {
 protected:
  RelayTest() {
    sender_.Attach(*a_);
    receiver_.Attach(*b_);
    route_ = sender_.OpenRoute(address_b_);
  }

  // Returns the receiver's route.
  RouteId Introduce() {
    sender_.Send(route_, receiver_.id, 0);
    const RouteId back = receiver_.Expect(kRouteUp).As<RouteNotice>().route;
    receiver_.Expect(kData);
    return back;
  }

  static RelayStats StatsOf(Node& poller, EndpointId id) {
    for (const RelayStats& stats : poller.GetStats().endpoints) {
      if (stats.endpoint == id) return stats;
    }
    throw std::runtime_error("no such endpoint");
  }

  bool Flushes(uint32_t acknowledged, uint32_t sequence) {
    sender_.Write(kFlush, ChannelHeader{.route = route_,
                                        .peer = receiver_.id,
                                        .sequence = sequence,
                                        .acknowledged = acknowledged});
    // An empty range is always answered, and follows the first question.
    sender_.Write(kFlush, ChannelHeader{.route = route_, .kind = 1, .peer = receiver_.id});
    const Received answer = sender_.Expect(kFlushed);
    if (answer.As<ChannelHeader>().kind == 1) return false;
    EXPECT_EQ(answer.As<ChannelHeader>().peer, receiver_.id);
    EXPECT_EQ(answer.As<ChannelHeader>().sequence, sequence);
    sender_.Expect(kFlushed);
    return true;
  }

  // Why the gateway gave up on a fresh endpoint that did `misbehave`.
  std::string Breaks(const std::function<void(FakeLibrary&)>& misbehave) {
    std::promise<std::string> reason;
    FakeLibrary hostile;
    a_->OnEndpointBroken([&](EndpointId id, const std::string& text) {
      if (id == hostile.id) reason.set_value(text);
    });
    hostile.Attach(*a_);
    misbehave(hostile);
    std::string text = Await(reason);
    a_->OnEndpointBroken(nullptr);
    a_->RemoveEndpoint(hostile.id);
    sender_.Settle(route_);
    return text;
  }

  FakeLibrary sender_;
  FakeLibrary receiver_;
  RouteId route_ = 0;
};

TEST_F(RelayTest, RecordsArriveInOrderAfterTheirRoute) {
  const std::string largest(kMaxChannelPayload, 'x');
  sender_.Write(kData,
                ChannelHeader{.route = route_,
                              .kind = 3,
                              .flags = 4,
                              .peer = receiver_.id,
                              .sequence = 5,
                              .acknowledged = 6},
                largest);
  sender_.Write(kSignal, ChannelHeader{.route = route_, .peer = receiver_.id}, "signal");

  const auto notice = receiver_.Expect(kRouteUp).As<RouteNotice>();
  EXPECT_EQ(notice.gateway, address_a_);
  EXPECT_EQ(notice.transport, Transport::kUdp);
  const Received data = receiver_.Expect(kData);
  const auto header = data.As<ChannelHeader>();
  EXPECT_EQ(std::tie(header.route, header.kind, header.flags, header.peer, header.sequence,
                     header.acknowledged),
            std::tuple(notice.route, 3, 4, sender_.id, 5U, 6U));
  EXPECT_EQ(data.bytes.substr(sizeof header), largest);
  EXPECT_EQ(receiver_.Expect(kSignal).bytes.substr(sizeof header), "signal");
  EXPECT_EQ(StatsOf(*a_, sender_.id).bytes_sent, largest.size() + 6);
  EXPECT_EQ(StatsOf(*b_, receiver_.id).bytes_received, largest.size() + 6);
  EXPECT_EQ(sender_.OpenRoute(address_b_), route_);
}

TEST_F(RelayTest, OwnAddressIsAlwaysUp) {
  FakeLibrary neighbour;
  neighbour.Attach(*a_);
  sender_.Write(kOpenRoute, RouteRequest{address_a_});
  const auto notice = sender_.Expect(kRouteUp).As<RouteNotice>();
  EXPECT_EQ(notice.transport, Transport::kShm);
  sender_.Send(notice.route, neighbour.id, 0, "hello");
  neighbour.Expect(kRouteUp);
  EXPECT_THAT(neighbour.Expect(kData).bytes, testing::EndsWith("hello"));
}

TEST_F(RelayTest, NoWakeupIsLostAroundFallingAsleep) {
  const RouteId back = Introduce();
  for (uint32_t i = 1; i < 1000; ++i) {
    const Instant until = Now() + Duration(random_() % (2 * NodeOptions().spin_time.count()));
    while (Now() < until) continue;
    sender_.Send(route_, receiver_.id, i);
    ASSERT_EQ(receiver_.Expect(kData).As<ChannelHeader>().sequence, i);
    receiver_.Send(back, sender_.id, i);
    sender_.Expect(kData);
  }
  EXPECT_TRUE(Eventually([&] { return a_->GetStats().pollers[0].sleeps > 0; }));
}

TEST_F(RelayTest, ASleepingSenderIsWokenForRoomAndNotForEachRecord) {
  Introduce();
  SleepFlag& asleep = sender_.layout.header().library_sleep_flag;
  const auto send = [&](uint32_t sequence, size_t size) {
    sender_.Send(route_, receiver_.id, sequence, std::string(size, 'x'));
    receiver_.Expect(kData);
    // This runs between two passes, so the one that took the record has rung if it ever will.
    a_->GetStats();
  };
  uint32_t sequence = 0;
  // News of the route's round trip wakes it too, now and then.
  EXPECT_TRUE(Eventually([&] {
    asleep.Raise();
    send(++sequence, 8);
    return asleep.raised();
  }));
  for (uint32_t i = 0; i < kUplinkBytesBetweenWakeups / kKiB; ++i) send(++sequence, kKiB);
  EXPECT_FALSE(asleep.raised());
}

TEST_F(RelayTest, SimultaneousDialsMakeOneConnection) {
  FakeLibrary left(kOtherFabric);
  FakeLibrary right(kOtherFabric);
  left.Attach(*a_);
  right.Attach(*b_);
  left.Write(kOpenRoute, RouteRequest{address_b_});
  right.Write(kOpenRoute, RouteRequest{address_a_});
  left.Settle(left.Expect(kRouteUp).As<RouteNotice>().route);
  right.Settle(right.Expect(kRouteUp).As<RouteNotice>().route);
  for (const PeerStats& peer : a_->GetStats().peers) EXPECT_EQ(peer.connections, 1U);
}

TEST_F(RelayTest, MissingAndForeignEndpointsAreGone) {
  FakeLibrary foreigner(kOtherFabric);
  foreigner.Attach(*b_);
  for (const EndpointId id : {EndpointId{99}, foreigner.id}) {
    sender_.Send(route_, id, 0);
    const auto gone = sender_.Expect(kPeerGone).As<ChannelHeader>();
    EXPECT_EQ(gone.peer, id);
    EXPECT_EQ(gone.route, route_);
  }
}

TEST_F(RelayTest, StaleRouteCarriesNoRecordAndBouncesCommands) {
  for (const RouteId stale : {RouteId{0}, route_ + 1}) {
    sender_.Send(stale, receiver_.id, 0, "x");
    EXPECT_EQ(sender_.Run(kPull, CopyCommand{.route = stale}), ErrorCode::kTryAgain);
  }
  EXPECT_EQ(StatsOf(*a_, sender_.id).bytes_sent, 0U);
}

TEST_F(RelayTest, WhatADeadSenderSentArrivesBeforeItsDeath) {
  Introduce();
  for (uint32_t i = 1; i <= 3000; ++i) {
    sender_.WriteQuietly(kData,
                         ChannelHeader{.route = route_, .peer = receiver_.id, .sequence = i});
  }
  a_->RemoveEndpoint(sender_.id);
  EXPECT_EQ(sender_.memory.use_count(), 1);
  for (uint32_t i = 1; i <= 3000; ++i) {
    ASSERT_EQ(receiver_.Expect(kData).As<ChannelHeader>().sequence, i);
  }
  EXPECT_EQ(receiver_.Expect(kPeerGone).As<ChannelHeader>().peer, sender_.id);
}

TEST_F(RelayTest, SenderHearsOfItsReceiversDeath) {
  Introduce();
  b_->RemoveEndpoint(receiver_.id);
  EXPECT_EQ(sender_.Expect(kPeerGone).As<ChannelHeader>().peer, receiver_.id);
}

TEST_F(RelayTest, ReservedEndpointIsSilentUntilItsReservationEnds) {
  constexpr EndpointId kReserved = OnShard(77, 0);
  b_->ReserveEndpoint(kFabric, kReserved);
  sender_.Send(route_, kReserved, 0);
  sender_.Settle(route_);
  EXPECT_EQ(sender_.Run(kPull, CopyCommand{.route = route_, .remote_endpoint = kReserved}),
            ErrorCode::kTryAgain);
  b_->RemoveEndpoint(kReserved);
  EXPECT_EQ(sender_.Expect(kPeerGone).As<ChannelHeader>().peer, kReserved);
}

TEST_F(RelayTest, FlushIsAnsweredOnlyForAnUnbrokenRun) {
  constexpr uint32_t kFirst = 0xfffffffe;
  const auto send = [&](std::initializer_list<uint32_t> steps) {
    for (const uint32_t step : steps) sender_.Send(route_, receiver_.id, kFirst + step);
  };
  send({0, 1, 2, 1, 3});
  EXPECT_TRUE(Flushes(kFirst, kFirst + 4));
  EXPECT_TRUE(Flushes(kFirst + 2, kFirst + 3));
  EXPECT_FALSE(Flushes(kFirst, kFirst + 5));
  EXPECT_FALSE(Flushes(kFirst - 1, kFirst + 4));
  send({5, 6});
  EXPECT_FALSE(Flushes(kFirst + 3, kFirst + 7));
  send({3, 4, 5, 6});
  EXPECT_TRUE(Flushes(kFirst + 3, kFirst + 7));
}

TEST_F(RelayTest, FullDownRingDropsSignalsTurnsDataAwayAndKeepsNotices) {
  Introduce();
  constexpr uint32_t kLines = UplinkLayout::kDownRingBytes / kCacheLine;
  uint32_t sequence = 1;
  while (sequence < kLines / 8 * 7) sender_.Send(route_, receiver_.id, sequence++);
  sender_.Write(kSignal, ChannelHeader{.route = route_, .peer = receiver_.id});
  EXPECT_TRUE(Flushes(0, sequence));
  EXPECT_EQ(StatsOf(*b_, receiver_.id).records_dropped, 1U);
  while (sequence < kLines + 100) sender_.Send(route_, receiver_.id, sequence++);
  EXPECT_FALSE(Flushes(0, sequence));
  a_->RemoveEndpoint(sender_.id);
  ASSERT_TRUE(a_->Ping(kFabric, address_b_, kPatience).ok());

  uint32_t expected = 1;
  Received record = receiver_.Next();
  for (; record.kind == kData; record = receiver_.Next()) {
    ASSERT_EQ(record.As<ChannelHeader>().sequence, expected++);
  }
  EXPECT_EQ(record.kind, kPeerGone);
  EXPECT_EQ(StatsOf(*b_, receiver_.id).records_dropped, 1U);
  EXPECT_LT(expected, sequence);
}

TEST_F(RelayTest, CutOffPeerStallsNeitherTheUpRingNorAnotherPeer) {
  std::unique_ptr<Node> deaf;
  const IpPort address = Start(deaf).advertised_address();  // Never serves.
  a_->OnDialNeeded([](FabricId, const RouteAddress&) {});
  ASSERT_TRUE(a_->AnswerHandshake(kFabric, address, {.dialler = WithShards(5, 0, 0)}).ok());
  const RouteId nowhere = sender_.OpenRoute(address);
  const std::string payload(8 * kKiB, 'x');
  for (uint32_t i = 0; i < 1024; ++i) sender_.Send(nowhere, 5, i, payload);
  sender_.Settle(route_);
  const RelayStats stats = StatsOf(*a_, sender_.id);
  // The connection is given little, and the rest waits in the route's line.
  EXPECT_GT(stats.bytes_sent, 0);
  EXPECT_LE(stats.bytes_sent, kMiB);
  EXPECT_EQ(stats.records_dropped, 0U);

  a_->SetFabric({.id = kFabric, .name = "f", .peer_timeout = milliseconds(50)});
  EXPECT_EQ(a_->Ping(kFabric, address, milliseconds(10)).status().code(),
            ErrorCode::kPeerUnreachable);
  End(deaf);
}

TEST_F(RelayTest, RestartedGatewayResumesTheRings) {
  const RouteId old_back = Introduce();
  End(b_);
  EXPECT_EQ(sender_.Expect(kRouteDown).As<RouteNotice>().gateway, address_b_);
  EXPECT_EQ(a_->GetStats().peers.at(0).state, PeerStats::State::kRestarting);
  receiver_.Expect(kRouteDown);
  receiver_.Write(kOpenRoute, RouteRequest{address_b_});  // For the old gateway, so skipped.

  Start(b_, address_b_).ReserveEndpoint(kFabric, receiver_.id);
  b_->Serve();
  const RouteId route = sender_.Expect(kRouteUp).As<RouteNotice>().route;
  EXPECT_NE(route, route_);
  sender_.Settle(route);
  receiver_.Attach(*b_);
  sender_.Send(route, receiver_.id, 1);
  const auto notice = receiver_.Expect(kRouteUp).As<RouteNotice>();
  EXPECT_EQ(notice.gateway, address_a_);
  EXPECT_NE(notice.route, old_back);
  receiver_.Expect(kData);
}

TEST_F(RelayTest, DeathDuringARestartIsReportedUnasked) {
  Introduce();
  End(b_);
  Start(b_, address_b_).Serve();
  sender_.Expect(kRouteDown);
  sender_.Expect(kRouteUp);
  EXPECT_EQ(sender_.Expect(kPeerGone).As<ChannelHeader>().peer, receiver_.id);
}

TEST_F(RelayTest, ConnectionThatThePeerDoesNotKnowIsReplaced) {
  // As after the peer was killed and started again.
  ASSERT_TRUE(a_->AnswerHandshake(kFabric, address_b_, {.dialler = WithShards(5, 0, 0)}).ok());
  sender_.Expect(kRouteDown);
  sender_.Send(sender_.Expect(kRouteUp).As<RouteNotice>().route, receiver_.id, 0);
  sender_.Expect(kRouteDown);
  route_ = sender_.Expect(kRouteUp).As<RouteNotice>().route;
  Introduce();
}

TEST_F(RelayTest, StoppingFlushesAndReportsNoDeath) {
  Introduce();
  sender_.WriteQuietly(kData, ChannelHeader{.route = route_, .peer = receiver_.id}, "last");
  a_->Stop(kPatience);
  a_->RemoveEndpoint(sender_.id);
  EXPECT_THAT(receiver_.Expect(kData).bytes, testing::EndsWith("last"));
  receiver_.Expect(kRouteDown);
  EXPECT_EQ(
      a_->AnswerHandshake(kFabric, address_b_, {.dialler = WithShards(5, 0, 0)}).status().code(),
      ErrorCode::kTryAgain);
}

TEST_F(RelayTest, RouteFailsAfterTheGraceAndThenAfterTheTimeout) {
  const auto expect_failure = [&](const char* setting) {
    const Received failure = sender_.Expect(kRouteFailed);
    EXPECT_EQ(failure.As<RouteNotice>().error, ErrorCode::kPeerUnreachable);
    EXPECT_THAT(failure.bytes, HasSubstr(address_b_.ToString()));
    EXPECT_THAT(failure.bytes, HasSubstr(setting));
  };
  a_->SetFabric({.id = kFabric, .peer_timeout = 2 * kPatience, .restart_grace = milliseconds(50)});
  End(b_);
  sender_.Expect(kRouteDown);
  expect_failure("restart_grace");

  a_->SetFabric({.id = kFabric, .peer_timeout = milliseconds(50)});
  sender_.Write(kOpenRoute, RouteRequest{address_b_});
  expect_failure("peer_timeout");
}

TEST_F(RelayTest, AShorterTimeoutGetsAConnectionWithHeartbeatsToMatch) {
  Introduce();
  a_->SetFabric({.id = kFabric, .name = "f", .peer_timeout = kPatience});
  sender_.Expect(kRouteDown);
  const RouteId route = sender_.Expect(kRouteUp).As<RouteNotice>().route;
  EXPECT_NE(route, route_);
  a_->SetFabric({.id = kFabric, .name = "f", .peer_timeout = 2 * kPatience});
  sender_.Settle(route);
}

TEST_F(RelayTest, RefusalAndBadAddressFailAtOnce) {
  FakeLibrary other(kOtherFabric);
  other.Attach(*a_);
  refuse_dials_ = true;
  other.Write(kOpenRoute, RouteRequest{address_b_});
  const Received refusal = other.Expect(kRouteFailed);
  EXPECT_EQ(refusal.As<RouteNotice>().error, ErrorCode::kPermissionDenied);
  EXPECT_THAT(refusal.bytes, HasSubstr("wrong secret"));

  other.Write(kOpenRoute, RouteRequest{});
  EXPECT_EQ(other.Expect(kRouteFailed).As<RouteNotice>().error, ErrorCode::kInvalidArgument);
}

TEST_F(RelayTest, RemovedFabricFailsItsRoutesAndCanComeBack) {
  a_->RemoveFabric(kFabric);
  EXPECT_EQ(sender_.Expect(kRouteFailed).As<RouteNotice>().error, ErrorCode::kNotFound);
  a_->SetFabric({.id = kFabric, .name = "f"});
  route_ = sender_.OpenRoute(address_b_);
  Introduce();
}

TEST_F(RelayTest, StatisticsListEveryEndpoint) {
  std::list<FakeLibrary> idle(300);
  for (FakeLibrary& library : idle) library.Attach(*a_);
  EXPECT_EQ(a_->AddEndpoint(idle.front().Config()).code(), ErrorCode::kAlreadyExists);
  sender_.Settle(route_);
  const NodeStats stats = a_->GetStats();
  EXPECT_EQ(stats.endpoints.size(), 301U);
  ASSERT_EQ(stats.peers.size(), 1U);
  EXPECT_EQ(stats.peers[0].state, PeerStats::State::kUp);
  EXPECT_GT(stats.peers[0].traffic.packets_sent, 0U);
  EXPECT_GT(stats.links.at(0).traffic.bytes_received, 0U);
}

TEST_F(RelayTest, MalformedRecordsBreakOnlyTheirEndpoint) {
  EXPECT_THAT(Breaks([](FakeLibrary& it) { it.Write(kDone, CommandResult{}); }),
              HasSubstr("kind 38"));
  EXPECT_THAT(Breaks([](FakeLibrary& it) { it.Write(kKept, ChannelHeader{}); }),
              HasSubstr("kind 15"));
  EXPECT_THAT(Breaks([](FakeLibrary& it) { it.Write(kPull, uint64_t{0}); }), HasSubstr("8 bytes"));
  EXPECT_THAT(
      Breaks([](FakeLibrary& it) { it.Send(1, 1, 0, std::string(kMaxChannelPayload + 1, 'x')); }),
      HasSubstr("kind 1 "));
  EXPECT_THAT(Breaks([](FakeLibrary& it) {
                it.Write(kWrite, WriteCommand{}, std::string(kMaxInlineWrite + 1, 'x'));
              }),
              HasSubstr("kind 20"));
  EXPECT_THAT(Breaks([](FakeLibrary& it) {
                it.layout.up_ring().Header(0) = uint64_t{RingMemory::Stamp(0)} << 32 | 0xffffff01;
                it.RingGateway();
              }),
              HasSubstr("corrupt"));
}

TEST_F(RelayTest, TooManyUnansweredCommandsBreakTheEndpoint) {
  const auto flood = [](FakeLibrary& it) {
    // Answers that fit the down ring do not count.
    const size_t commands = UplinkLayout::kDownRingBytes / kCacheLine + kMaxCommands + 1;
    for (CommandId id = 0; id < commands; ++id) it.Write(kFence, id);
  };
  EXPECT_THAT(Breaks(flood), HasSubstr("commands unanswered"));
}

TEST_F(RelayTest, RandomCommandsAndScribblesHurtNobodyElse) {
  const auto word = [&]() -> uint64_t {
    const uint64_t choices[] = {0, 1, random_() % kMiB, random_(), UINT64_MAX - random_() % 2};
    return choices[random_() % std::size(choices)];
  };
  for (int round = 0; round < 20; ++round) {
    FakeLibrary hostile;
    hostile.Attach(*a_);
    const RouteId routes[] = {hostile.OpenRoute(address_a_), hostile.OpenRoute(address_b_)};
    for (int i = 0; i < 200; ++i) {
      // No kOpenRoute, which would dial a random address.
      constexpr UplinkKind kKinds[] = {kData, kSignal, kFlush, kPull, kPush, kWrite, kCancel};
      const uint64_t loan = hostile.MakeLoan(random_() % 2, word(), word());
      hostile.Write(kKinds[random_() % std::size(kKinds)],
                    CopyCommand{.id = random_() % 2 == 0 ? routes[i % 2] : word(),
                                .route = routes[random_() % 2],
                                .length = word(),
                                .local_key = random_() % 2 == 0 ? loan : word(),
                                .local_offset = word(),
                                .remote_endpoint = random_() % 2 == 0 ? hostile.id : word(),
                                .remote_key = loan,
                                .remote_offset = word()});
      if (round % 2 == 1) hostile.layout.header().down_cursor.position = word();
    }
    ASSERT_TRUE(Eventually([&] { return hostile.drained(); }));
    a_->RemoveEndpoint(hostile.id);

    // The next gateway finds any cursors at all.
    std::memset(hostile.memory->data() + UplinkLayout::kUpRingOffset, static_cast<int>(random_()),
                UplinkLayout::kUpRingBytes + UplinkLayout::kDownRingBytes);
    hostile.layout.header().up_cursor.position = word();
    ASSERT_TRUE(a_->AddEndpoint(hostile.Config()).ok());
    sender_.Settle(route_);
    a_->RemoveEndpoint(hostile.id);
  }
  Introduce();
}

}  // namespace
}  // namespace weft::uplink_tests
