// When a peer is dialled, and when it is given up on.
#include "dataplane/gateway/peer/dialling.h"

#include <gtest/gtest.h>

#include "dataplane/gateway/peer/liveness.h"

namespace weft::gateway {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

class DiallingTest : public ::testing::Test {
 protected:
  // Makes the next dial, which ends at once, and returns how long it had to wait for it.
  Duration Dial(size_t known_peers = 0) {
    const Duration waited = dialling_.NextDial() - now_;
    now_ = std::max(now_, dialling_.NextDial());
    dialling_.Begin(now_);
    EXPECT_EQ(dialling_.NextDial(), kNever);
    dialling_.End(now_, known_peers, "nobody answers");
    return waited;
  }
  void Connect(bool wants_review = false) {
    dialling_.OnAgreed();
    dialling_.OnConnected(now_, wants_review);
  }

  Instant now_{seconds(1000)};
  Dialling dialling_;
};

TEST_F(DiallingTest, DialsOnlyWhileHeldAndNotWhilePathsAreOnTrial) {
  EXPECT_TRUE(dialling_.idle());
  EXPECT_EQ(dialling_.NextDial(), kNever);
  dialling_.Hold();
  EXPECT_LE(dialling_.NextDial(), now_);
  dialling_.OnAgreed();
  EXPECT_EQ(dialling_.NextDial(), kNever);
  dialling_.OnSessionEnded();
  EXPECT_LE(dialling_.NextDial(), now_);
  dialling_.Release();
  EXPECT_TRUE(dialling_.idle());
}

TEST_F(DiallingTest, PausesDoubleUpToALimitThatGrowsWithThePeers) {
  dialling_.Hold();
  Dial(10);
  for (const int pause : {2, 4, 8, 16, 32, 60, 60}) EXPECT_EQ(Dial(10), milliseconds(pause));
  EXPECT_EQ(dialling_.error(), "nobody answers");
}

TEST_F(DiallingTest, AnOwedDialIsMadeOnceThoughNobodyHoldsThePeer) {
  Connect();
  dialling_.OweDial();
  dialling_.OnSessionEnded();
  EXPECT_FALSE(dialling_.idle());
  Dial();
  EXPECT_TRUE(dialling_.idle());
}

TEST_F(DiallingTest, AsksAfterAPeerThatOwesAnAnswerAndIsSilent) {
  dialling_.Hold();
  Connect();
  EXPECT_EQ(dialling_.NextDial(), kNever);
  dialling_.OnWaiting(now_, now_ - seconds(1), milliseconds(5));
  EXPECT_EQ(dialling_.NextDial(), now_ + milliseconds(120));
  dialling_.OnWaiting(now_ + milliseconds(60), now_ + milliseconds(50), milliseconds(5));
  EXPECT_EQ(dialling_.NextDial(), now_ + milliseconds(170));
  dialling_.OnNotWaiting();
  EXPECT_EQ(dialling_.NextDial(), kNever);
}

TEST_F(DiallingTest, ResetsCauseFewDialsAndThoseAreMarked) {
  Connect();
  dialling_.Doubt();
  ASSERT_LE(dialling_.NextDial(), now_);
  dialling_.Begin(now_);
  EXPECT_TRUE(dialling_.is_on_doubt());
  dialling_.End(now_, 1, "");
  dialling_.Doubt();
  EXPECT_EQ(dialling_.NextDial(), now_ + milliseconds(250));
}

TEST_F(DiallingTest, ReviewsOfAFallbackGrowRarer) {
  Connect(/*wants_review=*/true);
  for (const int pause : {2, 4, 8, 16, 32, 60, 60}) EXPECT_EQ(Dial(), seconds(pause));
}

class LivenessTest : public ::testing::Test {
 protected:
  const Instant start_{seconds(1000)};
  const FabricConfig fabric_{.peer_timeout = seconds(8), .restart_grace = seconds(100)};
  Liveness liveness_{fabric_};
};

TEST_F(LivenessTest, OnlyPacketsExtendAWaitAndAHandshakeDoesNot) {
  liveness_.OnNeeded(start_);
  liveness_.OnConnected(start_ + seconds(5), /*needed=*/true);
  EXPECT_FALSE(liveness_.OnProof(start_ + seconds(5)));
  EXPECT_EQ(liveness_.give_up_at(), start_ + seconds(8));
  EXPECT_TRUE(liveness_.OnProof(start_ + seconds(6)));
  EXPECT_EQ(liveness_.give_up_at(), start_ + seconds(14));
}

TEST_F(LivenessTest, APeerThatSaidItRestartsGetsItsGrace) {
  liveness_.OnRestarting(start_);
  liveness_.OnNeeded(start_ + seconds(50));
  EXPECT_EQ(liveness_.give_up_at(), start_ + seconds(100));
  EXPECT_EQ(liveness_.DescribeTimeout(), "was not back 100 s after it stopped (restart_grace)");
  liveness_.OnNeeded(start_ + seconds(200));
  EXPECT_EQ(liveness_.give_up_at(), start_ + seconds(208));
  EXPECT_EQ(liveness_.DescribeTimeout(), "was silent for 8 s (peer_timeout)");
}

TEST_F(LivenessTest, ALongPauseOfOurOwnIsNotHeldAgainstThePeer) {
  liveness_.OnNeeded(start_);
  liveness_.Excuse(milliseconds(10));
  liveness_.Excuse(seconds(20));
  EXPECT_EQ(liveness_.give_up_at(), start_ + seconds(28));
}

}  // namespace
}  // namespace weft::gateway
