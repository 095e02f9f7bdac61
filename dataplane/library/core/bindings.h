#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "dataplane/library/core/endpoint_settings.h"
#include "dataplane/library/wait/counter.h"
#include "dataplane/library/wait/event_queue_core.h"
#include "dataplane/library/wait/queue.h"
#include "weft/endpoint.h"
#include "weft/operations.h"

namespace weft {

// As the API and the command line spell them, in the order of the bits of Classes.
inline constexpr std::string_view kClassNames[] = {"send",  "receive",     "read",
                                                   "write", "remote_read", "remote_write"};

constexpr Classes ClassAt(size_t index) { return static_cast<Classes>(1U << index); }
constexpr size_t ClassIndexOf(Operation operation) {
  constexpr uint8_t kIndexes[kOperationCount] = {0, 1, 2, 3, 3, 2, 4, 5, 5, 4};
  return kIndexes[static_cast<size_t>(operation)];
}

// Where one class of operations reports.
struct Binding {
  // Whether the success of such an operation makes an entry.
  bool Reports(Report report, bool inject) const {
    return report == Report::kDefault ? by_default && !inject
                                      : report == Report::kAlways && queue != nullptr;
  }
  // Whether the queue is too full for another operation.
  bool Refuses(bool report) const {
    return report ? queue->full() : queue != nullptr && queue->flooded();
  }

  Queue* queue = nullptr;
  Counter* counter = nullptr;
  bool by_default = false;  // There is a queue, and it is not selective.
};

// The queues and counters that an endpoint reports to, among them its own queue.
class Bindings {
 public:
  // `domain_lock` is null unless the domain is thread-safe.
  Bindings(const EndpointSettings& settings, DomainLock* domain_lock);

  const Binding& Of(Operation operation) const { return by_class_[ClassIndexOf(operation)]; }
  Queue& own_queue() { return own_queue_; }
  const Queue& own_queue() const { return own_queue_; }
  EventQueueCore* events() const { return events_; }
  bool wants_peer_events() const { return events_ != nullptr && events_->wants_peer_events(); }
  // How many entries wait in the queues of sends and receives.
  size_t unpolled_entries() const {
    const Queue* second = depth_queues_[1];
    return depth_queues_[0]->size() + (second != nullptr ? second->size() : 0);
  }

  // Whoever polls or waits on the bound object then drives `endpoint`, until UnbindAll.
  Status Bind(Pollable& endpoint, const std::shared_ptr<Queue>& queue, Classes classes,
              const BindOptions& options);
  Status Bind(Pollable& endpoint, const std::shared_ptr<Counter>& counter, Classes classes);
  Status Bind(Pollable& endpoint, const std::shared_ptr<EventQueueCore>& events);
  void UnbindAll(Pollable& endpoint);

 private:
  Status Join(Pollable& endpoint, const std::shared_ptr<Waitable>& waitable);
  Status Taken(size_t index, std::string_view what) const;

  std::array<Binding, std::size(kClassNames)> by_class_;
  Queue own_queue_;
  const Queue* depth_queues_[2] = {&own_queue_, nullptr};  // The second is null if it is the same.
  EventQueueCore* events_ = nullptr;
  std::vector<std::shared_ptr<Waitable>> bound_;
  const std::string_view endpoint_name_;
};

}  // namespace weft
