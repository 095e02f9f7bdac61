// The sending half of a connection, with the test in the place of the receiving half.
#include "dataplane/transport/transmitter.h"

#include <gtest/gtest.h>

#include <vector>

#include "tests/simulation/simulated_link.h"

namespace weft {
namespace {

class TransmitterTest : public ::testing::Test, public ConnectionHandler {
 protected:
  void OnMessage(const SplitBytes& /*message*/) override {}
  ErrorCode OnPullData(PullId /*id*/, const PullData& /*data*/) override { return ErrorCode::kOk; }
  void OnPullDone(PullId /*id*/, ErrorCode /*error*/) override {}
  ErrorCode ReadSource(const PullSource& /*source*/, const PullRoom& /*room*/) override {
    return {};
  }
  void OnSourceRead(const PullSource& /*source*/, uint64_t /*bytes*/) override {}

  // Transmits, and returns the frames of the one packet that must have left.
  wire::Frames TransmitOne() {
    transmitter_.Transmit(now_, link_, {});
    sent_ = link_.Intercept();
    wire::Frames frames;
    EXPECT_TRUE(
        sent_.size() == 1 &&
        wire::ParseFrames(ConstBytes(sent_[0]).subspan(sizeof(wire::PacketHeader)), frames));
    return frames;
  }

  Instant now_{std::chrono::seconds(1)};
  const ConnectionOptions options_{.max_datagram_size = wire::kMinDatagramSize};
  simulation::SimulatedLink link_{now_, /*seed=*/1};
  std::vector<simulation::Datagram> sent_;
  TransportResources resources_{kMiB};
  ConnectionCounters counters_;
  Tenant tenant_;
  StreamSender sender_{resources_, tenant_, /*reliable=*/false};
  StreamReceiver receiver_{resources_, tenant_, /*reliable=*/false};
  PullServer server_{*this, sender_};
  ReceivedPackets arrivals_{/*reliable=*/false};
  Transmitter transmitter_{options_, resources_, tenant_,   counters_, sender_,
                           server_,  arrivals_,  receiver_, now_};
};

TEST_F(TransmitterTest, AnAcknowledgementTravelsWithTheStream) {
  arrivals_.Record(now_, {0, 3}, AckTracker::Urgency::kSoon);
  sender_.Append(wire::RecordKind::kMessage, AsBytes(uint64_t{1}));
  const wire::Frames frames = TransmitOne();
  ASSERT_TRUE(frames.has_ack);
  EXPECT_EQ(frames.ack.header.largest, 2);
  EXPECT_EQ(frames.stream.size(), sender_.queued());
  EXPECT_EQ(arrivals_.deadline(), kNever);
}

TEST_F(TransmitterTest, SendsAgainWhatLaterPacketsHaveOvertaken) {
  for (uint64_t i = 0; i < 5; ++i) {
    sender_.Append(wire::RecordKind::kMessage, AsBytes(i));
    TransmitOne();
  }
  wire::Frames frames;
  frames.has_ack = true;
  frames.ack = {.header = {.largest = 5, .range_count = 1}, .ranges = {{.received = 4}}};
  EXPECT_FALSE(transmitter_.IsPlausible({}, frames));
  frames.ack.header.largest = 4;
  ASSERT_TRUE(transmitter_.IsPlausible({}, frames));
  transmitter_.OnAck(now_, frames.ack);
  const wire::Frames again = TransmitOne();
  EXPECT_EQ(again.stream_offset, 0);
  EXPECT_EQ(again.stream.size(), sender_.queued() / 5);
}

TEST_F(TransmitterTest, IsIdleOnlyWhenAHeartbeatIsAllThatItSends) {
  const Transmitter::Outcome first = transmitter_.Transmit(now_, link_, {});
  EXPECT_FALSE(first.was_idle);
  EXPECT_EQ(first.next_due, now_ + options_.heartbeat_interval);
  EXPECT_TRUE(transmitter_.Transmit(first.next_due, link_, {}).was_idle);
  EXPECT_EQ(link_.Intercept().size(), 1);
}

}  // namespace
}  // namespace weft
