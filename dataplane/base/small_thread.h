#pragma once

#include <pthread.h>

#include <functional>
#include <optional>

#include "weft/status.h"

namespace weft {

// A thread of the library's own. None of the program's signals lands on it, and its stack is small
// whatever `ulimit -s` says, since a stack counts against `ulimit -v` and mlockall fills all of it.
class SmallThread {
 public:
  SmallThread() = default;
  SmallThread(const SmallThread&) = delete;
  SmallThread& operator=(const SmallThread&) = delete;

  // `name` has 15 bytes at most.
  Status Start(const char* name, std::function<void()> body);
  bool running() const { return thread_.has_value(); }
  // Whoever started it must call this. It is no cancellation point, so a destructor may.
  void Join();

 private:
  std::function<void()> body_;
  std::optional<pthread_t> thread_;
};

}  // namespace weft
