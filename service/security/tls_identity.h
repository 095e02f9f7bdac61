// A certificate, its key and the authorities that it trusts, checked to belong together.
#pragma once

#include <chrono>
#include <string>

#include "absl/status/statusor.h"

namespace weft::security {

inline constexpr char kDefaultPeerName[] = "weft-gateway";

struct TlsFiles {
  std::string certificate;  // With any intermediates after it.
  std::string key;
  std::string ca;
};

// The files' contents, in PEM.
struct TlsPem {
  std::string certificate;
  std::string key;
  std::string ca;

  bool operator==(const TlsPem&) const = default;
};

struct TlsIdentity {
  TlsPem pem;
  std::chrono::sys_seconds expiry;
  std::chrono::sys_seconds ca_expiry;  // The earliest of those that vouch for it.
  std::string untimely;                // Why it is not valid at present. Empty if it is.
};

// Checks that each parses, and that the key is the certificate's. A client with no certificate of
// its own leaves those two paths empty. No error quotes the content.
absl::StatusOr<TlsPem> ReadTlsFiles(const TlsFiles& files);

// Checks what other gateways will: that the CA vouches for it, as `name`, as server and as client.
absl::StatusOr<TlsIdentity> CheckGatewayIdentity(const TlsFiles& files, TlsPem pem,
                                                 const std::string& name);

}  // namespace weft::security
