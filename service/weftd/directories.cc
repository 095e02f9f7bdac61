#include "service/weftd/directories.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"

namespace weft::weftd {
namespace {

namespace fs = std::filesystem;

// Clients of any user must reach a socket in these. The files that hold secrets are private.
constexpr mode_t kOpenMode = 0755;
constexpr mode_t kPrivateMode = 0700;

bool IsMissing(const fs::path& path) {
  struct stat file {};
  return lstat(path.c_str(), &file) != 0 && errno == ENOENT;
}

absl::Status Unusable(const fs::path& directory, const char* flag) {
  const int error = errno;
  return absl::FailedPreconditionError(absl::StrCat("cannot use the directory ", directory.string(),
                                                    ": ", std::generic_category().message(error),
                                                    ". Fix that, or choose another ", flag));
}

}  // namespace

Directories::~Directories() {
  std::error_code ignored;
  for (const fs::path& path : new_contents_) fs::remove_all(path, ignored);
  for (; !new_directories_.empty(); new_directories_.pop_back()) {
    rmdir(new_directories_.back().c_str());
  }
}

absl::Status Directories::LockExisting(const Settings& settings) {
  if (!IsMissing(settings.state_dir)) {
    WEFT_RETURN_IF_ERROR(Lock(settings.state_dir, "--state-dir", state_lock_));
  }
  if (IsMissing(settings.region_dir)) return absl::OkStatus();
  std::error_code ignored;
  if (fs::equivalent(settings.region_dir, settings.state_dir, ignored)) {
    return absl::InvalidArgumentError(
        "--region-dir is the state directory: give the regions a directory of their own");
  }
  return Lock(settings.region_dir, "--region-dir", region_lock_);
}

absl::Status Directories::Create(const Settings& settings) {
  WEFT_RETURN_IF_ERROR(Make(settings.state_dir, kOpenMode, "--state-dir"));
  WEFT_RETURN_IF_ERROR(LockExisting(settings));
  WEFT_RETURN_IF_ERROR(Make(settings.region_dir, kPrivateMode, "--region-dir"));
  WEFT_RETURN_IF_ERROR(LockExisting(settings));
  for (const fs::path& socket : settings.sockets) {
    WEFT_RETURN_IF_ERROR(Make(socket.parent_path(), kOpenMode, "--socket"));
  }
  return absl::OkStatus();
}

bool Directories::Expect(const fs::path& path) {
  if (!IsMissing(path)) return false;
  new_contents_.push_back(path);
  return true;
}

void Directories::Keep() {
  new_directories_.clear();
  new_contents_.clear();
}

absl::Status Directories::Make(const fs::path& directory, mode_t mode, const char* flag) {
  if (!IsMissing(directory)) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(Make(directory.parent_path(), kOpenMode, flag));
  if (mkdir(directory.c_str(), mode) != 0) {
    return errno == EEXIST ? absl::OkStatus() : Unusable(directory, flag);
  }
  new_directories_.push_back(directory);
  return chmod(directory.c_str(), mode) == 0 ? absl::OkStatus() : Unusable(directory, flag);
}

absl::Status Directories::Lock(const fs::path& directory, const char* flag, UniqueFd& lock) {
  if (lock.valid()) return absl::OkStatus();
  lock.Reset(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || access(directory.c_str(), W_OK) != 0) return Unusable(directory, flag);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
  if (errno != EWOULDBLOCK) return Unusable(directory, flag);
  Keep();  // Even a directory that we have just made is now the other gateway's.
  return absl::FailedPreconditionError(absl::StrCat("another gateway is already using ",
                                                    directory.string(),
                                                    ": stop it, or choose another ", flag));
}

}  // namespace weft::weftd
