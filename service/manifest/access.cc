#include "service/manifest/access.h"

#include <algorithm>
#include <string>
#include <vector>

#include "dataplane/base/check.h"
#include "service/text/annotate.h"
#include "weft/v1/resources.pb.h"

namespace weft::ctl {
namespace {

using Paths = std::vector<std::string>;

absl::StatusOr<bool> WouldChange(PlanTarget& target, const Declaration& wanted,
                                 const Message& current, const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const MessagePtr after, target.Update(wanted.name, *wanted.resource, {path},
                                                              "", Effect::kValidateOnly));
  return GetString(*after, "etag") != GetString(current, "etag");
}

// With --dev, a domain that has neither a token nor user ids admits everybody. So its first user id
// shuts people out, and the order leaves no moment in which it has neither.
Paths NarrowerPaths(const v1::Domain& has, const v1::Domain& wants, bool knows_token) {
  const bool keeps_a_token = knows_token ? !wants.token().empty() : has.token_set();
  const bool drops_user = std::ranges::any_of(
      has.user_ids(), [&](uint32_t id) { return std::ranges::count(wants.user_ids(), id) == 0; });
  const bool names_first_user = has.user_ids().empty() && !keeps_a_token;
  Paths paths = {"token"};
  if (drops_user || names_first_user) {
    paths.insert(keeps_a_token ? paths.end() : paths.begin(), "user_ids");
  }
  if (wants.closed()) paths.insert(paths.begin(), "closed");
  return paths;
}

Paths NarrowerPaths(const v1::Region& has, const v1::Region& wants) {
  const auto is_less = [](v1::Access wanted, v1::Access current) {
    return wanted != v1::ACCESS_UNSPECIFIED && wanted < current;
  };
  Paths paths;
  if (is_less(wants.domain_access(), has.domain_access())) paths.emplace_back("domain_access");
  if (is_less(wants.fabric_access(), has.fabric_access())) paths.emplace_back("fabric_access");
  return paths;
}

// Returns the settings that take access away if they differ at all.
Paths NarrowerPaths(const Message& has, const Declaration& wanted) {
  const Message& wants = *wanted.resource;
  if (const auto* domain = dynamic_cast<const v1::Domain*>(&has)) {
    return NarrowerPaths(*domain, dynamic_cast<const v1::Domain&>(wants), wanted.Knows("token"));
  }
  if (const auto* region = dynamic_cast<const v1::Region*>(&has)) {
    return NarrowerPaths(*region, dynamic_cast<const v1::Region&>(wants));
  }
  return {"secret"};
}

absl::Status Narrow(PlanTarget& target, const Declaration& wanted, const std::string& path,
                    MessagePtr& current) {
  WEFT_ASSIGN_OR_RETURN(const bool differs, WouldChange(target, wanted, *current, path));
  if (!differs) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(current,
                        target.Update(wanted.name, *wanted.resource, {path}, "", Effect::kReal));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> HasDeclaredSecret(PlanTarget& target, const Declaration& wanted) {
  WEFT_ASSIGN_OR_RETURN(const MessagePtr current, target.Get(wanted.name));
  WEFT_ASSIGN_OR_RETURN(const bool differs,
                        WouldChange(target, wanted, *current, wanted.name.kind->secret_path));
  return !differs;
}

absl::Status TakeAccessAway(PlanTarget& target, const Declaration& wanted) {
  if (wanted.name.kind == &EndpointKind()) return absl::OkStatus();
  absl::StatusOr<MessagePtr> current = target.Get(wanted.name);
  absl::Status status = current.status();
  // What is missing gives no access, and what somebody else made is not ours to change.
  if (absl::IsNotFound(status) || absl::IsAlreadyExists(status)) return absl::OkStatus();
  for (const std::string& path : status.ok() ? NarrowerPaths(**current, wanted) : Paths()) {
    if (wanted.Knows(path)) status.Update(Narrow(target, wanted, path, *current));
  }
  return status.ok() ? status : text::Annotate(wanted.Context(), status);
}

}  // namespace weft::ctl
