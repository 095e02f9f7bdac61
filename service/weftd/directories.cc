#include "service/weftd/directories.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"

namespace weft::weftd {
namespace {

namespace fs = std::filesystem;

// Clients of any user must reach a socket in these. The files that hold secrets are private.
constexpr mode_t kOpenMode = 0755;
constexpr mode_t kPrivateMode = 0700;

// This covers a gateway that has been killed, or has yet to notice its signal.
constexpr std::chrono::seconds kWaitForAny{1};
constexpr std::chrono::seconds kWaitForStopping{30};

// A gateway that is stopping says so by a record lock on the directory, beside its flock.
struct flock RecordLock(short type) {
  return {.l_type = type, .l_whence = SEEK_SET};
}

bool HolderIsStopping(int directory) {
  struct flock wanted = RecordLock(F_WRLCK);
  return fcntl(directory, F_OFD_GETLK, &wanted) == 0 && wanted.l_type != F_UNLCK;
}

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

void Directories::AnnounceStopping() {
  const struct flock stopping = RecordLock(F_RDLCK);
  for (const UniqueFd* directory : {&state_lock_, &region_lock_}) {
    if (directory->valid()) fcntl(directory->get(), F_OFD_SETLK, &stopping);
  }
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
  const Instant began = Now();
  for (bool stopping = false; flock(lock.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) return Unusable(directory, flag);
    had_predecessor_ = true;
    Keep();  // Even a directory that we have just made is now the other gateway's.
    if (!stopping && HolderIsStopping(lock.get())) {
      stopping = true;
      spdlog::info("waiting for the gateway that is stopping in {}", directory.string());
    }
    if (Now() - began > (stopping ? kWaitForStopping : kWaitForAny)) {
      lock.Reset();
      return absl::FailedPreconditionError(
          absl::StrCat("another gateway is ", stopping ? "still stopping in " : "already using ",
                       directory.string(), ": stop it, or choose another ", flag));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return absl::OkStatus();
}

}  // namespace weft::weftd
