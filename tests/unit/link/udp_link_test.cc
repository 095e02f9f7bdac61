#include "dataplane/link/udp_link.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <set>
#include <string>
#include <vector>

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kPatienceMs = 30'000;

IpPort At(const std::string& host, uint16_t port = 0) {
  return IpPort::Parse(host + ":" + std::to_string(port)).value_or(IpPort{});
}

std::unique_ptr<UdpLink> Open(const UdpLinkOptions& options) {
  return UdpLink::Open(options).OrThrow();
}

LinkAddress Route(const UdpLink& from, const std::string& host, const UdpLink& to) {
  return from.AddressOf(At(host, to.local_address().port)).OrThrow();
}

bool HasIpv6() { return UdpLink::Open({.listen = At("[::1]")}).ok(); }

// Sends the datagrams as one burst.
SendOutcome Send(Link& link, const LinkAddress& to, const std::vector<std::string>& datagrams) {
  std::string joined;
  for (const std::string& datagram : datagrams) joined += datagram;
  OutgoingBurst burst{std::as_bytes(std::span(joined)),
                      static_cast<uint32_t>(datagrams.front().size())};
  link.Send(to, {&burst, 1});
  return burst.outcome;
}

std::vector<std::string> Receive(Link& link, size_t count, LinkAddress* from = nullptr) {
  std::vector<std::string> datagrams;
  pollfd waiter{.fd = link.wait_descriptor(), .events = POLLIN};
  while (datagrams.size() < count && poll(&waiter, 1, kPatienceMs) == 1) {
    for (const IncomingBurst& burst : link.Receive()) {
      const std::string all(reinterpret_cast<const char*>(burst.bytes.data()), burst.bytes.size());
      for (size_t at = 0; at < all.size(); at += burst.datagram_size) {
        datagrams.push_back(all.substr(at, burst.datagram_size));
      }
      if (from != nullptr) *from = burst.from;
    }
  }
  return datagrams;
}

std::vector<std::string> FullBurst() {
  std::vector<std::string> datagrams;
  for (size_t i = 1; i < kMaxBurstDatagrams; ++i) datagrams.emplace_back(1000, '0' + i);
  datagrams.emplace_back("a short last one");
  return datagrams;
}

// Learns the address that a datagram came from, as a firewall would see it.
std::string SourceSeenBy(const UdpLink& link) {
  pollfd waiter{.fd = link.wait_descriptor(), .events = POLLIN};
  sockaddr_storage source{};
  auto* name = reinterpret_cast<sockaddr*>(&source);
  socklen_t length = sizeof source;
  if (poll(&waiter, 1, kPatienceMs) == 1) recvfrom(waiter.fd, nullptr, 0, 0, name, &length);
  return IpPort::FromSockaddr(name).value_or(IpPort{}).ToString();
}

// The host, and whether the sender and the receiver use offload.
class ExchangeTest : public testing::TestWithParam<std::tuple<std::string, bool, bool>> {};

TEST_P(ExchangeTest, CarriesABurstAndItsReply) {
  const auto& [host, sender_offload, receiver_offload] = GetParam();
  if (!At(host).is_v4() && !HasIpv6()) GTEST_SKIP() << "no IPv6 loopback";
  const auto sender = Open({.listen = At(host), .offload = sender_offload});
  const auto receiver = Open({.listen = At(host), .offload = receiver_offload});
  EXPECT_TRUE(receiver->Receive().empty());

  ASSERT_EQ(Send(*sender, Route(*sender, host, *receiver), FullBurst()), SendOutcome::kSent);
  LinkAddress from;
  EXPECT_EQ(Receive(*receiver, kMaxBurstDatagrams, &from), FullBurst());
  EXPECT_EQ(sender->counters().datagrams_sent.Get(), kMaxBurstDatagrams);
  EXPECT_EQ(receiver->counters().datagrams_received.Get(), kMaxBurstDatagrams);
  EXPECT_EQ(receiver->counters().bytes_received.Get(), sender->counters().bytes_sent.Get());

  Send(*receiver, from, {"reply"});
  EXPECT_THAT(Receive(*sender, 1), ElementsAre("reply"));
}

INSTANTIATE_TEST_SUITE_P(, ExchangeTest,
                         testing::Combine(testing::Values("127.0.0.1", "[::1]"), testing::Bool(),
                                          testing::Bool()));

