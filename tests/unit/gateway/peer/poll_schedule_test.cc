#include "dataplane/gateway/peer/poll_schedule.h"

#include <gtest/gtest.h>

#include <memory>

namespace weft::gateway {
namespace {

constexpr Instant At(int second) { return Instant(std::chrono::seconds(second)); }

struct CountingMember final : PollSchedule::Member {
  using Member::MarkDue;
  using Member::Member;

  std::optional<Instant> Poll(Instant /*now*/) override {
    ++polls;
    return next;
  }
  void OnAlarm(Duration late) override { lateness = late; }

  std::optional<Instant> next = kNever;
  int polls = 0;
  Duration lateness{};
};

class PollScheduleTest : public ::testing::Test {
 protected:
  size_t Poll(int second) {
    return schedule_.Poll(At(second), [this](PollSchedule::Member& /*done*/) { member_.reset(); });
  }

  PollSchedule schedule_;
  std::unique_ptr<CountingMember> member_ = std::make_unique<CountingMember>(schedule_);
};

TEST_F(PollScheduleTest, PollsAQuietMemberOnlyWhenItIsMarked) {
  Poll(1);
  Poll(2);
  EXPECT_EQ(member_->polls, 1);
  member_->MarkDue();
  member_->MarkDue();
  EXPECT_EQ(Poll(3), 0);
  EXPECT_EQ(member_->polls, 2);
}

TEST_F(PollScheduleTest, AnAlarmSaysHowLateItRang) {
  member_->next = At(5);
  Poll(1);
  EXPECT_EQ(schedule_.NextDeadline(), At(5));
  EXPECT_EQ(Poll(8), 1);
  EXPECT_EQ(member_->lateness, At(8) - At(5));
}

TEST_F(PollScheduleTest, AMemberThatIsDoneLeavesNoAlarm) {
  member_->next = At(5);
  Poll(1);
  member_->next.reset();
  member_->MarkDue();
  Poll(2);
  EXPECT_EQ(member_, nullptr);
  EXPECT_EQ(schedule_.NextDeadline(), kNever);
}

}  // namespace
}  // namespace weft::gateway
