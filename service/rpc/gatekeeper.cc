#include "service/rpc/gatekeeper.h"

#include <grpcpp/server_context.h>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/peering/caller_address.h"
#include "service/rpc/answer_mark.h"
#include "service/rpc/authentication.h"
#include "service/security/audit_log.h"
#include "service/text/quote.h"

namespace weft::rpc {
namespace {

using security::Role;
using security::User;

absl::Status Denial(const User& user, const Intent& intent) {
  return absl::PermissionDeniedError(absl::StrCat(
      "user ", text::Quote(user.name), " (", RoleName(user.role),
      user.fabric.empty() ? "" : " of fabric " + user.fabric, ") may not call ", intent.method,
      intent.resource.empty() ? "" : " on " + text::Quote(intent.resource)));
}

}  // namespace

absl::Status Gatekeeper::Run(grpc::ServerContext& context, const Intent& intent, const Work& work) {
  WEFT_ASSIGN_OR_RETURN(const User user, Identify(context));
  absl::Status status =
      user.May(intent.right, intent.resource) ? RunWithinLimit(user, work) : Denial(user, intent);
  if (intent.changes) {
    audit_.Write({.user = user.name,
                  .role = RoleName(user.role),
                  .address = peering::CallerAddress(context.peer()),
                  .method = intent.method,
                  .resource = intent.resource,
                  .detail = intent.detail,
                  .code = status.code()});
  }
  if (absl::IsUnavailable(status)) context.AddTrailingMetadata(kAnswerMark, "1");
  return status;
}

absl::Status Gatekeeper::CheckStill(const grpc::ServerContext& context, const User& user) const {
  WEFT_ASSIGN_OR_RETURN(const User now, Identify(context));
  if (now == user) return absl::OkStatus();
  return absl::PermissionDeniedError("the user's role has changed: call again");
}

absl::StatusOr<User> Gatekeeper::Identify(const grpc::ServerContext& context) const {
  if (credentials_ == nullptr) return User{.name = "anonymous", .role = Role::kAdmin};
  return Authenticate(*credentials_, context);
}

absl::Status Gatekeeper::RunWithinLimit(const User& user, const Work& work) {
  if (user.role == Role::kAdmin) return work(user);
  std::unique_lock lock(mutex_);
  size_t& calls = calls_by_user_[user.name];
  if (calls >= kMaxCallsPerUser) {
    return absl::ResourceExhaustedError(
        absl::StrCat("user ", text::Quote(user.name), " has ", kMaxCallsPerUser,
                     " calls and watches in progress, which is the limit: end one"));
  }
  ++calls;
  lock.unlock();
  absl::Status status = work(user);
  lock.lock();
  if (--calls == 0) calls_by_user_.erase(user.name);
  return status;
}

}  // namespace weft::rpc
