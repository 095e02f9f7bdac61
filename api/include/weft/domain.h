#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "weft/endpoint.h"
#include "weft/region.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class Attachment;
}  // namespace internal

struct AttachOptions {
  // The gateway's attach socket. Empty: $WEFT_SOCKET, else /run/weft/weft.sock.
  std::string socket;
  // "F/D". Empty: $WEFT_DOMAIN, else default/default.
  std::string domain;
  // How long this call, and each later one that needs the gateway, waits for it to be there.
  Timeout timeout = std::chrono::seconds(10);
};

// A program's attachment to one domain of its node's gateway. It survives restarts of the gateway.
// Any thread may use it.
class WEFT_API Domain {
 public:
  static Result<Domain> Attach(const AttachOptions& options = {});

  Domain();
  Domain(Domain&&) noexcept;
  Domain& operator=(Domain&&) noexcept;
  // Detaches once the last of its endpoints and regions has closed.
  ~Domain();

  // "F/D".
  const std::string& name() const;

  // Makes an endpoint that is gone when it closes or the program ends.
  Result<Endpoint> CreateEndpoint(const EndpointOptions& options = {});
  // Attaches to an endpoint that was provisioned in this domain. kBusy if a program has it open.
  Result<Endpoint> OpenEndpoint(std::string_view name);

  // Makes a zeroed region that is gone when it closes or the program ends.
  Result<Region> CreateRegion(size_t size, const RegionOptions& options = {});
  // Opens "R" in this domain, "F/D/R" on this node or "HOST:PORT/F/D/R" on another.
  Result<Region> OpenRegion(std::string_view name);

  // Detaches. kBusy while an endpoint or a region is open.
  Status Close();

 private:
  explicit Domain(std::shared_ptr<internal::Attachment> attachment);

  std::shared_ptr<internal::Attachment> attachment_;
};

}  // namespace weft
