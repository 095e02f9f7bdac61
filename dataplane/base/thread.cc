#include "dataplane/base/thread.h"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "dataplane/base/text.h"

namespace weft {

Result<std::thread> StartQuietThread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  Result<std::thread> thread = Status(ErrorCode::kResourceExhausted, "cannot start a thread");
  try {
    thread = std::thread(std::move(body));
    pthread_setname_np(thread->native_handle(), name);
  } catch (const std::system_error& error) {
    thread = Status(ErrorCode::kResourceExhausted, Concat("starting a thread: ", error.what()));
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace weft
