// Capabilities, address vectors, news of peers, and connections.
#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

using Kind = Event::Kind;

TEST_P(Conformance, AnInitiatorDoesOnlyWhatItAskedFor) {
  const Window window = Expose(Exposure::kOffsets, 8);
  uint64_t value = 0;
  const Buffer word(&value, 8);
  for (uint32_t bits = 1; bits < 15; ++bits) {
    const auto capabilities = static_cast<Capabilities>(bits);
    Party& party = Join(near_domain_, {.capabilities = capabilities});
    const Peer peer = Resolve(party, b());
    const Target target(peer, window.key, 0);
    const auto expect = [&](Capabilities needed, std::string_view name, const Status& call) {
      EXPECT_TRUE(Includes(capabilities, needed) ? Fails(call, ErrorCode::kOk)
                                                 : Fails(call, ErrorCode::kPermissionDenied, name))
          << bits;
    };
    expect(Capabilities::kMessages, "messages", party->Send(peer, {}));
    expect(Capabilities::kMessages, "messages", party->Receive({}));
    expect(Capabilities::kTagged, "tagged", party->Send(peer, {}, {.tag = 1}));
    expect(Capabilities::kTagged, "tagged", party->Receive({}, {.tag = 1}));
    expect(Capabilities::kRma, "rma", party->Read(target, word));
    expect(Capabilities::kRma, "rma", party->Write(target, word));
    expect(Capabilities::kAtomics, "atomics", party->Atomic(target, {.operand = word}));
    Leave(party);
  }

  Party& reader = Join(near_domain_, {.classes = Classes::kRead});
  const Peer peer = Resolve(reader, b());
  const Target target(peer, window.key, 0);
  EXPECT_TRUE(Fails(reader->Send(peer, {}), ErrorCode::kPermissionDenied, "send"));
  EXPECT_TRUE(Fails(reader->Receive({}), ErrorCode::kPermissionDenied, "receive"));
  EXPECT_TRUE(Fails(reader->Write(target, word), ErrorCode::kPermissionDenied, "write"));
  EXPECT_TRUE(
      Fails(reader->Atomic(target, {.operand = word}), ErrorCode::kPermissionDenied, "write"));
  ASSERT_OK(reader->Read(target, word));
  EXPECT_OK(Next(reader).status);
}

TEST_P(Conformance, ATargetServesOnlyWhatItAskedFor) {
  struct Case {
    EndpointOptions target;
    bool reads, writes, adds;
  };
  const Case cases[] = {{{.capabilities = Capabilities::kRma}, true, true, false},
                        {{.capabilities = Capabilities::kAtomics}, false, false, true},
                        {{.classes = Classes::kRemoteRead}, true, false, false},
                        {{.classes = Classes::kRemoteWrite}, false, true, true}};
  const auto code = [](bool allowed) {
    return allowed ? ErrorCode::kOk : ErrorCode::kPermissionDenied;
  };
  for (const Case& each : cases) {
    Party& target = Join(far_domain_, each.target);
    for (const Exposure exposure : kKeyedExposures) {
      SCOPED_TRACE(::testing::Message() << "case " << &each - cases << ", on " << exposure);
      // A grant may give only what its endpoint serves.
      const Access access = exposure != Exposure::kGrant || each.target.classes == Classes::kAll
                                ? Access::kReadWrite
                            : each.reads ? Access::kRead
                                         : Access::kWrite;
      const Window window = Expose(target, a(), exposure, 16, access);
      uint64_t value = 1;
      const Buffer word(&value, 8);
      EXPECT_TRUE(Fails(Outcome(a()->Write(window.At(0), word)), code(each.writes)));
      EXPECT_TRUE(Fails(Outcome(a()->Atomic(window.At(8), {.operand = word})), code(each.adds)));
      EXPECT_TRUE(Fails(Outcome(a()->Read(window.At(0), word)), code(each.reads)));
      EXPECT_EQ(window.word(0), each.writes);
      EXPECT_EQ(window.word(1), each.adds);
    }
  }
}

TEST_P(Conformance, ARequestThatCannotBeMetNamesWhatIsMissing) {
  EXPECT_TRUE(
      Fails(AttachNear({.domain = "nowhere/default"}).status(), ErrorCode::kNotFound, "nowhere"));
  EXPECT_TRUE(Fails(AttachNear({.provider = "warp"}).status(), ErrorCode::kNotSupported, "warp"));
  EXPECT_TRUE(Fails(AttachNear({.version = kApiVersion + 1}).status(), ErrorCode::kNotSupported,
                    "version"));
  if (GetParam() == Path::kThroughGateway) {
    EXPECT_TRUE(Fails(AttachNear({.provider = "shm"}).status(), ErrorCode::kNotSupported, "shm"));
  } else {
    EXPECT_OK(AttachNear({.provider = transport()}).status());
  }
  EXPECT_TRUE(Fails(near_domain_.CreateEndpoint({.capabilities = Capabilities{1 << 20}}).status(),
                    ErrorCode::kNotSupported, "capabilit"));
}

