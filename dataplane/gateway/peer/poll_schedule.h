// Decides which peers a pass of the poller visits. A peer is polled only when something has
// happened to it or its alarm rings, so a thousand quiet ones cost nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/clock.h"

namespace weft::gateway {

class PollSchedule {
 public:
  // It is in the schedule for as long as it exists, and is due at first.
  class Member {
   public:
    explicit Member(PollSchedule& schedule);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    virtual ~Member();

   protected:
    // Has it polled in the schedule's next pass. Within its own Poll, this does nothing.
    void MarkDue() {
      if (!std::exchange(due_, true)) schedule_.due_.push_back(this);
    }
    // Has it polled at `time` or before.
    void MarkDueBy(Instant time) {
      if (time < alarm_) MarkDue();
    }
    size_t schedule_size() const { return schedule_.members_.size(); }

   private:
    friend class PollSchedule;

    // Returns when it is next due, or nothing if it has no more reason to exist.
    virtual std::optional<Instant> Poll(Instant now) = 0;
    // Its alarm has rung this long after the time that Poll asked for. A Poll follows.
    virtual void OnAlarm(Duration /*lateness*/) {}

    PollSchedule& schedule_;
    const uint64_t serial_;
    Instant alarm_ = kNever;
    bool due_ = false;
  };

  bool IsDue(Instant now) const {
    return !due_.empty() || (!alarms_.empty() && alarms_.top().first <= now);
  }
  // Polls those that are due, and returns how many are due again already. A member that has no
  // more reason to exist is passed to `forget`, which may destroy it.
  template <typename Forget>
  size_t Poll(Instant now, Forget forget) {
    if (!alarms_.empty() && alarms_.top().first <= now) RingAlarms(now);
    polling_.clear();
    std::swap(polling_, due_);
    for (Member* member : polling_) {
      const std::optional<Instant> next = member->Poll(now);
      member->due_ = false;
      if (!next.has_value()) {
        forget(*member);
      } else if (*next <= now) {
        member->MarkDue();
      } else if (*next < member->alarm_) {
        // An alarm that moves later is left to ring early, so a busy peer seldom touches the heap.
        member->alarm_ = *next;
        alarms_.emplace(*next, member->serial_);
      }
    }
    return due_.size();
  }

  Instant NextDeadline();

 private:
  // A time and a member's serial number. It is stale unless that is still the member's alarm.
  using Alarm = std::pair<Instant, uint64_t>;

  void RingAlarms(Instant now);
  Member* OwnerOf(const Alarm& alarm) const;

  absl::flat_hash_map<uint64_t, Member*> members_;
  std::vector<Member*> due_;
  std::vector<Member*> polling_;
  std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> alarms_;
  uint64_t last_serial_ = 0;
};

}  // namespace weft::gateway
