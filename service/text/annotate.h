#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace weft::text {

// Returns `status` with text before and after its message.
inline absl::Status Annotate(const std::string& before, const absl::Status& status,
                             const std::string& after = "") {
  return {status.code(), absl::StrCat(before, status.message(), after)};
}

}  // namespace weft::text
