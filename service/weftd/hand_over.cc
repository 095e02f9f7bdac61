#include "service/weftd/hand_over.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/formats/upgrade_step.h"

namespace weft::weftd {
namespace {

struct SavedPart {
  const char* file;
  std::string (Node::*save)();
  Status (Node::*restore)(std::string_view);
  const char* consequence;  // The log says this if the part is lost.
};

constexpr SavedPart kParts[] = {
    {"atomics.sessions", &Node::SaveAtomicSessions, &Node::RestoreAtomicSessions,
     "atomics that were under way fail with outcome_unknown"},
    {"undelivered.messages", &Node::SaveUndelivered, &Node::RestoreUndelivered,
     "the last messages of programs that have ended may be lost"},
};

Status SyncDirectory(const std::filesystem::path& path) {
  const UniqueFd directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.valid() && (fsync(directory.get()) == 0 || errno == EINVAL)) return {};
  return SystemError("syncing " + path.string());
}

// The file need not be renamed into place, because one that is cut short fails its checksum.
Status WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!fd.valid()) return SystemError("creating " + path.string());
  while (!bytes.empty()) {
    const ssize_t written = write(fd.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return SystemError("writing " + path.string());
    if (written > 0) bytes.remove_prefix(written);
  }
  if (fsync(fd.get()) != 0 && errno != EINVAL) return SystemError("writing " + path.string());
  return SyncDirectory(path.parent_path());
}

}  // namespace

Status TakeOver(const std::filesystem::path& state_dir, Node& node) {
  for (const SavedPart& part : kParts) {
    const std::filesystem::path file = state_dir / part.file;
    std::ostringstream saved;
    saved << std::ifstream(file, std::ios::binary).rdbuf();
    if (unlink(file.c_str()) != 0) {
      if (errno == ENOENT) continue;
      return SystemError("removing " + file.string());
    }
    // The removal is synced, so that a power failure cannot bring the file back.
    WEFT_RETURN_IF_ERROR(SyncDirectory(state_dir));
    if (const Status restored = (node.*part.restore)(saved.view()); !restored.ok()) {
      spdlog::warn("ignoring {}, as {}: {}", file.string(), restored.message(), part.consequence);
      if (restored.code() == ErrorCode::kNotSupported) spdlog::warn(kUpgradeStep);
    }
  }
  return {};
}

void HandOver(const std::filesystem::path& state_dir, Node& node) {
  for (const SavedPart& part : kParts) {
    const std::string saved = (node.*part.save)();
    if (saved.empty()) continue;
    if (const Status written = WriteFile(state_dir / part.file, saved); !written.ok()) {
      spdlog::warn("{}: {}", written.message(), part.consequence);
    }
  }
}

}  // namespace weft::weftd
