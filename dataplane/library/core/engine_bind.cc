// What an engine is bound to, and which calls that and its capabilities allow.
#include <bit>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

constexpr std::string_view kClassNames[] = {"send",  "receive",     "read",
                                            "write", "remote_read", "remote_write"};

constexpr Classes ClassAt(size_t index) { return static_cast<Classes>(1U << index); }

Capabilities CapabilityFor(Operation operation, bool tagged) {
  if (operation <= Operation::kReceive) {
    return tagged ? Capabilities::kTagged : Capabilities::kMessages;
  }
  return operation <= Operation::kWrite ? Capabilities::kRma : Capabilities::kAtomics;
}

Status Taken(std::string_view endpoint, size_t index, std::string_view what) {
  return {ErrorCode::kAlreadyExists, Concat("the class \"", kClassNames[index], "\" of ", endpoint,
                                            " has a ", what, " already")};
}

}  // namespace

std::string CapabilityName(Capabilities capability) {
  constexpr std::string_view kNames[] = {"messages", "tagged", "rma", "atomics"};
  const auto bit = static_cast<size_t>(std::countr_zero(static_cast<uint32_t>(capability)));
  return bit < std::size(kNames) ? std::string(kNames[bit]) : Concat("bit ", bit);
}

Status Engine::CheckBindable() const {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  if (unfinished_sends_ + unfinished_receives_ == 0) return {};
  return {ErrorCode::kBusy, Concat(config_.name, " has unfinished operations; bind before them")};
}

Status Engine::Join(const std::shared_ptr<Waitable>& waitable) {
  WEFT_RETURN_IF_ERROR(waitable->Add(*this));
  if (std::ranges::find(bound_, waitable) == bound_.end()) bound_.push_back(waitable);
  return {};
}

Status Engine::Bind(const std::shared_ptr<Queue>& queue, Classes classes,
                    const BindOptions& options) {
  WEFT_RETURN_IF_ERROR(classes == Classes::kNone ? CheckOpen() : CheckBindable());
  for (size_t i = 0; i < bindings_.size(); ++i) {
    const bool taken = bindings_[i].queue != nullptr && bindings_[i].queue != &own_queue_;
    if (taken && Includes(classes, ClassAt(i))) return Taken(config_.name, i, "queue");
  }
  WEFT_RETURN_IF_ERROR(Join(queue));
  for (size_t i = 0; i < bindings_.size(); ++i) {
    if (!Includes(classes, ClassAt(i))) continue;
    bindings_[i].queue = queue.get();
    bindings_[i].by_default = !options.selective;
  }
  const Queue* sent = BindingOf(Operation::kSend).queue;
  const Queue* received = BindingOf(Operation::kReceive).queue;
  depth_queues_[0] = sent != nullptr ? sent : &own_queue_;
  depth_queues_[1] = received != depth_queues_[0] ? received : nullptr;
  UpdatePermits();
  return {};
}

Status Engine::Bind(const std::shared_ptr<Counter>& counter, Classes classes) {
  WEFT_RETURN_IF_ERROR(classes == Classes::kNone ? CheckOpen() : CheckBindable());
  for (size_t i = 0; i < bindings_.size(); ++i) {
    const bool taken = bindings_[i].counter != nullptr;
    if (taken && Includes(classes, ClassAt(i))) return Taken(config_.name, i, "counter");
  }
  WEFT_RETURN_IF_ERROR(Join(counter));
  for (size_t i = 0; i < bindings_.size(); ++i) {
    if (Includes(classes, ClassAt(i))) bindings_[i].counter = counter.get();
  }
  UpdatePermits();
  return {};
}

Status Engine::Bind(const std::shared_ptr<AddressVectorCore>& book) {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  if (book_ != nullptr) {
    return {ErrorCode::kAlreadyExists, Concat(config_.name, " has an address vector already")};
  }
  book_ = book;
  book_version_ = &book_->version();
  return {};
}

Status Engine::Bind(const std::shared_ptr<EventQueueCore>& events) {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  if (events_ != nullptr) {
    return {ErrorCode::kAlreadyExists, Concat(config_.name, " has an event queue already")};
  }
  WEFT_RETURN_IF_ERROR(Join(events));
  events_ = events.get();
  return {};
}

Status Engine::CheckOpen() const { return closed_.ok() ? closing_ : closed_; }

Status Engine::CheckAllowed(Capabilities capability, Classes classes) const {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  if (!Includes(config_.capabilities, capability)) {
    return {ErrorCode::kPermissionDenied,
            Concat(config_.name, " was made without the capability \"", CapabilityName(capability),
                   "\"")};
  }
  for (size_t i = 0; i < bindings_.size(); ++i) {
    if (!Includes(classes, ClassAt(i)) || Includes(config_.classes, ClassAt(i))) continue;
    return {ErrorCode::kPermissionDenied,
            Concat(config_.name, " was made without the class \"", kClassNames[i], "\"")};
  }
  return {};
}

Status Engine::CheckCall(Operation operation, bool tagged, bool inject) const {
  WEFT_RETURN_IF_ERROR(CheckAllowed(CapabilityFor(operation, tagged), ClassAt(ClassOf(operation))));
  const Binding& binding = BindingOf(operation);
  if (inject || binding.queue != nullptr || binding.counter != nullptr) return {};
  return {ErrorCode::kInvalidArgument,
          Concat(config_.name, " has neither a queue nor a counter bound for the class \"",
                 kClassNames[ClassOf(operation)], "\"")};
}

void Engine::UpdatePermits() {
  const auto allowed = [this](Operation operation, bool tagged) {
    // Sampling costs the quick paths nothing, as it closes them for one call.
    return !WantsSample(operation) && CheckCall(operation, tagged, false).ok();
  };
  for (const bool tagged : {false, true}) {
    quick_send_bound_[tagged] =
        allowed(Operation::kSend, tagged) ? config_.inline_threshold + 1 : 0;
    quick_receive_bound_[tagged] =
        allowed(Operation::kReceive, tagged) ? config_.receive_queue_size : 0;
  }
  may_read_ = allowed(Operation::kRead, false);
  may_write_ = allowed(Operation::kWrite, false);
}

Status Engine::CheckInject(bool inject, uint64_t size) {
  if (!inject || size <= kMaxInjectBytes) return {};
  return {ErrorCode::kInvalidArgument,
          Concat("an inject has ", kMaxInjectBytes, " bytes at most, not ", size)};
}

const Status& Engine::WhyFull(const Binding& binding, bool report, const Status& otherwise) const {
  const bool shared = binding.queue != &own_queue_;
  return (shared || !report) && binding.Refuses(report) ? completion_queue_full_ : otherwise;
}

Status Engine::Refuse(Status status) {
  if (status.code() == ErrorCode::kTryAgain) {
    counters_.refused_queue_full.Add();
  } else {
    CountError(status);
  }
  return status;
}

}  // namespace weft
