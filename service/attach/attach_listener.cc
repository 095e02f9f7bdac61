#include "service/attach/attach_listener.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/base/unix_socket.h"

namespace weft::attach {

Status AttachListener::CheckAvailable(const std::filesystem::path& path) {
  const std::string what = "cannot listen on " + path.string();
  struct stat file {};
  if (lstat(path.c_str(), &file) != 0) return errno == ENOENT ? Status() : SystemError(what);
  if (!S_ISSOCK(file.st_mode)) {
    return {ErrorCode::kAlreadyExists,
            what + ": it exists and is not a socket. Move it, or choose another --socket"};
  }
  // Only a refusal proves that nobody listens: a full backlog or another type of socket does not.
  errno = 0;
  if (!ConnectUnix(path).ok() && errno == ECONNREFUSED) return {};
  return {ErrorCode::kBusy,
          what + ": another program is using it. Stop that, or choose another --socket"};
}

Result<std::unique_ptr<AttachListener>> AttachListener::Open(const std::filesystem::path& path) {
  WEFT_RETURN_IF_ERROR(CheckAvailable(path));
  // The socket gets its name last, so no client finds it before it listens and has its mode.
  const std::filesystem::path draft = path.parent_path() / Concat(".weft-", RandomId());
  const std::string what = "cannot listen on " + path.string();
  Result<UniqueFd> socket = ListenUnix(draft);
  if (!socket.ok()) {
    return Status(socket.status().code(), Concat(what, ": ", socket.status().message()));
  }
  if (chmod(draft.c_str(), 0666) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    Status failure = SystemError(what);
    unlink(draft.c_str());
    return failure;
  }
  return std::make_unique<AttachListener>(path, *std::move(socket));
}

Result<UniqueFd> AttachListener::Accept() const {
  UniqueFd socket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (socket.valid()) return socket;
  if (errno == EAGAIN || errno == ECONNABORTED) return Status(ErrorCode::kTryAgain, "no client");
  return SystemError("accepting");
}

}  // namespace weft::attach
