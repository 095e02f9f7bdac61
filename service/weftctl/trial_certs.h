// trial-certs: everything that a gateway and its users need for TLS, in one new directory.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace weft::ctl {

struct TrialOptions {
  std::string directory;
  std::vector<std::string> hosts;    // These are more names for the gateways' certificate.
  std::vector<std::string> fabrics;  // Each of these gets an owner.
  uint32_t days = 90;
};

// `gateway` is for the contexts, and may be empty.
absl::Status MakeTrialCertificates(const TrialOptions& options, const std::string& gateway);

}  // namespace weft::ctl
