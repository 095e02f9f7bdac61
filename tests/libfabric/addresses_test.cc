// fi_av(3), fi_eq(3) and fi_cm(3).

#include <poll.h>

#include <array>
#include <cstring>

#include "tests/libfabric/fixture.h"

namespace weft::testing {
namespace {

class AddressVectors : public Provider {
 protected:
  // The names of new endpoints, one after another.
  Bytes Names(int count) {
    Party& party = Join();
    Bytes names;
    for (int i = 0; i < count; ++i) {
      party.OpenEndpoint();
      Check(fi_enable(party.ep), "fi_enable");
      const Bytes name = Party::NameOf(&party.ep->fid);
      names.insert(names.end(), name.begin(), name.end());
    }
    return names;
  }

  static Bytes Lookup(fid_av* av, fi_addr_t address) {
    Bytes name(FI_NAME_MAX);
    size_t size = name.size();
    name.resize(fi_av_lookup(av, address, name.data(), &size) == 0 ? size : 0);
    return name;
  }

  // Has `a` send to `b`, and returns the entry there.
  Entry Deliver() {
    Check(fi_recv(b().ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), "fi_recv");
    Check(fi_inject(a().ep, nullptr, 0, a().peer), "fi_inject");
    return Next(b().rx);
  }
};

TEST_F(AddressVectors, ATableGivesTheLowestFreeIndex) {
  const Bytes names = Names(5);
  const size_t size = names.size() / 5;
  fid_av* av = Join().OpenAddresses({.type = FI_AV_TABLE, .count = 2});
  std::array<fi_addr_t, 2> given{};
  ASSERT_EQ(fi_av_insert(av, &names[0], 2, nullptr, FI_MORE, nullptr), 2);
  ASSERT_EQ(fi_av_insert(av, &names[2 * size], 2, given.data(), 0, nullptr), 2);
  EXPECT_EQ(given, (std::array<fi_addr_t, 2>{2, 3}));
  EXPECT_EQ(Lookup(av, 1), Bytes(&names[size], &names[2 * size]));
  given = {1, 2};
  ASSERT_EQ(fi_av_remove(av, given.data(), 2, 0), 0);
  EXPECT_TRUE(Lookup(av, 1).empty());
  ASSERT_EQ(fi_av_insert(av, &names[4 * size], 1, given.data(), 0, nullptr), 1);
  EXPECT_EQ(given[0], 1);
  EXPECT_EQ(Lookup(av, 1), Bytes(names.begin() + 4 * size, names.end()));
}

TEST_F(AddressVectors, ARemovedPeerIsUnknownUntilInsertedAgain) {
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE}) {
    Pair({.av_type = type});
    EXPECT_EQ(Deliver().source, b().peer);
    ASSERT_EQ(fi_av_remove(b().av, &b().peer, 1, 0), 0);
    EXPECT_LT(fi_inject(b().ep, nullptr, 0, b().peer), 0);
    EXPECT_EQ(Deliver().source, FI_ADDR_NOTAVAIL);
    ASSERT_EQ(fi_av_remove(a().av, &a().peer, 1, 0), 0);
    Introduce(a(), b());
    EXPECT_EQ(Deliver().source, b().peer);
  }
}

TEST_F(AddressVectors, AnUnknownSendersAddressComesInAnErrorEntry) {
  Pair({.caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR});
  ASSERT_EQ(fi_av_remove(b().av, &b().peer, 1, 0), 0);
  const Entry entry = Deliver();
  ASSERT_EQ(entry.err, FI_EADDRNOTAVAIL);
  const fi_addr_t inserted = b().Insert(entry.err_data);
  EXPECT_EQ(Lookup(b().av, inserted), Party::NameOf(&a().ep->fid));
  EXPECT_EQ(Deliver().source, inserted);
}

