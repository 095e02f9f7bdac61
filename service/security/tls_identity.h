// A certificate, its key and the authorities that it trusts, checked to belong together.
#pragma once

#include <chrono>
#include <string>

#include "absl/status/statusor.h"

namespace weft::security {

inline constexpr char kDefaultPeerName[] = "weft-gateway";

struct TlsFiles {
  std::string certificate;  // Any intermediate certificates follow it in this file.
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
  // This is the earliest among the authorities that vouch for it.
  std::chrono::sys_seconds ca_expiry;
  std::string untimely;  // This says why the certificate is not valid at present, or is empty.
};

// Checks that each parses, and that the key is the certificate's. A client with no certificate of
// its own leaves those two paths empty. No error quotes the content.
absl::StatusOr<TlsPem> ReadTlsFiles(const TlsFiles& files);

// Checks what other gateways will check: that the CA vouches for the certificate as `name`, both as
// a server and as a client.
absl::StatusOr<TlsIdentity> CheckGatewayIdentity(const TlsFiles& files, TlsPem pem,
                                                 const std::string& name);

}  // namespace weft::security
