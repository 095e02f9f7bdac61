// Whom a gateway may dial, and how it proves who it is.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/clock.h"
#include "service/security/allow_list.h"
#include "service/text/host_port.h"

namespace weft {
namespace security {
class AuditLog;
class Credentials;
}  // namespace security

// What the pointers lead to must outlive the Peering.
struct PeerPolicy {
  security::AllowList allowed = security::AllowList::Everything();
  const security::Credentials* credentials = nullptr;  // Without credentials, calls are plaintext.
  security::AuditLog* audit = nullptr;                 // This may be null.
  IpPort self;  // The Peering fills this in. It is always allowed.

  // Fails with PERMISSION_DENIED for an address outside the allow-list.
  absl::Status CheckAddress(const IpPort& address) const;

  // Returns the gRPC target for `gateway`. Under an allow-list, the target lists its allowed
  // addresses, so that a second look-up cannot lead elsewhere. Waits until `deadline` or
  // `should_stop`.
  absl::StatusOr<std::string> TargetFor(const text::HostPort& gateway, Instant deadline,
                                        const std::function<bool()>& should_stop) const;
};

// The gRPC target for one address.
std::string TargetOf(const IpPort& address);

}  // namespace weft
