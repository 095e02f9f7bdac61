#include "dataplane/base/small_thread.h"

#include <link.h>

#include <span>
#include <system_error>
#include <utility>

#include "dataplane/base/bytes.h"
#include "dataplane/base/text.h"
#include "weft/host_process.h"

namespace weft {
namespace {

constexpr size_t kSmallStackBytes = 512 * kKiB;

// The C library takes the program's thread-local variables out of each thread's stack.
size_t ThreadLocalBytes() {
  size_t total = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* sum) {
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type != PT_TLS) continue;
          *static_cast<size_t*>(sum) += segment.p_memsz + segment.p_align;
        }
        return 0;
      },
      &total);
  return total;
}

void* RunBody(void* body) {
  (*static_cast<std::function<void()>*>(body))();
  return nullptr;
}

}  // namespace

Status SmallThread::Start(const char* name, std::function<void()> body) {
  body_ = std::move(body);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kSmallStackBytes + RoundUp(ThreadLocalBytes(), 64 * kKiB));
  const internal::CancellationHeld held;
  const internal::SignalsBlocked blocked;
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, RunBody, &body_);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    return {ErrorCode::kResourceExhausted,
            Concat("starting a thread: ", std::generic_category().message(error),
                   "; check the limits on threads and memory (ulimit -u, -v and -l, pids.max)")};
  }
  pthread_setname_np(thread, name);
  thread_ = thread;
  return {};
}

void SmallThread::Join() {
  const internal::CancellationHeld held;
  if (thread_) pthread_join(*thread_, nullptr);
  thread_.reset();
}

}  // namespace weft
