#pragma once

#include <deque>
#include <optional>

#include "dataplane/library/wait/waitable.h"
#include "weft/event.h"

namespace weft {

// What stands behind an EventQueue.
class EventQueueCore : public Waitable {
 public:
  EventQueueCore(DomainLock* domain_lock, const EventQueueOptions& options)
      : Waitable(domain_lock), options_(options) {}

  bool wants_peer_events() const { return options_.peer_events; }
  bool full() const { return events_.size() >= options_.size; }
  // A full queue counts news of peers and injects as missed. It keeps those of connections.
  void Push(Event event);
  std::optional<Event> Take();

  bool HasNews() const override { return !events_.empty(); }

 private:
  const EventQueueOptions options_;
  std::deque<Event> events_;
};

}  // namespace weft
