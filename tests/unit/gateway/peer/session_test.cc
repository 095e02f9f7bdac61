// Two sessions over simulated links, with no gateway around them.
#include "dataplane/gateway/peer/session.h"

#include <gtest/gtest.h>

#include <vector>

#include "tests/simulation/simulated_link.h"

namespace weft::gateway {
namespace {

struct SessionEnd final : ConnectionHandler {
  SessionEnd(const Instant& now, bool wants_seal) : link(now, /*seed=*/1) {
    udp.wants_seal = wants_seal;
    session.emplace(udp, fabric, tenant, route, *this, counters);
  }

  void OnMessage(const SplitBytes& message) override { sizes.push_back(message.size()); }
  ErrorCode OnPullData(PullId /*id*/, const PullData& /*data*/) override { return ErrorCode::kOk; }
  void OnPullDone(PullId /*id*/, ErrorCode /*error*/) override {}
  ErrorCode ReadSource(const PullSource& /*source*/, const PullRoom& /*room*/) override {
    return {};
  }
  void OnSourceRead(const PullSource& /*source*/, uint64_t /*bytes*/) override {}

  simulation::SimulatedLink link;
  UdpPort udp{link};
  FabricConfig fabric{.secret = "secret"};
  Tenant tenant;
  RouteAddress route;
  ConnectionCounters counters;
  std::optional<Session> session;
  std::vector<size_t> sizes;
};

class SessionTest : public ::testing::Test {
 protected:
  void SetUp() override {
    for (auto [end, other] : {std::pair(&left_, &right_), std::pair(&right_, &left_)}) {
      end->session->Agree(now_, other->session->local(),
                          {.list = {{.paths = {{.link = &end->link}}}}});
      ASSERT_TRUE(end->session->connected());
    }
  }

  // Takes all that the left end has sent to the right one.
  void Carry() {
    now_ += std::chrono::milliseconds(1);
    for (auto bursts = left_.link.Receive(); !bursts.empty(); bursts = left_.link.Receive()) {
      IncomingBurst burst = bursts.front();
      while (const std::optional<PacketRun> run = TakeRun(burst)) {
        right_.session->Receive(now_, right_.session->Unseal(*run), Transport::kUdp);
      }
    }
  }

  Instant now_{std::chrono::seconds(1)};
  SessionEnd left_{now_, /*wants_seal=*/true};
  SessionEnd right_{now_, /*wants_seal=*/false};
  const std::vector<std::byte> message_ = std::vector<std::byte>(8 * kKiB);
};

TEST_F(SessionTest, BothEndsSealIfOneWantsTo) {
  EXPECT_TRUE(left_.session->sealed());
  ASSERT_TRUE(right_.session->sealed());
  ASSERT_TRUE(left_.session->TrySend(message_, {}));
  left_.session->Transmit(now_);
  Carry();
  EXPECT_EQ(right_.sizes, std::vector{message_.size()});
}

TEST_F(SessionTest, NothingOvertakesTheBacklog) {
  ASSERT_TRUE(left_.session->backlog().Push(7, ConstBytes(message_).first(1), {}));
  EXPECT_FALSE(left_.session->TrySend(message_, {}));
  left_.session->SendBacklog();
  EXPECT_TRUE(left_.session->TrySend(message_, {}));
  left_.session->Transmit(now_);
  Carry();
  EXPECT_EQ(right_.sizes, (std::vector<size_t>{1, message_.size()}));
}

TEST_F(SessionTest, AnEndpointThatFillsItsBacklogShutsNoOtherOut) {
  Backlog& backlog = left_.session->backlog();
  size_t accepted = 0;
  while (backlog.Push(7, message_, {})) accepted += message_.size();
  EXPECT_EQ(accepted, Backlog::kMaxBytesOfEndpoint);
  EXPECT_TRUE(backlog.Push(8, message_, {}));
  backlog.Pop();
  EXPECT_TRUE(backlog.Push(7, message_, {}));
  EXPECT_FALSE(left_.session->must_end());
}

TEST_F(SessionTest, EndsRatherThanLoseAMessageThatMustArrive) {
  for (size_t bytes = 0; bytes <= 16 * kMiB; bytes += message_.size()) {
    ASSERT_FALSE(left_.session->must_end());
    left_.session->backlog().PushSurely(message_, {});
  }
  ASSERT_TRUE(left_.session->must_end());
  EXPECT_EQ(left_.session->ending().first, Session::Ending::kLost);
}

TEST_F(SessionTest, EachEndKnowsWhyItEnds) {
  left_.session->Replace("the first cause");
  left_.session->Replace("a later one");
  ASSERT_TRUE(left_.session->must_end());
  EXPECT_EQ(left_.session->ending().second, "the first cause");
  left_.session->SayGoodbye(now_, GoodbyeReason::kRestarting);
  Carry();
  ASSERT_TRUE(right_.session->must_end());
  EXPECT_EQ(right_.session->ending().first, Session::Ending::kPeerRestarting);
}

}  // namespace
}  // namespace weft::gateway
