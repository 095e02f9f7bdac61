// The part of ResourceManager that decides who gets a region's keys.
#include "dataplane/base/check.h"
#include "service/resources/conversions.h"
#include "service/resources/edit.h"
#include "service/resources/errors.h"
#include "service/resources/management.h"
#include "service/resources/regions.h"
#include "service/resources/resource_manager.h"

namespace weft {
namespace resources {
namespace {

using enum absl::StatusCode;

absl::StatusOr<EntryPtr> FindRegion(const Catalog& catalog, const ShortName& name) {
  const std::string full_name = FullName(Kind::kRegion, name);
  WEFT_RETURN_IF_ERROR(CheckName("name", Kind::kRegion, full_name));
  return catalog.Find(Kind::kRegion, full_name);
}

RegionGrant MakeGrant(const Entry& region, Access access) {
  return {.name = Shorten(region.name),
          .fabric = region.fabric().fabric_id,
          .key = access == Access::kReadWrite ? region.handles.write_key : region.handles.read_key,
          .size = region.region().size_bytes(),
          .access = access};
}

absl::StatusOr<RegionGrant> GrantByPolicy(const Entry& region, bool same_domain) {
  const v1::Region& settings = region.region();
  const Access access =
      FromProto(same_domain ? settings.domain_access() : settings.fabric_access());
  if (access == Access::kNone) {
    return Error(kPermissionDenied, Describe(region.name), " may not be opened from here: its ",
                 same_domain ? "domain_access" : "fabric_access", " is none");
  }
  WEFT_RETURN_IF_ERROR(CheckHasMemory(region));
  if (!IsReadable(settings)) return CheckWhole(region);
  return MakeGrant(region, access);
}

// Claims the destination of a transfer if it is missing, and otherwise checks that it will do.
absl::StatusOr<EntryPtr> FindOrClaimDestination(Catalog& catalog, const ShortName& name,
                                                uint64_t size, uint64_t fill_id,
                                                Requester requester, bool& claimed) {
  Edit edit(catalog);
  absl::StatusOr<EntryPtr> found = FindRegion(catalog, name);
  claimed = absl::IsNotFound(found.status());
  if (claimed) {
    v1::Region wanted;
    wanted.set_size_bytes(size);
    wanted.set_retain(true);
    WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(FullName(Kind::kRegion, name), wanted));
    std::get<v1::Region>(made).set_state(v1::Region::STATE_FILLING);
    auto region = std::make_shared<Entry>(std::move(made));
    region->request_id = "fill-" + HexId(fill_id);
    region->handles.fill_id = fill_id;
    region->fill.made_region = true;
    WEFT_RETURN_IF_ERROR(edit.Claim(region));
    return region;
  }
  if (!found.ok()) return found;
  const v1::Region& region = (*found)->region();
  if (requester == Requester::kPeer && region.fabric_access() != v1::ACCESS_READ_WRITE) {
    return Error(kPermissionDenied, Describe(region.name()),
                 " may not be written from another node: its fabric_access is not read-write");
  }
  if (region.size_bytes() != size) {
    return Error(kFailedPrecondition, Describe(region.name()), " has ", region.size_bytes(),
                 " bytes and the source has ", size, ": delete it, or copy to another name");
  }
  return found;
}

}  // namespace
}  // namespace resources

using resources::Edit;
using resources::EntryPtr;

absl::StatusOr<RegionGrant> ResourceManager::OpenRegion(AttachmentId attachment,
                                                        std::string_view name) {
  Edit edit(*catalog_);
  WEFT_ASSIGN_OR_RETURN(const ShortName found, NameWithin(*catalog_, attachment, name));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, resources::FindRegion(*catalog_, found));
  WEFT_RETURN_IF_ERROR(CheckWithinReach(*catalog_, attachment, region->kind(), found));
  const bool same_domain = region->parent == catalog_->attachments.at(attachment).domain;
  WEFT_ASSIGN_OR_RETURN(RegionGrant grant, resources::GrantByPolicy(*region, same_domain));
  if (grant.access != Access::kReadWrite) return grant;
  if (same_domain) {
    WEFT_ASSIGN_OR_RETURN(grant.memory, region->memory->Share());
  }
  // From here on its bytes are what programs make of them. memory_lost_time still tells.
  if (region->region().state() == v1::Region::STATE_MEMORY_LOST) {
    std::get<v1::Region>(region->resource).set_state(v1::Region::STATE_READY);
    edit.Announce(*region, &region->resource);
  }
  return grant;
}

absl::StatusOr<RegionGrant> ResourceManager::OpenRegion(const ShortName& name,
                                                        Requester requester) {
  const std::lock_guard lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, resources::FindRegion(*catalog_, name));
  if (requester == Requester::kPeer) {
    return resources::GrantByPolicy(*region, /*same_domain=*/false);
  }
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  WEFT_RETURN_IF_ERROR(CheckWhole(*region));
  return resources::MakeGrant(*region, Access::kReadWrite);
}

absl::StatusOr<RegionGrant> ResourceManager::BeginFill(const ShortName& name, uint64_t size,
                                                       uint64_t fill_id, Requester requester) {
  if (fill_id == 0) return resources::BadField("fill_id", "use a random number other than 0");
  bool claimed = false;
  WEFT_ASSIGN_OR_RETURN(
      const EntryPtr region,
      resources::FindOrClaimDestination(*catalog_, name, size, fill_id, requester, claimed));
  WEFT_RETURN_IF_ERROR(claimed
                           ? AllocateRegion(*catalog_, region)
                           : StartFill(*catalog_, region, fill_id, /*exclusive=*/false).status());
  const std::lock_guard lock(catalog_->mutex);
  if (region->handles.fill_id != fill_id) {
    return absl::FailedPreconditionError(resources::Describe(region->name) +
                                         " was taken over by another writer");
  }
  return resources::MakeGrant(*region, Access::kReadWrite);
}

absl::Status ResourceManager::EndFill(const ShortName& name, uint64_t fill_id,
                                      FillOutcome outcome) {
  std::unique_lock lock(catalog_->mutex);
  const absl::StatusOr<EntryPtr> region = resources::FindRegion(*catalog_, name);
  lock.unlock();
  if (absl::IsNotFound(region.status()) && outcome == FillOutcome::kUntouched) {
    return absl::OkStatus();
  }
  return region.ok() ? FinishFill(*catalog_, *region, fill_id, outcome) : region.status();
}

absl::StatusOr<RegionView> ResourceManager::ViewRegion(const ShortName& name, RegionKey key) const {
  const std::lock_guard lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, resources::FindRegion(*catalog_, name));
  if (key != region->handles.read_key && key != region->handles.write_key) {
    return absl::NotFoundError(resources::Describe(region->name) +
                               " was replaced, or its keys have changed");
  }
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  if (region->region().state() == v1::Region::STATE_MEMORY_LOST) return CheckWhole(*region);
  return RegionView{ShareMapping(region->memory), region->memory->size(),
                    region->memory->retained()};
}

void ResourceManager::ReportRegionFaulted(RegionKey key) {
  std::unique_lock lock(catalog_->mutex);
  const auto found = catalog_->regions_by_key.find(key);
  if (found == catalog_->regions_by_key.end()) return;
  const EntryPtr region = found->second;
  std::shared_ptr<resources::RegionMemory> memory = region->memory;
  lock.unlock();
  ReplaceLostMemory(*catalog_, region, std::move(memory), "its file lost pages");
}

}  // namespace weft
