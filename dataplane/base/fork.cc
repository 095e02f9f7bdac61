#include "dataplane/base/fork.h"

#include <pthread.h>

#include <new>
#include <unordered_set>

namespace weft {
namespace {

struct Registry {
  std::recursive_mutex mutex;
  std::unordered_set<int> fds;
};

Registry& TheRegistry();

void EnterChild() {
  Registry& registry = TheRegistry();
  const internal::CancellationHeld held;
  for (const int fd : registry.fds) close(fd);
  registry.fds.clear();
  ++ProcessStamp::forks_now;
  // The child's thread has a new id, so it cannot unlock what the parent's thread locked.
  new (&registry.mutex) std::recursive_mutex;
}

Registry& TheRegistry() {
  // Never destroyed: handles in static storage may outlive it otherwise.
  static Registry* const kRegistry = [] {
    pthread_atfork([] { TheRegistry().mutex.lock(); }, [] { TheRegistry().mutex.unlock(); },
                   EnterChild);
    return new Registry;
  }();
  return *kRegistry;
}

}  // namespace

DescriptorGuard::DescriptorGuard() : no_fork_(TheRegistry().mutex) {}

PrivateFd::PrivateFd(UniqueFd fd)
    : fd_(internal::StandardStreamsReserved::KeepClear(fd.Release())) {
  const std::lock_guard lock(TheRegistry().mutex);
  if (valid()) TheRegistry().fds.insert(get());
}

PrivateFd& PrivateFd::operator=(PrivateFd&& other) noexcept {
  Reset();
  fd_ = std::move(other.fd_);
  return *this;
}

void PrivateFd::Reset() {
  if (!valid()) return;
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().fds.erase(get());
  fd_.Reset();
}

}  // namespace weft
