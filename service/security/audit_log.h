// One line of JSON for each change that was made or refused.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

namespace weft::security {

// It has no place for a field's value, so none for a secret.
struct AuditRecord {
  std::string user;
  std::string role;
  std::string address;  // The caller's.
  std::string method;
  std::string resource;
  std::string detail;  // Such as the fields that an update names.
  absl::StatusCode code = absl::StatusCode::kOk;
};

// Thread-safe.
class AuditLog {
 public:
  // With an empty `path`, the lines go to the gateway's log, whatever its level.
  static absl::StatusOr<std::unique_ptr<AuditLog>> Open(std::string path);

  // A line that the file cannot take goes to the gateway's log.
  void Write(const AuditRecord& record);

 private:
  explicit AuditLog(std::string path) : path_(std::move(path)) {}

  const std::string path_;
  std::mutex mutex_;
};

}  // namespace weft::security
