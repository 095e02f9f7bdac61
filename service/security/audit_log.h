// One line of JSON for each change that was made or refused.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

namespace weft::security {

// A record has no place for a field's value, so a secret cannot reach the log.
struct AuditRecord {
  std::string user;
  std::string role;
  std::string address;  // This is the caller's address.
  std::string method;
  std::string resource;
  std::string detail;  // An update, for one, names its fields here.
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
