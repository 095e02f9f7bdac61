#include "service/weftd/thread_room.h"

#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "dataplane/base/executor.h"
#include "dataplane/base/thread.h"
#include "dataplane/base/waiting.h"

namespace weft::weftd {
namespace {

// These serve the sockets, gRPC's queues, metrics, manifests, credentials, expiry and probes.
constexpr size_t kSingleThreads = 16;
// This many threads suffice with one poller, on a machine of any size.
constexpr size_t kEnoughAnywhere = 100;

// Two of gRPC's pools grow with the machine's processors, whichever of them we may use.
size_t ThreadsOfGrpc() {
  constexpr size_t kTimersAndListeners = 8;
  const auto processors = static_cast<size_t>(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
  return kTimersAndListeners + std::clamp<size_t>(processors, 2, 32) +
         std::clamp<size_t>(processors / 2, 2, 16);
}

absl::Status TooFewThreads(size_t pollers) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the gateway cannot start its threads: allow it ", kEnoughAnywhere + pollers - 1,
                   " with RLIMIT_NPROC, TasksMax or the pod's limit on PIDs, and address space for "
                   "their stacks"));
}

}  // namespace

// The threads are really started, because no one number tells: the limit may be the user's, any
// enclosing cgroup's or the address space's.
absl::Status CheckRoomForThreads(size_t pollers) {
  if (!StartExecutor().ok()) return TooFewThreads(pollers);
  const size_t needed = kSingleThreads + pollers + ThreadsOfGrpc();
  Latch counted;
  std::vector<std::thread> threads;
  while (threads.size() < needed) {
    Result<std::thread> thread = StartQuietThread("weft-trial", [&counted] { counted.Wait(); });
    if (!thread.ok()) break;
    threads.push_back(*std::move(thread));
  }
  counted.Open();
  for (std::thread& thread : threads) thread.join();
  return threads.size() == needed ? absl::OkStatus() : TooFewThreads(pollers);
}

}  // namespace weft::weftd
