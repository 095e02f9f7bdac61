#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace weft::text {

// Reads up to `most_bytes` of a file, or of standard input if `path` is "-". No error of these
// functions quotes the content.
absl::StatusOr<std::string> ReadStartOfFile(const std::string& path, size_t most_bytes);

// Reads a whole file, and fails if it is empty or longer than `most_bytes`.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path, size_t most_bytes);

// Reads a secret or a token, without the byte order mark and white space that editors add.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

}  // namespace weft::text
