// A certificate authority for trying Weft out.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::security {

// In PEM.
struct Issued {
  std::string certificate;
  std::string key;
};

struct TrialRequest {
  std::vector<std::string> gateway_names;  // DNS names or IP addresses, well formed.
  std::vector<std::string> users;          // Common names.
  std::chrono::seconds lifetime{};
};

struct TrialCertificates {
  Issued authority;
  Issued gateway;
  std::vector<Issued> users;  // In the request's order. They cannot serve.
};

absl::StatusOr<TrialCertificates> IssueTrialCertificates(const TrialRequest& request);

// 256 random bits, in hexadecimal.
absl::StatusOr<std::string> NewToken();

}  // namespace weft::security
