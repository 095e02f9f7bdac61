#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "dataplane/library/wait/waitable.h"

namespace weft {

// What stands behind a CompletionCounter: two numbers, and the operations that wait for their sum.
class Counter : public Waitable, public std::enable_shared_from_this<Counter> {
 public:
  using Waitable::Waitable;

  uint64_t value() const { return value_; }
  uint64_t errors() const { return errors_; }
  // Returns the error count and notes that the program has seen it, so it ends no later wait.
  uint64_t ShowErrors() { return errors_shown_ = errors_; }
  void Set(uint64_t value) { value_ = value; }
  void SetErrors(uint64_t errors, Status cause);
  Status Wait(uint64_t threshold, Timeout timeout);

  // Has `endpoint` start the operation once the counter reaches `threshold`.
  void AddTrigger(uint64_t threshold, Pollable& endpoint, Op& op) {
    triggers_.emplace(threshold, std::pair(&endpoint, &op));
  }
  void RemoveTrigger(uint64_t threshold, const Op* op);
  bool has_due_triggers() const {
    return !triggers_.empty() && triggers_.begin()->first <= value_ + errors_;
  }
  // Starts the operations whose threshold has been reached. It reenters their endpoints, so none
  // may be in the middle of handling a record.
  void Fire();

  bool in_use() const override {
    return !endpoints().empty() || !triggers_.empty() || registrations != 0;
  }
  bool HasNews() const override { return value_ != value_told_ || errors_ != errors_told_; }

  std::atomic<uint32_t> registrations{0};  // How many are bound to the counter.

 private:
  void OnNewsTold() override;

  uint64_t value_ = 0;
  uint64_t errors_ = 0;
  std::multimap<uint64_t, std::pair<Pollable*, Op*>> triggers_;
  Status latest_failure_;
  uint64_t errors_shown_ = 0;
  uint64_t value_told_ = 0;
  uint64_t errors_told_ = 0;
};

}  // namespace weft
