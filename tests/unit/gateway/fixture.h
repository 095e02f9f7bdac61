// Real pollers on loopback, with a stand-in for the library and for the gRPC handshake.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <random>
#include <shared_mutex>
#include <thread>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/node.h"

namespace weft {

inline void PrintTo(ErrorCode code, std::ostream* out) { *out << ErrorCodeName(code); }

inline constexpr FabricId kFabric = 11;
inline constexpr FabricId kOtherFabric = 12;
inline constexpr Duration kPatience = std::chrono::seconds(60);

template <typename Condition>
bool Eventually(Condition condition) {
  for (const Instant deadline = Now() + kPatience; !condition(); std::this_thread::yield()) {
    if (Now() > deadline) return false;
  }
  return true;
}

template <typename T>
T Await(std::promise<T>& promise) {
  std::future<T> future = promise.get_future();
  if (future.wait_for(kPatience) != std::future_status::ready) throw std::runtime_error("no news");
  return future.get();
}

inline std::shared_ptr<const Mapping> MapFile(const UniqueFd& file, uint64_t size) {
  return std::make_shared<const Mapping>(Mapping::Map(file.get(), size).OrThrow());
}

struct Received {
  template <WireStruct T>
  T As() const {
    T head{};
    ConstBytes rest = std::as_bytes(std::span(bytes));
    EXPECT_TRUE(Take(rest, head));
    return head;
  }

  UplinkKind kind{};
  std::string bytes;
};

// One endpoint's end of an uplink. It sleeps on its doorbell, so a lost wake-up fails the test.
class FakeLibrary {
 public:
  explicit FakeLibrary(FabricId fabric = kFabric, ShardNumber shard = 0)
      : id(OnShard(RandomId(), shard)), fabric_(fabric) {
    layout.header().library_sleep_flag.SpareWakers();
  }

  EndpointConfig Config() {
    auto [ours, theirs] = CreateSocketPair().OrThrow();
    socket_ = std::move(ours);
    return {.fabric = fabric_,
            .id = id,
            .uplink = memory,
            .doorbell = std::move(theirs),
            .capabilities = capabilities,
            .max_held_bytes = max_held_bytes};
  }

  void Attach(Node& poller) {
    poller.AddEndpoint(Config()).OrThrow();
    Expect(UplinkKind::kHello);
  }

  template <WireStruct T>
  void WriteQuietly(UplinkKind kind, const T& head, std::string_view tail = {}) {
    ASSERT_TRUE(Eventually([&] { return up_.Write(kind, head, std::as_bytes(std::span(tail))); }));
  }
  template <WireStruct T>
  void Write(UplinkKind kind, const T& head, std::string_view tail = {}) {
    WriteQuietly(kind, head, tail);
    RingGateway();
  }
  void RingGateway() {
    Doorbell(&layout.header().gateway_sleep_flag, socket_.get()).RingIfAsleep();
  }
  bool drained() const { return up_.Unread() == 0; }

  Received Next() {
    RingRecord record;
    while (down_.Peek(record) != RingReader::Peeked::kRecord) {
      layout.header().library_sleep_flag.Raise();
      SleepBarrier();
      pollfd doorbell{.fd = socket_.get(), .events = POLLIN};
      if (!down_.HasRecord() &&
          (poll(&doorbell, 1, kPatience / std::chrono::milliseconds(1)) == 0 ||
           !Doorbell::Drain(socket_.get()))) {
        throw std::runtime_error("no record came");
      }
      layout.header().library_sleep_flag.Lower();
    }
    Received received{
        static_cast<UplinkKind>(record.kind),
        {reinterpret_cast<const char*>(record.payload.data()), record.payload.size()}};
    down_.Pop(record);
    down_.Release();
    RingGateway();
    // On a busy machine one may come at any time.
    return received.kind == UplinkKind::kRoundTrip ? Next() : received;
  }

  Received Expect(UplinkKind kind) {
    Received received = Next();
    if (received.kind == kind) return received;
    throw std::runtime_error("expected record kind " + std::to_string(static_cast<int>(kind)) +
                             ", got " + std::to_string(static_cast<int>(received.kind)));
  }

  RouteId OpenRoute(const IpPort& gateway, ShardNumber shard = 0) {
    Write(UplinkKind::kOpenRoute, RouteRequest{gateway, shard});
    return Expect(UplinkKind::kRouteUp).As<RouteNotice>().route;
  }

  void Send(RouteId route, EndpointId to, uint32_t sequence, std::string_view text = {}) {
    Write(UplinkKind::kData, ChannelHeader{.route = route, .peer = to, .sequence = sequence}, text);
  }

  template <typename Command>
  ErrorCode Run(UplinkKind kind, Command command, std::string_view tail = {}) {
    command.id = ++last_command_;
    Write(kind, command, tail);
    const auto result = Expect(UplinkKind::kDone).As<CommandResult>();
    EXPECT_EQ(result.id, command.id);
    return result.error;
  }

  // Returns once the route's gateway has had all written before, and nothing has come back.
  void Settle(RouteId route) {
    EXPECT_EQ(Run(UplinkKind::kWrite, WriteCommand{.route = route}), ErrorCode::kInvalidKey);
  }

  uint64_t MakeLoan(RegionKey region, uint64_t offset, uint64_t length) {
    const uint64_t key =
        (RandomId() & ~kGrantKeyBits) / UplinkLayout::kLoans * UplinkLayout::kLoans + loans_++;
    LoanSlot& loan = layout.loan(key);
    loan.region = region;
    loan.offset = offset;
    loan.length = length;
    loan.key = key;
    return key;
  }

