// A certificate authority for trying Weft out.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::security {

// Both parts are in PEM.
struct Issued {
  std::string certificate;
  std::string key;
};

struct TrialRequest {
  std::vector<std::string> gateway_names;  // These are well-formed DNS names or IP addresses.
  std::vector<std::string> users;          // These become the common names.
  std::chrono::seconds lifetime{};
};

struct TrialCertificates {
  Issued authority;
  Issued gateway;
  std::vector<Issued> users;  // These are in the request's order, and cannot act as servers.
};

absl::StatusOr<TrialCertificates> IssueTrialCertificates(const TrialRequest& request);

// Returns 256 random bits in hexadecimal.
absl::StatusOr<std::string> NewToken();

}  // namespace weft::security
