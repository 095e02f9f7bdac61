#include "service/kubelet/pod_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <charconv>
#include <optional>
#include <set>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"

namespace weft::kubelet {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kOuterMode = 0755;
constexpr mode_t kGateMode = 0750;
constexpr mode_t kAllocationMode = 0775;
constexpr mode_t kPodFileMode = 0640;
constexpr std::string_view kPodSuffix = ".pod";
// Things get their names last, so that the gateway never meets one that is half made.
constexpr char kDraftDirectory[] = ".new-directory";
constexpr char kDraftFile[] = ".new-file";

std::string NameOf(const AllocationId& id) { return Concat(id.device, ".", id.serial); }

std::optional<AllocationId> ParseName(std::string_view name) {
  const size_t dot = name.find('.');
  if (dot == 0 || dot == std::string_view::npos) return std::nullopt;
  AllocationId id{.device = std::string(name.substr(0, dot))};
  std::from_chars(name.data() + dot + 1, name.data() + name.size(), id.serial);
  if (NameOf(id) != name) return std::nullopt;
  return id;
}

// An owner needs no capability to give a file to its own group.
Status ShareWithGroup(const fs::path& path, mode_t mode) {
  const std::string what = "setting the group and mode of " + path.string();
  if (chown(path.c_str(), static_cast<uid_t>(-1), getegid()) != 0 ||
      chmod(path.c_str(), mode) != 0) {
    return SystemError(what);
  }
  return {};
}

Status MakeDirectory(const fs::path& path, mode_t mode) {
  const std::string what = "creating " + path.string();
  if (mkdir(path.c_str(), mode) == 0) return ShareWithGroup(path, mode);
  return errno == EEXIST ? Status() : SystemError(what);
}

}  // namespace

fs::path PodDirectory::PathOf(const AllocationId& id) const { return path_ / NameOf(id); }

fs::path PodDirectory::PodFileOf(const AllocationId& id) const {
  return path_ / Concat(NameOf(id), kPodSuffix);
}

Result<std::map<AllocationId, bool>> PodDirectory::List() const {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator file(path_, error), end; file != end; file.increment(error)) {
    names.insert(file->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return SystemError("listing " + path_.string(), error.value());
  }
  std::map<AllocationId, bool> allocations;
  for (const std::string& name : names) {
    if (const std::optional<AllocationId> id = ParseName(name)) {
      allocations[*id] = names.contains(Concat(name, kPodSuffix));
    }
  }
  return allocations;
}

PodName PodDirectory::ReadPod(const AllocationId& id) const {
  const UniqueFd file(open(PodFileOf(id).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 512> bytes{};
  const ssize_t size = file.valid() ? read(file.get(), bytes.data(), bytes.size()) : 0;
  if (size <= 0 || bytes[size - 1] != '\n') return {};
  return PodName::Parse(std::string_view(bytes.data(), size - 1)).value_or(PodName());
}

Result<UniqueFd> PodDirectory::Claim() const {
  WEFT_RETURN_IF_ERROR(MakeDirectory(path_.parent_path(), kOuterMode));
  WEFT_RETURN_IF_ERROR(MakeDirectory(path_, kGateMode));
  const std::string what = "locking " + path_.string();
  UniqueFd lock(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError(what);
    return Status(ErrorCode::kBusy, "another device plugin is using " + path_.string());
  }
  WEFT_RETURN_IF_ERROR(ShareWithGroup(path_, kGateMode));
  return lock;
}

Status PodDirectory::Create(const AllocationId& id) const {
  const fs::path draft = path_ / kDraftDirectory;
  const fs::path path = PathOf(id);
  const std::string what = "creating " + path.string();
  rmdir(draft.c_str());
  WEFT_RETURN_IF_ERROR(MakeDirectory(draft, kAllocationMode));
  return rename(draft.c_str(), path.c_str()) == 0 ? Status() : SystemError(what);
}

Status PodDirectory::Adopt(const AllocationId& id) const {
  return ShareWithGroup(PathOf(id), kAllocationMode);
}

// The file is not synced, because a name that a power cut loses is looked up again.
Status PodDirectory::WritePod(const AllocationId& id, const PodName& pod) const {
  const fs::path draft = path_ / kDraftFile;
  const fs::path path = PodFileOf(id);
  const std::string what = "writing " + path.string();
  const std::string line = pod.ToString() + "\n";
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kPodFileMode));
  if (!file.valid()) return SystemError(what);
  errno = ENOSPC;  // A short write sets no errno, and means that the disk is full.
  if (write(file.get(), line.data(), line.size()) != std::ssize(line)) return SystemError(what);
  WEFT_RETURN_IF_ERROR(ShareWithGroup(draft, kPodFileMode));
  return rename(draft.c_str(), path.c_str()) == 0 ? Status() : SystemError(what);
}

Status PodDirectory::Remove(const AllocationId& id) const {
  std::error_code error;
  fs::remove(PodFileOf(id), error);
  if (!error) fs::remove_all(PathOf(id), error);
  return error ? SystemError("removing " + PathOf(id).string(), error.value()) : Status();
}

}  // namespace weft::kubelet
