#include "service/rpc/gatekeeper.h"

#include <grpcpp/server_context.h>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "service/calls/answer_mark.h"
#include "service/peering/caller_address.h"
#include "service/resources/model/names.h"
#include "service/resources/sharing/shared_resources.h"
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

JobKind KindOfJob(const Intent& intent) {
  if (intent.right == security::Right::kView) return JobKind::kQuick;
  // An update can take rights away too.
  for (const char* verb : {"Cancel", "Delete", "Detach", "Update"}) {
    if (intent.method.starts_with(verb)) return JobKind::kWithdrawal;
  }
  return JobKind::kSlow;
}

}  // namespace

absl::Status Gatekeeper::Run(grpc::ServerContext& context, const Intent& intent, const Work& work) {
  WEFT_ASSIGN_OR_RETURN(const User user, Identify(context));
  absl::Status status = user.May(intent.right, intent.resource) ? RunInTurn(user, intent, work)
                                                                : Denial(user, intent);
  if (intent.changes) {
    audit_.Write({.user = user.name,
                  .role = RoleName(user.role),
                  .address = peering::CallerAddress(context.peer()),
                  .method = intent.method,
                  .resource = intent.resource,
                  .detail = intent.detail,
                  .code = status.code()});
  }
  if (absl::IsUnavailable(status) || absl::IsCancelled(status)) {
    context.AddTrailingMetadata(calls::kAnswerMark, "1");
  }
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

absl::Status Gatekeeper::RunInTurn(const User& user, const Intent& intent, const Work& work) {
  const bool is_admin = user.role == Role::kAdmin;
  const absl::StatusOr<FabricInfo> fabric =
      lookup_.FindFabric(is_admin ? resources::Shorten(intent.resource).fabric : user.fabric);
  const TenantId concerned = fabric.ok() ? fabric->id : kNodeTenant;
  // Administrators have places of their own, but without TLS tenants call as administrators too.
  const TenantId payer = is_admin && credentials_ != nullptr ? kNodeTenant : concerned;
  const JobKind kind = KindOfJob(intent);
  const bool withdraws = kind == JobKind::kWithdrawal;
  const bool fabric_pays = payer != kNodeTenant && !withdraws;

  Amounts wanted;
  wanted[Shared::kCalls] = fabric_pays ? 1 : 0;
  wanted[Shared::kWatches] = intent.method.starts_with("Watch") ? 1 : 0;
  WEFT_ASSIGN_OR_RETURN(const Holding places, shared_.Take(payer, wanted));
  const Work in_turn = [&](const User& caller) {
    // Whatever a fabric does, an administrator can still look at it and take its access away.
    this_job::ContinueAs(is_admin && kind != JobKind::kSlow ? kNodeTenant : concerned, kind);
    return work(caller);
  };
  return is_admin && fabric_pays ? in_turn(user) : RunWithinUsersLimit(user, withdraws, in_turn);
}

absl::Status Gatekeeper::RunWithinUsersLimit(const User& user, bool withdraws, const Work& work) {
  const size_t limit = user.role == Role::kAdmin ? kMaxCallsPerAdministrator : kMaxCallsPerUser;
  std::unique_lock lock(mutex_);
  const auto calls = calls_.try_emplace({user.name, withdraws}).first;
  if (calls->second >= limit) {
    return absl::ResourceExhaustedError(
        absl::StrCat("user ", text::Quote(user.name), " has ", limit,
                     " calls and watches in progress, which is the limit: end one"));
  }
  ++calls->second;
  lock.unlock();
  absl::Status status = work(user);
  lock.lock();
  if (--calls->second == 0) calls_.erase(calls);
  return status;
}

}  // namespace weft::rpc
