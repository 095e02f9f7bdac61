#include "dataplane/ring/doorbell.h"

#include <linux/membarrier.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "weft/host_process.h"

namespace weft {
namespace {

bool Membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

bool CanFenceOthers() {
  static const bool kAllowed = Membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
  return kAllowed;
}

}  // namespace

void EnableCheapWakeups() {
  if (Membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)) {
    Doorbell::quiet_bits_.store(SleepFlag::kNoFenceNeeded, std::memory_order_relaxed);
  }
}

void SleepBarrier(bool all_cores) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (all_cores && CanFenceOthers()) Membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

void SleepFlag::SpareWakers() { bits_.store(CanFenceOthers() ? kNoFenceNeeded : 0); }

void Doorbell::FenceAndRing() const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if ((flag_->bits_.load(std::memory_order_relaxed) & SleepFlag::kAsleep) == 0) return;
  // Lowering the flag makes this the only system call until the sleeper sleeps again.
  flag_->Lower();
  if (wake_hints_ != nullptr) {
    std::atomic_thread_fence(std::memory_order_acquire);
    wake_hints_->Set(hint_bit_->load(std::memory_order_relaxed));
  }
  Ring(socket_);
}

void Doorbell::Ring(int socket) {
  // A full socket already holds a ring, and a closed one has nobody to wake.
  const char ring = 0;
  const internal::CancellationHeld held;
  send(socket, &ring, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool Doorbell::Drain(int socket) {
  constexpr int kMostRings = 16;
  const internal::CancellationHeld held;
  for (int i = 0; i < kMostRings; ++i) {
    char ring = 0;
    const ssize_t size = recv(socket, &ring, 1, MSG_DONTWAIT);
    if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
  }
  return true;
}

}  // namespace weft