TEST_P(OnOneNode, AProvisionedEndpointHasOnlyItsOwnCapabilities) {
  near().Control({"create", "endpoint", "default/default/p", "--capabilities", "tagged,rma"});
  EXPECT_TRUE(
      Fails(near_domain_.OpenEndpoint("p", {.capabilities = Capabilities::kAtomics}).status(),
            ErrorCode::kNotSupported, "atomics"));
  Endpoint opened = near_domain_.OpenEndpoint("p").OrThrow();
  EXPECT_OK(opened.Receive({}, {.tag = 1}));
  EXPECT_TRUE(Fails(opened.Receive({}), ErrorCode::kPermissionDenied, "messages"));
}

TEST_P(Conformance, AnAddressVectorsHandlesAndIdsHoldOnAllItsEndpoints) {
  AddressVector addresses = near_domain_.CreateAddressVector().OrThrow();
  Party& stranger = Join(far_domain_);
  const Peer peer = addresses.Insert(b()->address(), 42).OrThrow();
  for (Party* party : {&Join(near_domain_), &Join(near_domain_)}) {
    ASSERT_OK((*party)->Bind(addresses));
    ASSERT_OK((*party)->Send(peer, {}));
    const Completion sent = Next(*party);
    EXPECT_OK(sent.status);
    EXPECT_EQ(sent.peer, peer);
    EXPECT_EQ(sent.user_id, 42);
    ASSERT_OK(b()->Receive({}));
    const Peer back = Next(b()).peer;
    EXPECT_EQ(b()->Describe(back).OrThrow().address, (*party)->address());

    ASSERT_OK((*party)->Receive({}, {.from = peer}));
    ASSERT_OK(stranger->Send(Resolve(stranger, *party), {}));
    PollUntil([&] { return (*party)->Peek().ok(); });
    EXPECT_EQ((*party)->Peek()->user_id, kNoUserId);
    ASSERT_OK(b()->Send(back, {}, {.inject = true}));
    const Completion received = Next(*party);
    EXPECT_EQ(received.peer, peer);
    EXPECT_EQ(received.user_id, 42);

    // An insert after the message came still names its source.
    const Peer late = addresses.Insert(stranger->address(), 7).OrThrow();
    ASSERT_OK(addresses.SetUserId(late, 8));
    ASSERT_OK((*party)->Receive({}, {.from = late}));
    const Completion known = Next(*party);
    EXPECT_EQ(known.peer, late);
    EXPECT_EQ(known.user_id, 8);
    ASSERT_OK(addresses.Remove(late));
    EXPECT_TRUE(Fails((*party)->Send(late, {}), ErrorCode::kInvalidArgument));
  }
  EXPECT_TRUE(Fails(addresses.Close(), ErrorCode::kBusy));
}

TEST_P(Conformance, ARemovedHandleIsNeverTakenForAnother) {
  AddressVector addresses = near_domain_.CreateAddressVector().OrThrow();
  ASSERT_OK(a()->Bind(addresses));
  EXPECT_TRUE(Fails(addresses.Insert(Address()).status(), ErrorCode::kInvalidArgument));
  const Peer peer = addresses.Insert(b()->address(), 1).OrThrow();
  EXPECT_EQ(addresses.Insert(b()->address(), 2).OrThrow(), peer);
  EXPECT_EQ(addresses.Find(b()->address()).OrThrow(), peer);
  ASSERT_OK(addresses.Remove(peer));
  const AddressEntry entry = addresses.Lookup(peer).OrThrow();
  EXPECT_EQ(entry.address, b()->address());
  EXPECT_EQ(entry.user_id, 1);

  const Bytes message = Pattern(kMiB, 1);
  ASSERT_OK(a()->Send(peer, message));
  ASSERT_OK(addresses.Remove(peer));
  EXPECT_NE(addresses.Insert(a()->address()).OrThrow(), peer);
  EXPECT_FALSE(addresses.Lookup(peer).ok() || addresses.Remove(peer).ok());
  EXPECT_TRUE(Fails(addresses.Find(b()->address()).status(), ErrorCode::kNotFound));
  EXPECT_TRUE(Fails(a()->Send(peer, {}), ErrorCode::kInvalidArgument));
  Bytes into(kMiB);
  ASSERT_OK(b()->Receive(into));
  EXPECT_OK(Next(a()).status);
  EXPECT_OK(Next(b()).status);
  EXPECT_TRUE(HasPattern(into, 1));
}