  uint64_t OpenWith(RegionKey region, uint64_t offset, uint64_t length, Access access,
                    Instant expiry = kNever) {
    const uint64_t key =
        (RandomId() | kGrantKeyBits) / UplinkLayout::kGrants * UplinkLayout::kGrants + grants_++;
    GrantSlot& grant = layout.grant(key);
    grant.region = region;
    grant.offset = offset;
    grant.length = length;
    grant.expiry = expiry.time_since_epoch().count();
    grant.access = access;
    grant.key = key;
    return key;
  }
  // Returns once the fence that follows is done.
  void Revoke(uint64_t grant) {
    layout.grant(grant).key = 0;
    Write(UplinkKind::kFence, ++last_command_);
    EXPECT_EQ(Expect(UplinkKind::kDone).As<CommandResult>().error, ErrorCode::kOk);
  }

  Capabilities capabilities = Capabilities::kAll;
  size_t max_held_bytes = 0;  // So that a test need only fill the ring.
  const EndpointId id;
  const std::shared_ptr<const Mapping> memory = MapFile(
      CreateSealedMemory("uplink", UplinkLayout::kFileBytes).OrThrow(), UplinkLayout::kFileBytes);
  const UplinkLayout layout{*memory};

 private:
  FabricId fabric_;
  UniqueFd socket_;
  RingWriter up_{layout.up_ring()};
  RingReader down_{layout.down_ring()};
  CommandId last_command_ = 1 << 20;
  uint64_t loans_ = 0;
  uint64_t grants_ = 0;
};

inline uint64_t Refusals(Node& poller, bool of_grant, ErrorCode cause) {
  for (const RefusalStats& stats : poller.GetStats().refusals) {
    if (stats.of_grant == of_grant && stats.cause == cause) return stats.count;
  }
  return 0;
}

class PollerTest : public testing::Test {
 protected:
  explicit PollerTest(uint32_t pollers = 1) : pollers_(pollers) {
    std::printf("seed %llu\n", static_cast<unsigned long long>(seed_));
    Start(a_).Serve();
    Start(b_).Serve();
    address_a_ = a_->advertised_address();
    address_b_ = b_->advertised_address();
  }
  ~PollerTest() override {
    End(a_);
    End(b_);
  }

  Node& Start(std::unique_ptr<Node>& slot, IpPort address = *IpPort::Parse("127.0.0.1:0")) {
    slot = Node::Create({.listen = address, .max_mtu = 1500, .pollers = pollers_}).OrThrow();
    Node& poller = *slot;
    poller.SetFabric({.id = kFabric, .name = "f", .peer_timeout = 2 * kPatience});
    poller.SetFabric({.id = kOtherFabric, .name = "other", .peer_timeout = 2 * kPatience});
    poller.OnDialNeeded(
        [&](FabricId fabric, const RouteAddress& peer) { Dial(poller, fabric, peer); });
    const std::unique_lock lock(mutex_);
    listening_[poller.advertised_address()] = &poller;
    return poller;
  }

  void End(std::unique_ptr<Node>& slot) {
    if (slot == nullptr) return;
    {
      const std::unique_lock lock(mutex_);
      listening_.erase(slot->advertised_address());
    }
    slot.reset();
  }

  std::unique_ptr<Node> a_;
  std::unique_ptr<Node> b_;
  IpPort address_a_;
  IpPort address_b_;
  std::atomic<bool> refuse_dials_{false};
  const uint64_t seed_ = testing::UnitTest::GetInstance()->random_seed();
  std::mt19937_64 random_{seed_};

 private:
  void Dial(Node& dialler, FabricId fabric, const RouteAddress& peer) {
    if (refuse_dials_) {
      return dialler.FailDial(fabric, peer, {ErrorCode::kPermissionDenied, "wrong secret"}, true);
    }
    const std::shared_lock lock(mutex_);
    const Result<HandshakeOffer> offer = dialler.OfferHandshake(fabric, peer);
    Result<HandshakeAnswer> answer = Status(ErrorCode::kPeerUnreachable, "nobody listens");
    PreparedPaths paths;
    if (const auto callee = listening_.find(peer.gateway);
        callee != listening_.end() && offer.ok()) {
      answer = Answer(*callee->second, dialler, fabric, *offer, paths);
    }
    if (!answer.ok()) return dialler.FailDial(fabric, peer, answer.status(), false);
    dialler.FinishHandshake(fabric, peer, *offer, *answer, paths);
  }

  // Sets `paths` to the dialler's.
  static Result<HandshakeAnswer> Answer(Node& callee, Node& dialler, FabricId fabric,
                                        const HandshakeOffer& offer, PreparedPaths& paths) {
    const IpPort& from = dialler.advertised_address();
    const RouteAddress route = Node::RouteOfDialler(from, offer.dialler);
    WEFT_ASSIGN_OR_RETURN(TransportOffers asked, dialler.OfferTransports(fabric, route.there));
    WEFT_ASSIGN_OR_RETURN(TransportOffers answered, callee.OfferTransports(fabric, route.here));
    WEFT_ASSIGN_OR_RETURN(const PreparedPaths back,
                          callee.PreparePaths(fabric, route, answered, asked));
    WEFT_ASSIGN_OR_RETURN(
        paths, dialler.PreparePaths(fabric, {callee.advertised_address(), route.here, route.there},
                                    asked, answered));
    return callee.AnswerHandshake(fabric, from, offer, back);
  }

  const uint32_t pollers_;
  std::shared_mutex mutex_;
  std::map<IpPort, Node*> listening_;
};

}  // namespace weft
