#include "service/weftd/saved_atomics.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "dataplane/base/system_error.h"

namespace weft::weftd {
namespace {

constexpr std::string_view kConsequence = "atomics that were under way fail with outcome_unknown";

// It need not be synced or renamed into place: a file that is cut short fails its checksum.
Status WriteFile(const std::string& path, std::string_view bytes) {
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!fd.valid()) return SystemError("creating " + path);
  while (!bytes.empty()) {
    const ssize_t written = write(fd.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return SystemError("writing " + path);
    if (written > 0) bytes.remove_prefix(written);
  }
  return {};
}

}  // namespace

Status LoadAtomicSessions(const std::filesystem::path& file, Poller& poller) {
  std::ostringstream saved;
  saved << std::ifstream(file, std::ios::binary).rdbuf();
  if (unlink(file.c_str()) != 0) {
    return errno == ENOENT ? Status() : SystemError("removing " + file.string());
  }
  // Nor may a power failure bring it back.
  const UniqueFd directory(open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory.valid() || (fsync(directory.get()) != 0 && errno != EINVAL)) {
    return SystemError("removing " + file.string());
  }
  if (const Status restored = poller.RestoreAtomicSessions(saved.view()); !restored.ok()) {
    spdlog::warn("ignoring {}, as {}: {}", file.string(), restored.message(), kConsequence);
  }
  return {};
}

void SaveAtomicSessions(const std::filesystem::path& file, Poller& poller) {
  const std::string sessions = poller.SaveAtomicSessions();
  if (sessions.empty()) return;
  if (const Status written = WriteFile(file, sessions); !written.ok()) {
    spdlog::warn("{}: {}", written.message(), kConsequence);
  }
}

}  // namespace weft::weftd