TEST(UdpLinkTest, EachFlowHasASourcePortOfItsOwnAndOnlyTheFirstListens) {
  const auto sender = Open({.listen = At("127.0.0.1")});
  const auto receiver = Open({.listen = At("127.0.0.1")});
  const LinkAddress to = Route(*sender, "127.0.0.1", *receiver);
  const auto source_of = [&](uint8_t flow) {
    EXPECT_EQ(Send(*sender, to.OnFlow(flow), {"x"}), SendOutcome::kSent);
    return SourceSeenBy(*receiver);
  };
  std::set<std::string> sources;
  for (int round = 0; round < 2; ++round) {
    for (size_t flow = 0; flow < sender->flows(); ++flow) sources.insert(source_of(flow));
  }
  EXPECT_EQ(sources.size(), kMaxFlows);

  LinkAddress second_flow;
  Send(*sender, to.OnFlow(1), FullBurst());
  EXPECT_EQ(Receive(*receiver, kMaxBurstDatagrams, &second_flow), FullBurst());
  Send(*receiver, second_flow, {"dropped"});
  Send(*receiver, Route(*receiver, "127.0.0.1", *sender), {"heard"});
  EXPECT_THAT(Receive(*sender, 1), ElementsAre("heard"));

  sender->RenewFlows();
  EXPECT_EQ(source_of(0), sender->local_address().ToString());
  EXPECT_NE(source_of(1), sender->local_address().ToString());
}

TEST(UdpLinkTest, AnIpv6WildcardServesBothFamilies) {
  if (!HasIpv6()) GTEST_SKIP() << "no IPv6 loopback";
  const auto both = Open({.listen = At("[::]"), .max_mtu = 1500});
  for (const auto& [host, size] : {std::pair{"127.0.0.1", 1472}, {"[::1]", 1452}}) {
    const auto peer = Open({.listen = At(host)});
    Send(*peer, Route(*peer, host, *both), FullBurst());
    EXPECT_EQ(Receive(*both, kMaxBurstDatagrams), FullBurst());
    Send(*both, Route(*both, host, *peer), FullBurst());
    EXPECT_EQ(Receive(*peer, kMaxBurstDatagrams), FullBurst());
    EXPECT_EQ(both->MaxDatagramSize(Route(*both, host, *peer)), size);
  }
}

TEST(UdpLinkTest, AWildcardSendsFromTheAddressThatPeersKnow) {
  for (const char* wildcard : {"0.0.0.0", "[::]"}) {
    const auto link = Open({.listen = At(wildcard), .advertise = At("127.0.0.7")});
    const uint16_t port = link->local_address().port;
    const auto peer = Open({.listen = At("127.0.0.1")});
    Send(*link, Route(*link, "127.0.0.1", *peer), {"first"});
    EXPECT_EQ(SourceSeenBy(*peer), At("127.0.0.7", port).ToString());

    Send(*peer, Route(*peer, "127.0.0.9", *link), {"question"});
    LinkAddress from;
    Receive(*link, 1, &from);
    Send(*link, from, {"answer"});
    EXPECT_EQ(SourceSeenBy(*peer), At("127.0.0.9", port).ToString());
  }
}

TEST(UdpLinkTest, CutsBurstsItselfWhenTheKernelRefuses) {
  const auto link = Open({.listen = At("127.0.0.1")});
  // The kernel will not cut bursts for a socket that sends no checksums.
  const int on = 1;
  ASSERT_EQ(setsockopt(link->wait_descriptor(), SOL_SOCKET, SO_NO_CHECK, &on, sizeof on), 0);
  EXPECT_EQ(Send(*link, Route(*link, "127.0.0.1", *link), FullBurst()), SendOutcome::kSent);
  EXPECT_EQ(Receive(*link, kMaxBurstDatagrams), FullBurst());
  EXPECT_FALSE(link->segmentation_offload());
}

TEST(UdpLinkTest, RefusesToFragment) {
  if (!HasIpv6()) GTEST_SKIP() << "no IPv6 loopback";
  const auto link = Open({.listen = At("[::1]")});
  // Loopback's MTU is 65536, of which the headers take 48.
  EXPECT_EQ(Send(*link, Route(*link, "[::1]", *link), {std::string(65500, 'x')}),
            SendOutcome::kTooLarge);
}

TEST(UdpLinkTest, BadSettingsNameTheCause) {
  const auto link = Open({.listen = At("127.0.0.1")});
  const Status in_use = UdpLink::Open({.listen = link->local_address()}).status();
  EXPECT_EQ(in_use.code(), ErrorCode::kAlreadyExists);
  EXPECT_THAT(in_use.ToString(),
              HasSubstr(link->local_address().ToString() + ": the port is in use"));
  EXPECT_THAT(UdpLink::Open({.listen = At("127.0.0.1"), .max_mtu = 100}).status().ToString(),
              HasSubstr("MTU of 100"));
  EXPECT_THAT(link->AddressOf(At("[::1]", 1)).status().ToString(), HasSubstr("listen on [::]"));
}

}  // namespace
}  // namespace weft
