#pragma once

#include <string>

#include "absl/status/status.h"

namespace weft::ctl {

// Makes a file that only its owner can read, and syncs it. Fails if it exists.
absl::Status WriteNewFile(const std::string& path, const std::string& content);

// Writes `draft` as a new file and renames it to `path`. A failure leaves `path` as it was.
absl::Status ReplaceFile(const std::string& path, const std::string& draft,
                         const std::string& content);

}  // namespace weft::ctl
