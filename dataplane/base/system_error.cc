#include "dataplane/base/system_error.h"

#include <system_error>

#include "dataplane/base/text.h"

namespace weft {
namespace {

ErrorCode CodeOf(int error) {
  switch (error) {
    case EAGAIN:
      return ErrorCode::kTryAgain;
    case ENOENT:
      return ErrorCode::kNotFound;
    case EEXIST:
    case EADDRINUSE:
      return ErrorCode::kAlreadyExists;
    case EACCES:
    case EPERM:
      return ErrorCode::kPermissionDenied;
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case ETOOMANYREFS:
      return ErrorCode::kResourceExhausted;
    default:
      return ErrorCode::kInternal;
  }
}

}  // namespace

Status SystemError(std::string_view what, int error) {
  return {CodeOf(error), Concat(what, ": ", std::generic_category().message(error))};
}

}  // namespace weft
