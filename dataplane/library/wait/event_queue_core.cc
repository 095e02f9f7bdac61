#include "dataplane/library/wait/event_queue_core.h"

#include <utility>

namespace weft {

void EventQueueCore::Push(Event event) {
  if (full() && event.kind <= Event::Kind::kInjectFailed) {
    ++events_.back().missed;
  } else {
    events_.push_back(std::move(event));
  }
}

std::optional<Event> EventQueueCore::Take() {
  if (events_.empty()) return std::nullopt;
  Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

}  // namespace weft
