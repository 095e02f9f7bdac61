// Every call of GatewayService goes through here: who is it, may they, and what came of it.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/security/access_list.h"

namespace grpc {
class ServerContext;
}  // namespace grpc

namespace weft {

namespace security {
class AuditLog;
class Credentials;
}  // namespace security

namespace rpc {

struct Intent {
  security::Right right = security::Right::kAdminister;
  std::string method;
  // This is a full name or a pattern as the caller gave it, or empty for the node.
  std::string resource;
  bool changes = false;  // A call that changes something goes to the audit log.
  std::string detail;    // This goes to the audit log, so it never holds a field's value.
};

// Thread-safe.
class Gatekeeper {
 public:
  using Work = std::function<absl::Status(const security::User&)>;

  // A user may have this many calls, and as many again that take access away.
  static constexpr size_t kMaxCallsPerUser = 64;
  static constexpr size_t kMaxCallsPerAdministrator = 1024;

  // Without `credentials` there is no TLS, and every caller is an administrator.
  Gatekeeper(const security::Credentials* credentials, security::AuditLog& audit,
             const resources::Lookup& lookup, SharedResources& shared)
      : credentials_(credentials), audit_(audit), lookup_(lookup), shared_(shared) {}

  // Runs `work` if the caller may and has a place for it, as a job of the fabric that it concerns.
  absl::Status Run(grpc::ServerContext& context, const Intent& intent, const Work& work);

  // Streams call this from time to time. It fails once the access file has dropped or changed the
  // user.
  absl::Status CheckStill(const grpc::ServerContext& context, const security::User& user) const;

 private:
  absl::StatusOr<security::User> Identify(const grpc::ServerContext& context) const;
  absl::Status RunInTurn(const security::User& user, const Intent& intent, const Work& work);
  absl::Status RunWithinUsersLimit(const security::User& user, bool withdraws, const Work& work);

  const security::Credentials* const credentials_;
  security::AuditLog& audit_;
  const resources::Lookup& lookup_;
  SharedResources& shared_;
  std::mutex mutex_;
  // Calls are counted by the user's name, and by whether they take access away.
  std::map<std::pair<std::string, bool>, size_t> calls_;
};

}  // namespace rpc
}  // namespace weft
