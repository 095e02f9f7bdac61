#include "dataplane/gateway/peer/poll_schedule.h"

namespace weft::gateway {

PollSchedule::Member::Member(PollSchedule& schedule)
    : schedule_(schedule), serial_(++schedule.last_serial_) {
  schedule_.members_[serial_] = this;
  MarkDue();
}

PollSchedule::Member::~Member() {
  schedule_.members_.erase(serial_);
  if (due_) std::erase(schedule_.due_, this);
}

Instant PollSchedule::NextDeadline() {
  if (!due_.empty()) return {};
  while (!alarms_.empty() && OwnerOf(alarms_.top()) == nullptr) alarms_.pop();
  return alarms_.empty() ? kNever : alarms_.top().first;
}

void PollSchedule::RingAlarms(Instant now) {
  for (; !alarms_.empty() && alarms_.top().first <= now; alarms_.pop()) {
    if (Member* member = OwnerOf(alarms_.top())) {
      member->alarm_ = kNever;
      member->OnAlarm(now - alarms_.top().first);
      member->MarkDue();
    }
  }
}

PollSchedule::Member* PollSchedule::OwnerOf(const Alarm& alarm) const {
  const auto found = members_.find(alarm.second);
  return found != members_.end() && found->second->alarm_ == alarm.first ? found->second : nullptr;
}

}  // namespace weft::gateway
