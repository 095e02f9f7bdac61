#include "service/security/audit_log.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "dataplane/base/unique_fd.h"
#include "service/text/quote.h"

namespace weft::security {
namespace {

// No valid name is this long.
constexpr size_t kMaxValueBytes = 512;

// The file is opened for each line, so that it can be rotated by renaming it.
UniqueFd OpenToAppend(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600));
}

std::string Format(const AuditRecord& record) {
  nlohmann::ordered_json line = {{"version", 1}};
  const auto add = [&line](const char* key, std::string_view value) {
    line[key] = text::Printable(value.substr(0, kMaxValueBytes));
  };
  add("time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()));
  add("user", record.user);
  add("role", record.role);
  add("address", record.address);
  add("method", record.method);
  add("resource", record.resource);
  if (!record.detail.empty()) add("detail", record.detail);
  add("code", absl::StatusCodeToString(record.code));
  return line.dump();
}

bool Append(const std::string& path, const std::string& line) {
  const UniqueFd file = OpenToAppend(path);
  if (!file.valid()) return false;
  const off_t before = lseek(file.get(), 0, SEEK_END);
  const ssize_t written = write(file.get(), line.data(), line.size());
  if (written == std::ssize(line)) return true;
  // Half a line would spoil the next one too.
  if (written > 0 && ftruncate(file.get(), before) == 0) errno = ENOSPC;
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AuditLog>> AuditLog::Open(std::string path) {
  if (!path.empty() && !OpenToAppend(path).valid()) {
    return absl::ErrnoToStatus(errno, "cannot append to --audit-log " + text::Printable(path));
  }
  return std::unique_ptr<AuditLog>(new AuditLog(std::move(path)));
}

void AuditLog::Write(const AuditRecord& record) {
  const std::lock_guard lock(mutex_);
  const std::string line = Format(record);
  if (!path_.empty()) {
    if (Append(path_, line + "\n")) return;
    const std::string cause = std::generic_category().message(errno);
    spdlog::error("cannot append to {}: {}", text::Printable(path_), cause);
  }
  const std::shared_ptr<spdlog::logger> logger = spdlog::default_logger()->clone("audit");
  logger->set_level(spdlog::level::info);
  logger->info("audit {}", line);
}

}  // namespace weft::security
