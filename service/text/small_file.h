#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace weft::text {

// The whole file, or standard input if `path` is "-". No error quotes the content.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path, size_t most_bytes);

// A secret or a token, without the byte order mark and white space that editors put around it.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

}  // namespace weft::text
