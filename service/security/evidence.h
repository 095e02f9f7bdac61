// What a caller shows, over gRPC or HTTPS, and which user that makes it.
#pragma once

#include <openssl/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/security/credentials.h"

namespace weft::security {

// The names are those of a certificate that TLS has verified.
struct Evidence {
  std::optional<std::string> authorization;  // This is the value of the Authorization header.
  std::vector<std::string> common_names;
  std::vector<std::string> dns_names;

  bool IsGateway(const Credentials& credentials) const;
};

// `certificate` may be null.
Evidence NamesIn(X509* certificate);

absl::StatusOr<User> FindUser(const Credentials& credentials, const Evidence& evidence);

}  // namespace weft::security
