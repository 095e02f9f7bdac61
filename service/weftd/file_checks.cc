#include "service/weftd/file_checks.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/reconciler/check.h"
#include "service/text/quote.h"

namespace weft::weftd {
namespace {

namespace fs = std::filesystem;

absl::Status Unfit(const char* flag, const fs::path& path, const char* why) {
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", text::Quote(path.string()), why));
}

// The gateway makes the directories that are missing.
absl::Status CheckDirectory(const char* flag, fs::path path) {
  std::error_code ignored;
  while (path.has_relative_path() && !fs::exists(path, ignored)) path = path.parent_path();
  if (path.empty() || fs::is_directory(path, ignored)) return absl::OkStatus();
  return Unfit(flag, path, " is not a directory");
}

absl::Status CheckSocket(const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_socket(path, ignored)) {
    return Unfit("--socket", path, " is there, and is not a socket");
  }
  return CheckDirectory("--socket", path.parent_path());
}

absl::Status CheckAuditLog(const Settings& settings) {
  const fs::path& path = settings.audit_log;
  if (path.empty()) return absl::OkStatus();
  std::error_code error;
  if (fs::is_directory(path, error)) return Unfit("--audit-log", path, " is a directory");
  const fs::path parent = path.parent_path();
  if (parent == settings.state_dir || fs::is_directory(parent, error) ||
      error == std::errc::permission_denied) {
    return absl::OkStatus();
  }
  return Unfit("--audit-log", parent, " is not a directory");
}

}  // namespace

absl::Status CheckFiles(const Settings& settings) {
  WEFT_RETURN_IF_ERROR(CheckDirectory("--state-dir", settings.state_dir));
  WEFT_RETURN_IF_ERROR(CheckDirectory("--region-dir", settings.region_dir));
  WEFT_RETURN_IF_ERROR(CheckDirectory("--pod-dir", settings.pod_dir));
  for (const fs::path& socket : settings.sockets) WEFT_RETURN_IF_ERROR(CheckSocket(socket));
  WEFT_RETURN_IF_ERROR(CheckAuditLog(settings));
  return settings.manifest_dir.empty() ? absl::OkStatus() : CheckManifests(settings.manifest_dir);
}

}  // namespace weft::weftd