TEST_F(AddressVectors, CompletionsCarryTheUsersId) {
  Pair();
  ASSERT_EQ(fi_av_remove(b().av, &b().peer, 1, 0), 0);
  fi_addr_t address = 4711;
  const Bytes name = Party::NameOf(&a().ep->fid);
  ASSERT_EQ(fi_av_insert(b().av, name.data(), 1, &address, FI_AV_USER_ID, nullptr), 1);
  EXPECT_EQ(address, 0);
  EXPECT_EQ(Deliver().source, 4711);
}

TEST_F(AddressVectors, AnUnspecifiedTypeIsChosenAndReturned) {
  Party& party = Join();
  fi_av_attr attributes{};
  party.Open<fid_av>(fi_av_open, party.domain, &attributes);
  EXPECT_NE(attributes.type, FI_AV_UNSPEC);
}

TEST_F(AddressVectors, ABadAddressFailsAlone) {
  Bytes names = Names(3);
  const size_t size = names.size() / 3;
  std::memset(&names[size], 0xff, size);
  std::array<fi_addr_t, 3> given{};
  std::array<int, 3> errors = {1, 0, 1};
  fid_av* av = Join().OpenAddresses({.type = FI_AV_MAP});
  EXPECT_EQ(fi_av_insert(av, names.data(), 3, given.data(), FI_SYNC_ERR, errors.data()), 2);
  EXPECT_TRUE(errors[0] == 0 && errors[1] != 0 && errors[2] == 0);
  EXPECT_EQ(given[1], FI_ADDR_NOTAVAIL);
  EXPECT_EQ(Lookup(av, given[2]), Bytes(names.begin() + 2 * size, names.end()));
}

TEST_F(AddressVectors, AsynchronousInsertsReportOnTheEventQueue) {
  Bytes names = Names(2);
  std::memset(&names[names.size() / 2], 0xff, names.size() / 2);
  Party& party = Join();
  fid_av* av = party.OpenAddresses({.type = FI_AV_TABLE, .flags = FI_EVENT});
  std::array<fi_addr_t, 2> given{};
  EXPECT_EQ(fi_av_insert(av, names.data(), 2, given.data(), 0, this), -FI_ENOEQ);
  ASSERT_EQ(fi_av_bind(av, &party.eq->fid, 0), 0);
  ASSERT_EQ(fi_av_insert(av, names.data(), 2, given.data(), 0, this), 0);
  uint32_t kind = 0;
  fi_eq_entry done{};
  fi_eq_err_entry failure{};
  ASSERT_EQ(fi_eq_sread(party.eq, &kind, &done, sizeof(done), kPatienceMs, 0), -FI_EAVAIL);
  ASSERT_EQ(fi_eq_readerr(party.eq, &failure, 0), sizeof(failure));
  EXPECT_EQ(std::tuple(failure.fid, failure.context, failure.data), std::tuple(&av->fid, this, 1));
  ASSERT_EQ(fi_eq_sread(party.eq, &kind, &done, sizeof(done), kPatienceMs, 0), sizeof(done));
  EXPECT_EQ(kind, FI_AV_COMPLETE);
  EXPECT_EQ(std::tuple(done.fid, done.context, done.data), std::tuple(&av->fid, this, 1));
  EXPECT_EQ(given, (std::array<fi_addr_t, 2>{0, FI_ADDR_NOTAVAIL}));
}

TEST_F(AddressVectors, ShortBuffersAreToldTheSizeNeeded) {
  Pair();
  const Bytes name = Party::NameOf(&b().ep->fid);
  std::array<char, 8> buffer{};
  size_t size = 4;
  EXPECT_EQ(fi_getname(&b().ep->fid, buffer.data(), &size), -FI_ETOOSMALL);
  EXPECT_EQ(std::exchange(size, 4), name.size());
  EXPECT_EQ(fi_av_lookup(a().av, a().peer, buffer.data(), &size), 0);
  EXPECT_EQ(std::exchange(size, 4), name.size());
  EXPECT_EQ(fi_av_straddr(a().av, name.data(), buffer.data(), &size), buffer.data());
  EXPECT_EQ(std::string(&buffer[3], 5), std::string(5, 0));
  std::string text(size, '?');
  EXPECT_EQ(std::strlen(fi_av_straddr(a().av, name.data(), text.data(), &size)), text.size() - 1);
}

