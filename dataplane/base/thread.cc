#include "dataplane/base/thread.h"

#include <pthread.h>

#include <system_error>
#include <utility>

#include "dataplane/base/text.h"
#include "weft/host_process.h"

namespace weft {

Result<std::thread> StartQuietThread(const char* name, std::function<void()> body) {
  const internal::SignalsBlocked blocked;
  Result<std::thread> thread = Status(ErrorCode::kResourceExhausted, "cannot start a thread");
  try {
    thread = std::thread(std::move(body));
    pthread_setname_np(thread->native_handle(), name);
  } catch (const std::system_error& error) {
    thread = Status(ErrorCode::kResourceExhausted, Concat("starting a thread: ", error.what()));
  }
  return thread;
}

}  // namespace weft
