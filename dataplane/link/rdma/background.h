// The one thread that makes slow device calls on behalf of pollers.
#pragma once

#include <functional>
#include <memory>

#include "dataplane/base/clock.h"

namespace weft {

// Starts the thread if need be, which a poller should not be the one to do.
void StartBackgroundThread();

// Jobs run one at a time, and those without a delay in the order given.
void RunInBackground(std::function<void()> job, Duration delay = Duration::zero());

// Whoever drops the last reference leaves the destructor to the background thread.
template <typename T>
std::shared_ptr<T> ShareForBackgroundDeletion(std::unique_ptr<T> object) {
  return {object.release(), [](T* last) { RunInBackground([last] { delete last; }); }};
}

}  // namespace weft
