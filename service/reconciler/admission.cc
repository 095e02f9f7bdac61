#include "service/reconciler/admission.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "dataplane/base/check.h"
#include "service/manifest/access.h"
#include "service/text/annotate.h"

namespace weft::reconciler {
namespace {

using resources::Kind;
using Stamps = ManagedResources::Stamps;

// Whether those who could get in before still can.
enum class Continuity : uint8_t { kNobodyBefore, kKept, kBroken, kUnknown };

Continuity OfSecret(ManagedResources& managed, const ctl::Declaration& wanted) {
  const std::string& path = wanted.name.kind->secret_path;
  if (!wanted.Knows(path)) return Continuity::kUnknown;
  const absl::StatusOr<bool> same = ctl::HasDeclaredSecret(managed, wanted);
  if (!same.ok()) return Continuity::kUnknown;
  if (!*same) return Continuity::kBroken;
  return ctl::GetString(*wanted.resource, path).empty() ? Continuity::kNobodyBefore
                                                        : Continuity::kKept;
}

Continuity OfDomain(ManagedResources& managed, const v1::Domain& has,
                    const ctl::Declaration* wanted) {
  if (!has.token_set() && has.user_ids().empty()) return Continuity::kNobodyBefore;
  if (wanted == nullptr) return Continuity::kBroken;
  const auto& ids = dynamic_cast<const v1::Domain&>(*wanted->resource).user_ids();
  if (std::ranges::find_first_of(ids, has.user_ids()) != ids.end()) return Continuity::kKept;
  if (!has.user_ids().empty() && !wanted->Knows("user_ids")) return Continuity::kUnknown;
  return has.token_set() ? OfSecret(managed, *wanted) : Continuity::kBroken;
}

bool AllDomainsChangeHands(ManagedResources& managed, const Stamps& stamps,
                           const Revision& wanted) {
  bool any = false;
  for (const auto& [name, stamp] : stamps) {
    if (stamp.kind != Kind::kDomain || stamp.removed) continue;
    const absl::StatusOr<resources::Resource> has = managed.provisioner().Get(stamp.kind, name);
    if (!has.ok()) return false;
    const Continuity continuity = OfDomain(managed, std::get<v1::Domain>(*has), wanted.Find(name));
    if (continuity == Continuity::kKept || continuity == Continuity::kUnknown) return false;
    any |= continuity == Continuity::kBroken;
  }
  return any;
}

// Returns what is declared, and the managed parents that it needs. To drop only a parent is a
// mistake, which CheckParentsStay reports, and a mistake closes nothing.
std::set<std::string> NamesToKeep(const Stamps& stamps, const Revision& wanted) {
  std::set<std::string> names;
  for (const ctl::Declaration& each : wanted.declarations()) {
    std::string name = each.name.Full();
    do {
      names.insert(name);
      name = std::string(resources::ParentName(name));
    } while (stamps.contains(name));
  }
  return names;
}

bool IsMarked(const Stamps& stamps, const std::string& name) {
  const auto found = stamps.find(name);
  return found != stamps.end() && found->second.removed;
}

}  // namespace

absl::Status NoticeHandOver(ManagedResources& managed, const std::string& fabric,
                            const Revision& wanted) {
  const std::string name = resources::ChildName("", Kind::kFabric, fabric);
  const Stamps stamps = managed.StampsOf(fabric);
  const ctl::Declaration* declared = wanted.Find(name);
  if (declared == nullptr || !stamps.contains(name) || IsMarked(stamps, name)) {
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(const resources::Resource has,
                        managed.provisioner().Get(Kind::kFabric, name));
  // If the fabric has a secret and the declared one cannot be read yet, the answer waits for it.
  const Continuity secret = OfSecret(managed, *declared);
  const bool may_be_new = secret == Continuity::kBroken || (secret == Continuity::kUnknown &&
                                                            std::get<v1::Fabric>(has).secret_set());
  if (!may_be_new || !AllDomainsChangeHands(managed, stamps, wanted)) return absl::OkStatus();
  spdlog::warn("fabric {} is closed: none of its tokens and user ids is declared any more", fabric);
  return managed.SetRemoved(Kind::kFabric, name, true);
}

absl::StatusOr<bool> MakeWayForNewTenant(ManagedResources& managed, const std::string& fabric,
                                         const Revision& wanted) {
  const std::string name = resources::ChildName("", Kind::kFabric, fabric);
  const ctl::Declaration* declared = wanted.Find(name);
  if (declared == nullptr || !IsMarked(managed.StampsOf(fabric), name)) return false;
  const Continuity secret = OfSecret(managed, *declared);
  if (secret == Continuity::kKept || secret == Continuity::kUnknown) return false;
  if (const absl::Status status = managed.DeleteByForce(Kind::kFabric, name); !status.ok()) {
    return text::Annotate("cannot delete the former fabric " + fabric + ": ", status);
  }
  spdlog::warn(
      "fabric {} is declared for another tenant, since it does not have the former one's secret: "
      "the former one's programs are detached, and its retained regions are set aside",
      fabric);
  return true;
}

absl::Status FollowAdmission(ManagedResources& managed, const std::string& fabric,
                             const Revision& wanted) {
  const Stamps stamps = managed.StampsOf(fabric);
  const std::set<std::string> kept = NamesToKeep(stamps, wanted);
  absl::Status status;
  for (const auto& [name, stamp] : stamps) {
    const std::string parent(resources::ParentName(name));
    const bool goes_with_parent = stamps.contains(parent) && !kept.contains(parent);
    if (kept.contains(name) || stamp.removed || goes_with_parent) continue;
    status.Update(managed.SetRemoved(stamp.kind, name, true));
  }

  // Until its secret shows whose it is, a removed fabric takes nothing from the new declarations.
  const std::string fabric_name = resources::ChildName("", Kind::kFabric, fabric);
  if (IsMarked(stamps, fabric_name)) {
    const ctl::Declaration* declared = wanted.Find(fabric_name);
    if (declared == nullptr || OfSecret(managed, *declared) != Continuity::kKept) return status;
  }
  for (const ctl::Declaration& each : wanted.declarations()) {
    status.Update(ctl::TakeAccessAway(managed, each));
  }
  // Children go first, so that nothing opens before all that it holds is as it should be.
  for (auto each = stamps.rbegin(); each != stamps.rend(); ++each) {
    const ctl::Declaration* declared = wanted.Find(each->first);
    if (!each->second.removed || declared == nullptr || !declared->fault.ok()) continue;
    status.Update(managed.SetRemoved(each->second.kind, each->first, false));
  }
  return status;
}

}  // namespace weft::reconciler
