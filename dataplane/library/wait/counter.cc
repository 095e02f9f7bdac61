#include "dataplane/library/wait/counter.h"

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft {

void Counter::SetErrors(uint64_t errors, Status cause) {
  errors_ = errors;
  latest_failure_ = std::move(cause);
  // Whoever clears the count is not waiting to hear of it.
  if (errors == 0) errors_shown_ = 0;
}

Status Counter::Wait(uint64_t threshold, Timeout timeout) {
  // A change ends every wait that is under way, whichever of them shows it first.
  const uint64_t known = errors_shown_;
  const auto over = [&] { return value_ >= threshold || (errors_ != known && errors_ != 0); };
  Advance();
  if (!over() && timeout > Timeout::zero()) WaitUnlessJammed(timeout, over);
  if (value_ >= threshold) return {};
  if (over()) {
    ShowErrors();
    return latest_failure_;
  }
  if (Status jam = ExplainJam(timeout); !jam.ok()) return jam;
  return {ErrorCode::kTimedOut,
          Concat("the counter is at ", value_, " and did not reach ", threshold, " in time")};
}

void Counter::RemoveTrigger(uint64_t threshold, const Op* op) {
  const auto [first, last] = triggers_.equal_range(threshold);
  triggers_.erase(
      std::find_if(first, last, [&](const auto& entry) { return entry.second.second == op; }));
}

void Counter::Fire() {
  // Its operations may be all that keeps the counter alive.
  const std::shared_ptr<Counter> self = shared_from_this();
  while (has_due_triggers()) {
    const auto [endpoint, op] = triggers_.begin()->second;
    triggers_.erase(triggers_.begin());
    endpoint->OnTriggered(*op);
  }
}

void Counter::OnNewsTold() {
  value_told_ = value_;
  errors_told_ = errors_;
}

}  // namespace weft
