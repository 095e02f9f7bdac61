#include "dataplane/base/bus_guard.h"

#include <atomic>
#include <csetjmp>
#include <csignal>

#include "dataplane/base/check.h"

namespace weft::internal {
namespace {

thread_local sigjmp_buf* volatile escape = nullptr;
struct sigaction earlier_action;

void HandleSigbus(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const bool from_fault = info->si_code > 0;
  if (escape != nullptr && from_fault) siglongjmp(*escape, 1);
  // Not ours. A fault repeats when we return, and meets the earlier handler.
  sigaction(SIGBUS, &earlier_action, nullptr);
  if (!from_fault) raise(SIGBUS);
}

bool InstallHandler() {
  struct sigaction action {};
  action.sa_sigaction = HandleSigbus;
  // With SA_NODEFER there is no signal mask to restore, which would cost a system call per guard.
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  return sigaction(SIGBUS, &action, &earlier_action) == 0;
}

}  // namespace

bool RunGuarded(void (*function)(void*), void* argument) {
  static const bool kInstalled = InstallHandler();
  WEFT_CHECK(kInstalled);

  sigjmp_buf here;
  sigjmp_buf* const outer = escape;
  if (sigsetjmp(here, 0) != 0) {
    escape = outer;
    return false;
  }
  escape = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  function(argument);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  escape = outer;
  return true;
}

}  // namespace weft::internal