TEST_P(Conformance, EventsTellWhenAPeerComesAndGoes) {
  EventQueue events = near_domain_.CreateEventQueue().OrThrow();
  AddressVector addresses = near_domain_.CreateAddressVector().OrThrow();
  Party& watcher = Join(near_domain_, {.id = 5});
  ASSERT_OK(watcher->Bind(events));
  ASSERT_OK(watcher->Bind(addresses));
  EXPECT_TRUE(Fails(events.Wait(std::chrono::milliseconds(1)).status(), ErrorCode::kTimedOut));
  const Address address = b()->address();
  const Peer peer = addresses.Insert(address, 42).OrThrow();
  Exchange(b(), watcher);
  ASSERT_OK(b()->Close());
  for (const Kind kind : {Kind::kPeerUp, Kind::kPeerDown}) {
    const Event event = Next(events);
    EXPECT_EQ(event.kind, kind);
    EXPECT_EQ(event.endpoint, 5);
    EXPECT_EQ(event.peer, peer);
    EXPECT_EQ(event.user_id, 42);
    EXPECT_EQ(event.address, address);
    EXPECT_TRUE(Fails(event.status, kind == Kind::kPeerUp ? ErrorCode::kOk : ErrorCode::kPeerGone));
  }
  Settle();
  EXPECT_FALSE(events.Poll().has_value());
}

TEST_P(Conformance, AFullEventQueueSaysHowMuchItLeftOut) {
  EventQueue events = far_domain_.CreateEventQueue({.size = 2}).OrThrow();
  ASSERT_OK(b()->Bind(events));
  for (int i = 0; i < 5; ++i) Exchange(Join(near_domain_), b());
  uint64_t missed = Next(events).missed + Next(events).missed;
  Exchange(a(), b());
  missed += Next(events).missed;
  EXPECT_EQ(missed, 3);
}

// `b` listens.
class Connections : public Conformance {
 protected:
  void SetUp() override {
    Conformance::SetUp();
    client_events_ = near_domain_.CreateEventQueue({.peer_events = false}).OrThrow();
    server_events_ = far_domain_.CreateEventQueue({.peer_events = false}).OrThrow();
    b()->Bind(server_events_).OrThrow();
    b()->Listen().OrThrow();
  }

  Party& Dial(const Address& listener, ConstBuffer data = {}) {
    Party& client = Join(near_domain_, {.id = 1});
    client->Bind(client_events_).OrThrow();
    client->Connect(listener, data).OrThrow();
    return client;
  }

  Party& Answer(const ConnectionRequest& request, ConstBuffer data = {}) {
    Party& server = Join(far_domain_, {.id = 2});
    server->Bind(server_events_).OrThrow();
    server->Accept(request, data).OrThrow();
    return server;
  }

  Event Expect(EventQueue& events, Kind kind, ErrorCode code = ErrorCode::kOk) {
    Event event = Next(events);
    EXPECT_EQ(event.kind, kind);
    EXPECT_TRUE(Fails(event.status, code));
    return event;
  }

  EventQueue client_events_;
  EventQueue server_events_;
};
INSTANTIATE_TEST_SUITE_P(, Connections, ::testing::ValuesIn(kPaths),
                         ::testing::PrintToStringParamName());

TEST_P(Connections, CarryPrivateDataThenTrafficUntilEitherEndShutsDown) {
  for (const size_t size : {size_t{0}, size_t{5}, kMaxConnectionData}) {
    SCOPED_TRACE(size);
    const Bytes hello = Pattern(size, 1);
    const Bytes welcome = Pattern(size, 2);
    Party& client = Dial(b()->address(), hello);
    const Event request = Expect(server_events_, Kind::kConnectionRequest);
    EXPECT_EQ(request.data, hello);
    EXPECT_EQ(request.request.from, client->address());
    Party& server = Answer(request.request, welcome);
    const Event at_client = Expect(client_events_, Kind::kConnected);
    const Event at_server = Expect(server_events_, Kind::kConnected);
    EXPECT_EQ(at_client.data, welcome);
    EXPECT_EQ(at_client.address, server->address());
    EXPECT_EQ(at_client.endpoint, 1);
    EXPECT_EQ(at_server.endpoint, 2);
    EXPECT_FALSE(client->Connect(b()->address()).ok());

    Bytes into[] = {Bytes(size), Bytes(size)};
    ASSERT_OK(server->Receive(into[0]));
    ASSERT_OK(client->Receive(into[1]));
    ASSERT_OK(client->Send(at_client.peer, hello));
    ASSERT_OK(server->Send(at_server.peer, welcome));
    for (Party* party : {&client, &client, &server, &server}) EXPECT_OK(Next(*party).status);
    EXPECT_TRUE(into[0] == hello && into[1] == welcome);

    const bool client_ends = size != 5;
    Party& ending = client_ends ? client : server;
    Party& left = client_ends ? server : client;
    ASSERT_OK(ending->Receive({}, {.context = 9}));
    ASSERT_OK(ending->Shutdown());
    const Completion cancelled = Next(ending);
    EXPECT_TRUE(Fails(cancelled.status, ErrorCode::kCancelled));
    EXPECT_EQ(cancelled.context, 9);
    const Event gone = Expect(client_ends ? server_events_ : client_events_, Kind::kDisconnected,
                              ErrorCode::kPeerGone);
    EXPECT_TRUE(Fails(left->Send(gone.peer, {}), ErrorCode::kPeerGone));
    EXPECT_TRUE(Fails(ending->Receive({}), ErrorCode::kClosed));
  }
  Settle();
  EXPECT_FALSE(client_events_.Poll() || server_events_.Poll());
}

