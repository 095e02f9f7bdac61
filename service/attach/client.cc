#include "service/attach/client.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "dataplane/base/system_error.h"

namespace weft::attach {
namespace {

ErrorCode CodeOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return ErrorCode::kOk;
    case absl::StatusCode::kInvalidArgument:
      return ErrorCode::kInvalidArgument;
    case absl::StatusCode::kNotFound:
      return ErrorCode::kNotFound;
    case absl::StatusCode::kAlreadyExists:
      return ErrorCode::kAlreadyExists;
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
      return ErrorCode::kPermissionDenied;
    case absl::StatusCode::kResourceExhausted:
      return ErrorCode::kResourceExhausted;
    case absl::StatusCode::kFailedPrecondition:
      return ErrorCode::kBusy;
    case absl::StatusCode::kAborted:
      return ErrorCode::kTryAgain;
    case absl::StatusCode::kOutOfRange:
      return ErrorCode::kOutOfRange;
    case absl::StatusCode::kDataLoss:
      return ErrorCode::kDataLoss;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDeadlineExceeded:
      return ErrorCode::kPeerUnreachable;
    case absl::StatusCode::kUnimplemented:
      return ErrorCode::kProtocolError;
    default:
      return ErrorCode::kInternal;
  }
}

}  // namespace

void ClientRequest::Refuse(const Status& status) const {
  const ReplyStatus reply{.code = status.code(), .message = std::string(status.message())};
  // A request must not go unanswered on a connection that looks alive.
  if (!client->socket.Send(Encode(header, reply)).ok()) client->socket.HangUp();
}

Status ForClient(const absl::Status& status) {
  return {CodeOf(status.code()), absl::StrCat(status.message())};
}

Result<UniqueFd> Duplicate(const UniqueFd& fd) {
  UniqueFd copy(fcntl(fd.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy.valid()) return SystemError("the gateway cannot keep the descriptor");
  return copy;
}

}  // namespace weft::attach
