#include "service/attach/lock_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "absl/strings/str_cat.h"
#include "dataplane/base/system_error.h"

namespace weft::attach {

namespace fs = std::filesystem;

Result<LockFiles> LockFiles::Open(fs::path directory) {
  const std::string what = "creating " + directory.string();
  if (mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) return SystemError(what);
  return LockFiles(std::move(directory));
}

Result<UniqueFd> LockFiles::CreateLocked(AttachmentId id) const {
  // The descriptor is read-only, so that the client cannot fill our disk through it.
  UniqueFd fd(open(PathOf(id).c_str(), O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400));
  if (!fd.valid()) return SystemError("the gateway cannot create a lock file");
  struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
  if (fcntl(fd.get(), F_OFD_SETLK, &lock) == 0) return fd;
  Status failure = SystemError("the gateway cannot lock a file in its state directory");
  Remove(id);
  return failure;
}

bool LockFiles::IsLocked(AttachmentId id) const {
  // A failure to look, as when descriptors run out, must not declare a live client dead.
  const UniqueFd fd(open(PathOf(id).c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return errno != ENOENT;
  struct flock probe = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return fcntl(fd.get(), F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
}

void LockFiles::Remove(AttachmentId id) const { unlink(PathOf(id).c_str()); }

void LockFiles::RemoveAllBut(std::span<const AttachmentId> kept) const {
  std::set<fs::path> paths;
  for (const AttachmentId id : kept) paths.insert(PathOf(id));
  std::error_code error;
  for (fs::directory_iterator file(directory_, error), end; file != end; file.increment(error)) {
    if (file->path().extension() == ".lock" && !paths.contains(file->path())) {
      unlink(file->path().c_str());
    }
  }
}

fs::path LockFiles::PathOf(AttachmentId id) const {
  return directory_ / absl::StrCat(absl::Hex(id, absl::kZeroPad16), ".lock");
}

}  // namespace weft::attach