TEST_P(Connections, ThatFailSayWhy) {
  const Bytes reason = Pattern(kMaxConnectionData, 3);
  Dial(b()->address());
  ASSERT_OK(b()->Reject(Expect(server_events_, Kind::kConnectionRequest).request, reason));
  EXPECT_EQ(Expect(client_events_, Kind::kConnectFailed, ErrorCode::kRejected).data, reason);

  Party& bystander = Join(far_domain_);
  const Address address = bystander->address();
  Dial(address);
  Expect(client_events_, Kind::kConnectFailed, ErrorCode::kRejected);
  Leave(bystander);
  Dial(address);
  Expect(client_events_, Kind::kConnectFailed, ErrorCode::kPeerGone);

  Party& impatient = Dial(b()->address());
  const ConnectionRequest abandoned = Expect(server_events_, Kind::kConnectionRequest).request;
  Leave(impatient);
  Answer(abandoned);
  Expect(server_events_, Kind::kConnectFailed, ErrorCode::kPeerGone);

  Dial(b()->address());
  Expect(server_events_, Kind::kConnectionRequest);
  ASSERT_OK(b()->Close());
  EXPECT_EQ(Next(client_events_).kind, Kind::kConnectFailed);
}

TEST_P(Connections, NeedAnEventQueueAndShortData) {
  EXPECT_TRUE(Fails(a()->Listen(), ErrorCode::kInvalidArgument, "event queue"));
  EXPECT_TRUE(Fails(a()->Connect(b()->address()), ErrorCode::kInvalidArgument, "event queue"));
  ASSERT_OK(a()->Bind(client_events_));
  const Bytes too_long(kMaxConnectionData + 1);
  EXPECT_TRUE(Fails(a()->Connect(b()->address(), too_long), ErrorCode::kInvalidArgument, "256"));
  EXPECT_TRUE(Fails(a()->Connect(Address()), ErrorCode::kInvalidArgument, "address"));
  ASSERT_OK(a()->Connect(b()->address()));
  Expect(server_events_, Kind::kConnectionRequest);
}

TEST_P(Connections, AreAcceptedInAnyOrderByAnyDomainAndOutlastTheListener) {
  Domain domain = AttachFar().OrThrow();
  EventQueue events = domain.CreateEventQueue({.peer_events = false}).OrThrow();
  std::vector<ConnectionRequest> requests(8);
  for (size_t i = 0; i < requests.size(); ++i) Dial(b()->address());
  for (ConnectionRequest& request : requests) {
    request = Expect(server_events_, Kind::kConnectionRequest).request;
  }
  for (; !requests.empty(); requests.pop_back()) {
    Party& server = Join(domain);
    ASSERT_OK(server->Bind(events));
    ASSERT_OK(server->Accept(requests.back()));
    EXPECT_EQ(Expect(events, Kind::kConnected).address, requests.back().from);
    EXPECT_EQ(Expect(client_events_, Kind::kConnected).address, server->address());
  }
  ASSERT_OK(b()->Close());
  Settle();
  EXPECT_FALSE(client_events_.Poll() || events.Poll());
}

TEST_P(Connections, AreRejectedWhileTheListenersQueueIsFull) {
  EventQueue backlog = far_domain_.CreateEventQueue({.size = 1, .peer_events = false}).OrThrow();
  Party& listener = Join(far_domain_);
  ASSERT_OK(listener->Bind(backlog));
  ASSERT_OK(listener->Listen());
  for (int i = 0; i < 3; ++i) Dial(listener->address());
  for (int i = 0; i < 2; ++i) Expect(client_events_, Kind::kConnectFailed, ErrorCode::kRejected);
  Expect(backlog, Kind::kConnectionRequest);
}

}  // namespace
}  // namespace weft::testing