TEST_F(Provider, AnEventQueueGivesBackWhatWasWritten) {
  Party& party = Join();
  for (const fi_wait_obj wait : {FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_MUTEX_COND}) {
    fi_eq_attr attributes{.size = 32, .flags = FI_WRITE, .wait_obj = wait};
    auto* queue = party.Open<fid_eq>(fi_eq_open, party.fabric, &attributes);
    fi_eq_entry entry{};
    uint32_t kind = 0;
    const auto read = [&](uint64_t flags) {
      if (wait == FI_WAIT_NONE) return fi_eq_read(queue, &kind, &entry, sizeof(entry), flags);
      return fi_eq_sread(queue, &kind, &entry, sizeof(entry), 1, flags);
    };
    for (entry.data = 0; entry.data < attributes.size; ++entry.data) {
      ASSERT_EQ(fi_eq_write(queue, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
    }
    EXPECT_EQ(fi_eq_read(queue, &kind, &entry, 1, 0), -FI_ETOOSMALL);
    for (uint64_t i = 0; i < 2 * attributes.size; ++i) {
      ASSERT_EQ(read(i % 2 == 0 ? FI_PEEK : 0), sizeof(entry));
      EXPECT_EQ(std::tuple(kind, entry.data), std::tuple(FI_NOTIFY, i / 2));
    }
    EXPECT_EQ(read(0), -FI_EAGAIN);
    fi_eq_err_entry failure{};
    EXPECT_EQ(fi_eq_readerr(queue, &failure, 0), -FI_EAGAIN);
  }
}

WEFT_ROUTED_SUITE(Connections, kMsgRoutes);

// A client whose endpoint has asked `server` for a connection.
void Dial(Party& client, const Party& server, const Bytes& data = {}) {
  client.OpenEndpoint();
  const Bytes name = Party::NameOf(&server.pep->fid);
  Check(fi_connect(client.ep, name.data(), data.data(), data.size()), "fi_connect");
}

TEST_P(Connections, RejectAcceptAndShutDownWithTheMostPrivateData) {
  Party& client = Join({.type = FI_EP_MSG});
  Party& server = Join({.type = FI_EP_MSG}, gateway_of_b_);
  server.Listen();
  size_t most = 0;
  size_t size = sizeof(most);
  ASSERT_EQ(fi_getopt(&server.pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &most, &size), 0);
  ASSERT_GT(most, 0);

  Dial(client, server, Pattern(most, 1));
  ConnectionEvent event = NextEvent(server, &client);
  ASSERT_EQ(std::tuple(event.kind, event.object), std::tuple(FI_CONNREQ, &server.pep->fid));
  EXPECT_EQ(event.data, Pattern(most, 1));
  ASSERT_EQ(fi_reject(server.pep, event.info->handle, Pattern(most, 2).data(), most), 0);
  event = NextEvent(client, &server);
  EXPECT_EQ(std::tuple(event.err, event.object), std::tuple(FI_ECONNREFUSED, &client.ep->fid));
  EXPECT_EQ(event.data, Pattern(most, 2));
  ASSERT_EQ(client.Close(&client.ep->fid), 0);

  Dial(client, server);
  server.OpenEndpoint(NextEvent(server, &client).info.get());
  // What does not fit is cut off.
  ASSERT_EQ(fi_accept(server.ep, Pattern(most + 1, 3).data(), most + 1), 0);
  event = NextEvent(client);
  EXPECT_EQ(std::tuple(event.kind, event.data), std::tuple(FI_CONNECTED, Pattern(most, 3)));
  event = NextEvent(server);
  EXPECT_EQ(std::tuple(event.kind, event.data), std::tuple(FI_CONNECTED, Bytes()));
  Bytes peer(FI_NAME_MAX);
  size = peer.size();
  ASSERT_EQ(fi_getpeer(server.ep, peer.data(), &size), 0);
  peer.resize(size);
  EXPECT_EQ(peer, Party::NameOf(&client.ep->fid));

  ASSERT_EQ(fi_shutdown(client.ep, 0), 0);
  for (Party* party : {&server, &client}) {
    event = NextEvent(*party);
    EXPECT_EQ(std::tuple(event.kind, event.object), std::tuple(FI_SHUTDOWN, &party->ep->fid));
  }
  EXPECT_LT(fi_inject(client.ep, nullptr, 0, 0), 0);
}

TEST_P(Connections, AReceiveMayPrecedeTheConnectionAndASendMayNot) {
  char byte = 0;
  Pair({}, [&](Party& party) {
    Check(fi_enable(party.ep), "fi_enable");
    Check(fi_recv(party.ep, &byte, 1, nullptr, 0, this), "fi_recv");
    EXPECT_LT(fi_inject(party.ep, "x", 1, 0), 0);
  });
  for (const auto& [from, to] : {std::pair(&a(), &b()), std::pair(&b(), &a())}) {
    ASSERT_EQ(fi_inject(from->ep, "x", 1, 0), 0);
    Expect(to->rx, this, FI_MSG | FI_RECV);
  }
}

TEST_P(Connections, AnEndpointWithoutAnEventQueueUsesItsDomains) {
  Party& client = Join({.type = FI_EP_MSG});
  Party& server = Join({.type = FI_EP_MSG}, gateway_of_b_);
  server.Listen();
  ASSERT_EQ(fi_domain_bind(server.domain, &server.eq->fid, 0), 0);
  Dial(client, server);
  auto* endpoint =
      server.Open<fid_ep>(fi_endpoint, server.domain, NextEvent(server, &client).info.get());
  ASSERT_EQ(fi_ep_bind(endpoint, &server.OpenQueue({})->fid, FI_TRANSMIT | FI_RECV), 0);
  ASSERT_EQ(fi_accept(endpoint, nullptr, 0), 0);
  EXPECT_EQ(NextEvent(client).kind, FI_CONNECTED);
  EXPECT_EQ(NextEvent(server).object, &endpoint->fid);
}

TEST_P(Connections, ClosingAnEndpointShutsItsPeerDown) {
  Pair();
  ASSERT_EQ(a().Close(&a().ep->fid), 0);
  EXPECT_EQ(NextEvent(b()).kind, FI_SHUTDOWN);
}

TEST_P(Connections, AClosedListenerRefuses) {
  Party& client = Join({.type = FI_EP_MSG});
  Party& server = Join({.type = FI_EP_MSG}, gateway_of_b_);
  server.Listen();
  const Bytes name = Party::NameOf(&server.pep->fid);
  ASSERT_EQ(server.Close(&server.pep->fid), 0);
  client.OpenEndpoint();
  ASSERT_EQ(fi_connect(client.ep, name.data(), nullptr, 0), 0);
  EXPECT_EQ(NextEvent(client).err, FI_ECONNREFUSED);
}

TEST_P(Connections, ClosingTheEndpointOfAnUnansweredRequestRefusesIt) {
  Party& client = Join({.type = FI_EP_MSG});
  Party& server = Join({.type = FI_EP_MSG}, gateway_of_b_);
  server.Listen();
  Dial(client, server);
  server.OpenEndpoint(NextEvent(server, &client).info.get());
  ASSERT_EQ(server.Close(&server.ep->fid), 0);
  EXPECT_EQ(NextEvent(client, &server).err, FI_ECONNREFUSED);
}

TEST_P(Connections, ARequestWakesTheEventQueuesDescriptor) {
  Party& client = Join({.type = FI_EP_MSG, .progress = FI_PROGRESS_AUTO});
  Party& server = Join({.type = FI_EP_MSG}, gateway_of_b_);
  fi_eq_attr attributes{.wait_obj = FI_WAIT_FD};
  server.eq = server.Open<fid_eq>(fi_eq_open, server.fabric, &attributes);
  server.Listen();
  fid* queue = &server.eq->fid;
  pollfd request{.events = POLLIN};
  ASSERT_EQ(fi_control(queue, FI_GETWAIT, &request.fd), 0);
  Until([&] { return fi_trywait(server.fabric, &queue, 1) == 0; });
  Dial(client, server);
  ASSERT_EQ(poll(&request, 1, kPatienceMs), 1);
  EXPECT_EQ(fi_reject(server.pep, NextEvent(server).info->handle, nullptr, 0), 0);
}

// Programs that know only a host and a port. The client asks before the server exists.
class HostAndPort : public Routed {
 protected:
  void SetUp() override {
    Routed::SetUp();
    if (IsSkipped()) return;
    // Gateways that share an IP address differ in their ports.
    node_ = gateway_of_b_ == 0 ? "127.0.0.1" : Gateway(gateway_of_b_).address();
    client_ = &Join({.type = type_, .node = node_.c_str(), .service = "9228"});
    server_ = &Join({.type = type_, .service = "9228", .info_flags = FI_SOURCE}, gateway_of_b_);
  }

  void ExpectDelivery(fi_addr_t to) {
    ASSERT_EQ(fi_recv(server_->ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, this), 0);
    ssize_t result = 0;
    Until([&] { return (result = fi_inject(client_->ep, nullptr, 0, to)) != -FI_EAGAIN; });
    ASSERT_EQ(result, 0);
    Expect(server_->rx, this, FI_MSG | FI_RECV);
  }

  std::string node_;
  Party* client_ = nullptr;
  Party* server_ = nullptr;
};
INSTANTIATE_TEST_SUITE_P(, HostAndPort, ::testing::ValuesIn(kAllRoutes),
                         ::testing::PrintToStringParamName());

TEST_P(HostAndPort, AClientReachesTheServer) {
  client_->OpenEndpoint();
  ASSERT_EQ(fi_enable(client_->ep), 0);
  if (type_ == FI_EP_MSG) {
    server_->Listen();
    ASSERT_EQ(fi_connect(client_->ep, client_->info->dest_addr, nullptr, 0), 0);
    server_->OpenEndpoint(NextEvent(*server_, client_).info.get());
    ASSERT_EQ(fi_accept(server_->ep, nullptr, 0), 0);
    for (Party* party : {client_, server_}) ASSERT_EQ(NextEvent(*party).kind, FI_CONNECTED);
    return ExpectDelivery(FI_ADDR_UNSPEC);
  }
  server_->OpenEndpoint();
  ASSERT_EQ(fi_enable(server_->ep), 0);
  fi_addr_t to = client_->Insert(client_->info->dest_addr);
  ExpectDelivery(to);

  ASSERT_EQ(fi_recv(client_->ep, nullptr, 0, nullptr, to, this), 0);
  const fi_addr_t back = server_->Insert(Party::NameOf(&client_->ep->fid).data());
  ASSERT_EQ(fi_inject(server_->ep, nullptr, 0, back), 0);
  EXPECT_EQ(Expect(client_->rx, this, FI_MSG | FI_RECV).source, to);

  ASSERT_EQ(fi_av_remove(client_->av, &to, 1, 0), 0);
  ASSERT_EQ(fi_av_insertsvc(client_->av, node_.c_str(), "9228", &to, 0, nullptr), 1);
  ExpectDelivery(to);

  ASSERT_EQ(fi_av_remove(client_->av, &to, 1, 0), 0);
  std::array<fi_addr_t, 2> range{};
  ASSERT_EQ(fi_av_insertsym(client_->av, node_.c_str(), 1, "9227", 2, range.data(), 0, nullptr), 2);
  ExpectDelivery(range[1]);
}

TEST_P(HostAndPort, APortHasOneOwner) {
  server_->OpenEndpoint();
  fid_ep* second = nullptr;
  EXPECT_EQ(fi_endpoint(server_->domain, server_->info.get(), &second, nullptr), -FI_EADDRINUSE);
}

}  // namespace
}  // namespace weft::testing
