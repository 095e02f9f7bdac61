// The files that a command reads. Each is read once however many gateways the command runs on,
// since it may be a pipe, and since all of them must get the same.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/manifest/manifest.h"

namespace weft::ctl {

// Thread-safe.
class Inputs {
 public:
  absl::StatusOr<std::string> Secret(const std::string& path);
  // Reads a manifest and the secret files that it names. The declarations live as long as this.
  absl::StatusOr<std::span<const Declaration>> Manifest(const std::string& path);

 private:
  std::mutex mutex_;
  std::map<std::string, absl::StatusOr<std::string>> secrets_;
  std::map<std::string, absl::StatusOr<std::vector<Declaration>>> manifests_;
};

}  // namespace weft::ctl
