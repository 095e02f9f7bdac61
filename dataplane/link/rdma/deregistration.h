// Takes memory back from the devices. A device that refuses may still touch the memory, so a
// refusal is never taken for success.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "dataplane/base/executor.h"
#include "weft/status.h"

struct ibv_mr;

namespace weft {

// On whose behalf memory is registered.
struct RegistrationOwner {
  TenantId tenant = kNodeTenant;
  // Hears of each refusal, and last, with success, that no device can touch the memory. It runs in
  // the background and must not block. May be empty.
  std::function<void(const Status&)> on_deregistering;
};

// Blocks for one attempt. What a device refuses is tried again in the background until it succeeds,
// and `keep_alive` is held until then.
void Deregister(std::vector<ibv_mr*> parts, std::shared_ptr<const void> keep_alive,
                RegistrationOwner owner = {});

}  // namespace weft
