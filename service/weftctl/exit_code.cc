#include "service/weftctl/exit_code.h"

#include "service/weftctl/commands.h"
#include "service/weftctl/console.h"

namespace weft::ctl {

int ExitCode(const absl::Status& status) {
  if (ChecksFailed(status)) return 7;
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return 2;
    case absl::StatusCode::kNotFound:
      return 3;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kAborted:
      return 4;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDeadlineExceeded:
      return 5;
    case absl::StatusCode::kResourceExhausted:
      return 6;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return 8;
    default:
      return InterruptingSignal() != 0 ? 128 + InterruptingSignal() : 1;
  }
}

}  // namespace weft::ctl
