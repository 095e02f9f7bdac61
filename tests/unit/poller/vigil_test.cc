#include "dataplane/poller/vigil.h"

#include <gtest/gtest.h>

namespace weft::poller {
namespace {

using std::chrono::microseconds;

class VigilTest : public ::testing::Test {
 protected:
  // Whether the poller stays on its core after a pass that forwarded this many records.
  bool StaysAfter(int records) {
    now_ += microseconds(100);
    for (int i = 0; i < records; ++i) vigil_.OnForwarded();
    vigil_.OnPass(now_);
    return vigil_.IsKept(now_ + microseconds(1));
  }

  Vigil vigil_;
  Instant now_ = Instant(std::chrono::seconds(1));
};

TEST_F(VigilTest, FollowsALoneMessageUntilItsAnswer) {
  EXPECT_FALSE(StaysAfter(0));
  EXPECT_FALSE(StaysAfter(32));
  EXPECT_TRUE(StaysAfter(1));
  vigil_.OnHeard();
  EXPECT_FALSE(vigil_.IsKept(now_ + microseconds(2)));
}

TEST_F(VigilTest, GrowsRareWithoutAnswersAndComesBackWithThem) {
  int kept = 0;
  for (int i = 0; i < 1000; ++i) {
    kept += StaysAfter(1) ? 1 : 0;
    EXPECT_FALSE(vigil_.IsKept(now_ + microseconds(50)));
  }
  EXPECT_LE(kept, 15);
  for (int i = 0; i < 300; ++i) {
    StaysAfter(1);
    vigil_.OnHeard();
  }
  EXPECT_TRUE(StaysAfter(1));
}

}  // namespace
}  // namespace weft::poller
