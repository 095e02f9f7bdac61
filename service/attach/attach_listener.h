#pragma once

#include <filesystem>
#include <memory>

#include "dataplane/base/unique_fd.h"
#include "weft/status.h"

namespace weft::attach {

// An attach socket that any user may connect to. Its file goes with it; its directory never does,
// because clients have that mounted.
class AttachListener {
 public:
  // Succeeds if `path` is free, or holds only a dead gateway's socket, so that Open could take it.
  static Status CheckAvailable(const std::filesystem::path& path);

  // The directory must exist.
  static Result<std::unique_ptr<AttachListener>> Open(const std::filesystem::path& path);

  AttachListener(std::filesystem::path path, UniqueFd socket)
      : path_(std::move(path)), socket_(std::move(socket)) {}
  ~AttachListener() { unlink(path_.c_str()); }

  int fd() const { return socket_.get(); }
  // Fails with kTryAgain if no client waits.
  Result<UniqueFd> Accept() const;

 private:
  const std::filesystem::path path_;
  const UniqueFd socket_;
};

}  // namespace weft::attach
