#pragma once

#include <string>

#include "absl/status/status.h"
#include "weft/status.h"

namespace weft::peering {

// Translates the failure of a ping or a copy into the service's codes.
inline absl::Status FromDataplane(const Status& status) {
  const std::string message(status.message());
  switch (status.code()) {
    case ErrorCode::kOk:
      return absl::OkStatus();
    case ErrorCode::kTryAgain:
    case ErrorCode::kPeerUnreachable:
    case ErrorCode::kGatewayUnavailable:
      return absl::UnavailableError(message);
    case ErrorCode::kCancelled:
      return absl::CancelledError(message);
    case ErrorCode::kNotFound:
    case ErrorCode::kInvalidKey:
      return absl::NotFoundError(message);
    case ErrorCode::kPermissionDenied:
    case ErrorCode::kRejected:
      return absl::PermissionDeniedError(message);
    case ErrorCode::kDataLoss:
      return absl::DataLossError(message);
    case ErrorCode::kOutcomeUnknown:
      return absl::UnknownError(message);
    case ErrorCode::kNotSupported:
      return absl::UnimplementedError(message);
    default:
      return absl::FailedPreconditionError(message);
  }
}

}  // namespace weft::peering
