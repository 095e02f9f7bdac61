#include "dataplane/base/system_error.h"

#include <sys/resource.h>

#include <string>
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

// Names the limit behind an error, and whose it is, as the message may go to another process.
std::string LimitBehind(int error) {
  const auto describe = [](auto resource, std::string_view unit, std::string_view flag) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::string();
    return Concat(" (", std::string_view(program_invocation_short_name), " is limited to ",
                  limit.rlim_cur, " ", unit, " by ulimit ", flag, ")");
  };
  switch (error) {
    case EMFILE:
    case ETOOMANYREFS:
      return describe(RLIMIT_NOFILE, "file descriptors", "-n");
    case EFBIG:
      return describe(RLIMIT_FSIZE, "bytes a file", "-f");
    case ENOMEM:
      return describe(RLIMIT_AS, "bytes of address space", "-v");
    default:
      return {};
  }
}

}  // namespace

Status SystemError(std::string_view what, int error) {
  return {CodeOf(error),
          Concat(what, ": ", std::generic_category().message(error), LimitBehind(error))};
}

}  // namespace weft
