// Slow device calls that the executor makes on behalf of pollers.
#pragma once

#include <functional>
#include <memory>

#include "dataplane/base/clock.h"
#include "dataplane/base/executor.h"
#include "dataplane/link/rdma/rail_address.h"

namespace weft {

// Starts the executor if need be, which a poller should not be the one to do.
Status StartBackground();

// A tenant's jobs run one at a time, and those without a delay in the order given. There are at
// most a few for each live object, which bounds their number.
void RunInBackground(std::function<void()> job, Duration delay = Duration::zero(),
                     TenantId tenant = kNodeTenant);

// Runs what nobody waits for, and what must not hold up a withdrawal.
void PrepareInBackground(TenantId tenant, std::function<void()> job);

struct RailOutcome {
  RailMask succeeded = 0;
  Status failure;  // That of the first rail that failed.
};
// Runs `command` for each of the rails, side by side as each has its own firmware, and waits.
RailOutcome OnRails(TenantId tenant, RailMask rails, const std::function<Status(size_t)>& command);

// Whoever drops the last reference leaves the destructor to the background.
template <typename T>
std::shared_ptr<T> ShareForBackgroundDeletion(std::unique_ptr<T> object,
                                              TenantId tenant = kNodeTenant) {
  return {object.release(), [tenant](T* last) {
            RunInBackground([last] { delete last; }, Duration::zero(), tenant);
          }};
}

}  // namespace weft
