#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "dataplane/base/fork.h"
#include "dataplane/base/memory.h"
#include "dataplane/library/channel/mailbox.h"
#include "weft/status.h"

namespace weft::internal {

// What a gateway is given of an endpoint, the first time and after each restart.
struct EndpointFiles {
  using CreateMemory = std::function<Result<PrivateFd>(const char* name, uint64_t size)>;
  static Result<std::shared_ptr<EndpointFiles>> Create(const CreateMemory& create_memory);

  // In the order that attach::OpenEndpoint gives.
  std::array<int, 4> descriptors() const {
    return {uplink_fd.get(), gateway_doorbell.get(), wake_hints_fd.get(), bounce_buffer_fd.get()};
  }

  PrivateFd uplink_fd;
  Mapping uplink;
  PrivateFd doorbell;
  PrivateFd gateway_doorbell;  // Kept for the next gateway, and to wake the endpoint with.
  PrivateFd wake_hints_fd;
  Mapping wake_hints;
  PrivateFd bounce_buffer_fd;
  PrivateFd epoll;
  std::optional<Mailbox> mailbox;
};

}  // namespace weft::internal
