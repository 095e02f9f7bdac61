#include "dataplane/link/rdma/deregistration.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <utility>

#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"

namespace weft {
namespace {

// A device that has refused is asked again for ever, after pauses that double up to the longest.
constexpr Duration kFirstRetryPause = std::chrono::milliseconds(10);
constexpr Duration kLongestRetryPause = std::chrono::seconds(1);

struct Remains {
  std::vector<ibv_mr*> parts;
  std::shared_ptr<const void> keep_alive;
  RegistrationOwner owner;
};

void Attempt(const std::shared_ptr<Remains>& remains, Duration next_pause) {
  Status refusal;
  std::erase_if(remains->parts, [&](ibv_mr* part) {
    const int error = ibv_dereg_mr(part);
    if (error == 0) return true;
    refusal = SystemError(
        Concat("deregistering memory from ", ibv_get_device_name(part->context->device)), error);
    return false;
  });
  if (refusal.ok()) remains->keep_alive.reset();
  if (remains->owner.on_deregistering) remains->owner.on_deregistering(refusal);
  if (refusal.ok()) return;
  const Duration longer = std::min(2 * next_pause, kLongestRetryPause);
  RunInBackground([=] { Attempt(remains, longer); }, next_pause, remains->owner.tenant);
}

}  // namespace

void Deregister(std::vector<ibv_mr*> parts, std::shared_ptr<const void> keep_alive,
                RegistrationOwner owner) {
  Attempt(
      std::make_shared<Remains>(Remains{std::move(parts), std::move(keep_alive), std::move(owner)}),
      kFirstRetryPause);
}

}  // namespace weft
