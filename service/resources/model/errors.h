#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/status.h"

namespace weft::resources {

// A status whose message is `parts`, joined.
template <typename... Parts>
[[gnu::cold]] absl::Status Error(absl::StatusCode code, const Parts&... parts) {
  return {code, absl::StrCat(parts...)};
}

// INVALID_ARGUMENT, as "FIELD: PROBLEM".
template <typename... Parts>
[[gnu::cold]] absl::Status BadField(std::string_view field, const Parts&... problem) {
  return absl::InvalidArgumentError(absl::StrCat(std::string(field), ": ", problem...));
}

inline std::string MessageOf(const absl::Status& status) { return absl::StrCat(status.message()); }

// The dataplane's status, as the reason why the gateway cannot start.
inline absl::Status StartFailure(const Status& status) {
  return absl::FailedPreconditionError(std::string(status.message()));
}

// The dataplane's status, with the nearest canonical code.
inline absl::Status ToCanonical(const Status& status) {
  using enum absl::StatusCode;
  const std::string message(status.message());
  switch (status.code()) {
    case ErrorCode::kOk:
      return absl::OkStatus();
    case ErrorCode::kInvalidArgument:
      return {kInvalidArgument, message};
    case ErrorCode::kAlreadyExists:
      return {kAlreadyExists, message};
    case ErrorCode::kPermissionDenied:
      return {kPermissionDenied, message};
    case ErrorCode::kResourceExhausted:
      return {kResourceExhausted, message};
    case ErrorCode::kNotSupported:
      return {kUnimplemented, message};
    default:
      return {kInternal, message};
  }
}

}  // namespace weft::resources
