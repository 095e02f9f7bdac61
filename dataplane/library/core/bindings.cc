#include "dataplane/library/core/bindings.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {

Bindings::Bindings(const EndpointSettings& settings, DomainLock* domain_lock)
    : own_queue_(domain_lock, size_t{settings.send_queue_size} + settings.receive_queue_size),
      endpoint_name_(settings.name) {
  if (settings.own_queue) by_class_.fill({.queue = &own_queue_, .by_default = true});
}

Status Bindings::Taken(size_t index, std::string_view what) const {
  return {ErrorCode::kAlreadyExists, Concat("the class \"", kClassNames[index], "\" of ",
                                            endpoint_name_, " has a ", what, " already")};
}

Status Bindings::Join(Pollable& endpoint, const std::shared_ptr<Waitable>& waitable) {
  WEFT_RETURN_IF_ERROR(waitable->Add(endpoint));
  if (std::ranges::find(bound_, waitable) == bound_.end()) bound_.push_back(waitable);
  return {};
}

Status Bindings::Bind(Pollable& endpoint, const std::shared_ptr<Queue>& queue, Classes classes,
                      const BindOptions& options) {
  for (size_t i = 0; i < by_class_.size(); ++i) {
    const bool taken = by_class_[i].queue != nullptr && by_class_[i].queue != &own_queue_;
    if (taken && Includes(classes, ClassAt(i))) return Taken(i, "queue");
  }
  WEFT_RETURN_IF_ERROR(Join(endpoint, queue));
  for (size_t i = 0; i < by_class_.size(); ++i) {
    if (!Includes(classes, ClassAt(i))) continue;
    by_class_[i].queue = queue.get();
    by_class_[i].by_default = !options.selective;
  }
  const Queue* sent = Of(Operation::kSend).queue;
  const Queue* received = Of(Operation::kReceive).queue;
  depth_queues_[0] = sent != nullptr ? sent : &own_queue_;
  depth_queues_[1] = received != depth_queues_[0] ? received : nullptr;
  return {};
}

Status Bindings::Bind(Pollable& endpoint, const std::shared_ptr<Counter>& counter,
                      Classes classes) {
  for (size_t i = 0; i < by_class_.size(); ++i) {
    if (by_class_[i].counter && Includes(classes, ClassAt(i))) return Taken(i, "counter");
  }
  WEFT_RETURN_IF_ERROR(Join(endpoint, counter));
  for (size_t i = 0; i < by_class_.size(); ++i) {
    if (Includes(classes, ClassAt(i))) by_class_[i].counter = counter.get();
  }
  return {};
}

Status Bindings::Bind(Pollable& endpoint, const std::shared_ptr<EventQueueCore>& events) {
  if (events_ != nullptr) {
    return {ErrorCode::kAlreadyExists, Concat(endpoint_name_, " has an event queue already")};
  }
  WEFT_RETURN_IF_ERROR(Join(endpoint, events));
  events_ = events.get();
  return {};
}

void Bindings::UnbindAll(Pollable& endpoint) {
  for (const std::shared_ptr<Waitable>& waitable : bound_) waitable->Remove(endpoint);
}

}  // namespace weft
