// The ids that make up the names of resources, such as the F, D and R of "F/D/R".
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "absl/strings/ascii.h"

namespace weft::text {

inline constexpr size_t kMaxIdLength = 63;

// Whether `id` is made of letters, digits, '-', '_' and '.', and starts with a letter or a digit.
inline bool IsId(std::string_view id, size_t max_length = kMaxIdLength) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return !id.empty() && id.size() <= max_length && absl::ascii_isalnum(id[0]) &&
         std::ranges::all_of(id, is_allowed);
}

}  // namespace weft::text
