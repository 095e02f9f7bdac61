#include "service/reconciler/pruning.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/text/annotate.h"

namespace weft::reconciler {
namespace {

using resources::Kind;

// The gateway does not know who holds a region's key, so anybody who could counts as a user.
std::string DescribeUseOfRegion(const resources::Provisioner& provisioner, const std::string& name,
                                const std::set<std::string>& attached_domains) {
  const absl::StatusOr<resources::Resource> region = provisioner.Get(Kind::kRegion, name);
  if (!region.ok()) return "";
  const bool is_shared = std::get<v1::Region>(*region).fabric_access() != v1::ACCESS_NONE;
  const std::string fabric = resources::Shorten(name).fabric;
  for (const std::string& domain : attached_domains) {
    if (is_shared ? resources::Shorten(domain).fabric == fabric
                  : domain == resources::ParentName(name)) {
      return "may be open in a program of " + resources::Describe(domain);
    }
  }
  for (const v1::Transfer& transfer : provisioner.ListRunningTransfers()) {
    if (resources::Shorten(transfer.name()).fabric == fabric) {
      return "may be in use by " + resources::Describe(transfer.name());
    }
  }
  return "";
}

}  // namespace

Leftovers Prune(ManagedResources& managed, const ManagedResources::Stamps& removed) {
  Leftovers leftovers;
  // A child's name sorts after its parent's, so going backwards deletes children first.
  for (auto each = removed.rbegin(); each != removed.rend(); ++each) {
    const std::string& name = each->first;
    const Kind kind = each->second.kind;
    const std::set<std::string> attached = managed.provisioner().ListAttachedDomains();
    const std::string parent(resources::ParentName(name));
    std::string use;
    if (attached.contains(name)) {
      use = "has a program attached";
    } else if (removed.contains(parent) && attached.contains(parent)) {
      use = "stays with its domain";  // Its programs may have yet to open it.
    } else if (kind == Kind::kRegion) {
      use = DescribeUseOfRegion(managed.provisioner(), name, attached);
    }
    if (!use.empty()) {
      leftovers.uses.push_back(resources::Describe(name) + " " + use);
      continue;
    }
    const absl::Status status = managed.DeleteIfUnused(kind, name);
    if (absl::IsFailedPrecondition(status)) {
      leftovers.uses.emplace_back(status.message());
    } else if (!status.ok()) {
      leftovers.failure.Update(
          text::Annotate("cannot delete " + resources::Describe(name) + ": ", status));
    }
  }
  std::ranges::reverse(leftovers.uses);
  return leftovers;
}

absl::Status CheckParentsStay(const ManagedResources::Stamps& managed, const Revision& revision) {
  for (const ctl::Declaration& each : revision.declarations()) {
    if (each.name.kind->depth == 1) continue;
    const ctl::ResourceName parent = each.name.Parent();
    if (managed.contains(parent.Full()) && !revision.Declares(parent.Full())) {
      return absl::InvalidArgumentError(
          absl::StrCat(each.place, ": ", each.name.Described(), " is in ", parent.Described(),
                       ", which has left the manifests: keep both, or remove both"));
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::reconciler
