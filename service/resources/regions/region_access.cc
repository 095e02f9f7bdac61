// The part of ResourceManager that decides who gets a region's keys.
#include "dataplane/base/check.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/management.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/region_handover.h"
#include "service/resources/regions/regions.h"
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

absl::StatusOr<OpenedRegion> OpenByPolicy(const Entry& region, bool same_domain) {
  const v1::Region& settings = region.region();
  const Access access =
      FromProto(same_domain ? settings.domain_access() : settings.fabric_access());
  if (access == Access::kNone) {
    return Error(kPermissionDenied, Describe(region.name), " may not be opened from here: its ",
                 same_domain ? "domain_access" : "fabric_access", " is none");
  }
  WEFT_RETURN_IF_ERROR(CheckHasMemory(region));
  WEFT_RETURN_IF_ERROR(CheckWhole(region));
  return OpenWith(region, access);
}

absl::StatusOr<EntryPtr> ClaimDestination(Edit& edit, const ShortName& name,
                                          const FillRequest& request, Requester requester) {
  v1::Region wanted;
  wanted.set_size_bytes(request.size);
  wanted.set_retain(true);
  WEFT_RETURN_IF_ERROR(SetTraits(request.inherited, wanted));
  WEFT_RETURN_IF_ERROR(SetTraits(request.required, wanted));
  WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(FullName(Kind::kRegion, name), wanted));
  std::get<v1::Region>(made).set_state(v1::Region::STATE_FILLING);
  std::get<v1::Region>(made).set_generation(1);
  auto region = std::make_shared<Entry>(std::move(made));
  region->request_id =
      (requester == Requester::kPeer ? kUnfinishedCopy : "fill-") + HexId(request.fill_id);
  region->handles.fill_id = request.fill_id;
  region->fill = Fill{.made_region = true};
  WEFT_RETURN_IF_ERROR(edit.Claim(region));
  return region;
}

absl::Status CheckDestination(const Entry& entry, const FillRequest& request, Requester requester) {
  const v1::Region& region = entry.region();
  if (requester == Requester::kPeer && region.fabric_access() != v1::ACCESS_READ_WRITE &&
      !entry.request_id.starts_with(kUnfinishedCopy)) {
    return Error(kPermissionDenied, Describe(region.name()),
                 " may not be written from another node: its fabric_access is not read-write");
  }
  if (region.size_bytes() != request.size) {
    return Error(kFailedPrecondition, Describe(region.name()), " has ", region.size_bytes(),
                 " bytes and the source has ", request.size,
                 ": delete it, or copy to another name");
  }
  v1::Region wanted = region;
  WEFT_RETURN_IF_ERROR(SetTraits(request.required, wanted));
  if (TraitsOf(wanted) == TraitsOf(region)) return absl::OkStatus();
  return Error(kFailedPrecondition, Describe(region.name()),
               " exists with other access or labels than those asked for: update it first");
}

}  // namespace
}  // namespace resources

using resources::Edit;
using resources::EntryPtr;

absl::StatusOr<OpenedRegion> ResourceManager::OpenRegion(AttachmentId attachment,
                                                         std::string_view name) {
  const std::lock_guard lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const ShortName found, NameWithin(*catalog_, attachment, name));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, resources::FindRegion(*catalog_, found));
  WEFT_RETURN_IF_ERROR(CheckWithinReach(*catalog_, attachment, region->kind(), found));
  const bool same_domain = region->parent == catalog_->attachments.at(attachment).domain;
  WEFT_ASSIGN_OR_RETURN(OpenedRegion opened, resources::OpenByPolicy(*region, same_domain));
  if (same_domain && opened.access == Access::kReadWrite) {
    WEFT_ASSIGN_OR_RETURN(opened.memory, region->memory->Share());
  }
  return opened;
}

absl::Status ResourceManager::ResumeMapping(AttachmentId attachment, std::string_view name,
                                            RegionKey key, int memory) {
  std::unique_lock lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const ShortName found, NameWithin(*catalog_, attachment, name));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, resources::FindRegion(*catalog_, found));
  if (region->parent != catalog_->attachments.at(attachment).domain) {
    return resources::NotFound(region->name);
  }
  lock.unlock();
  OfferMemory(*catalog_, region, memory);
  lock.lock();
  // A program's own region may have yet to be presented, and then its key must do.
  const bool same_memory =
      region->memory != nullptr ? region->memory->IsSameFile(memory) : region->ephemeral();
  if (same_memory && key == region->handles.write_key) return absl::OkStatus();
  return absl::NotFoundError(resources::Describe(region->name) +
                             " was replaced, or its keys have changed");
}

absl::StatusOr<OpenedRegion> ResourceManager::OpenRegion(const ShortName& name,
                                                         Requester requester) {
  const std::lock_guard lock(catalog_->mutex);
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, resources::FindRegion(*catalog_, name));
  if (requester == Requester::kPeer) {
    return resources::OpenByPolicy(*region, /*same_domain=*/false);
  }
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  WEFT_RETURN_IF_ERROR(CheckWhole(*region));
  return resources::OpenWith(*region, Access::kReadWrite);
}

absl::StatusOr<OpenedRegion> ResourceManager::BeginFill(const ShortName& name,
                                                        const FillRequest& request,
                                                        Requester requester) {
  using resources::Filler;
  if (request.fill_id == 0) {
    return resources::BadField("fill_id", "use a random number other than 0");
  }
  const Filler filler = requester == Requester::kPeer ? Filler::kPeer : Filler::kTransfer;
  const auto check = [&](const resources::Entry& entry) {
    return resources::CheckDestination(entry, request, requester);
  };
  EntryPtr region;
  bool claimed = false;
  {
    Edit edit(*catalog_);
    absl::StatusOr<EntryPtr> found = resources::FindRegion(*catalog_, name);
    claimed = absl::IsNotFound(found.status());
    if (claimed) found = resources::ClaimDestination(edit, name, request, requester);
    WEFT_ASSIGN_OR_RETURN(region, std::move(found));
    if (!claimed) WEFT_RETURN_IF_ERROR(check(*region));
  }
  WEFT_RETURN_IF_ERROR(claimed
                           ? AllocateRegion(*catalog_, region)
                           : StartFill(*catalog_, region, request.fill_id, filler, check).status());
  const std::lock_guard lock(catalog_->mutex);
  if (claimed && region->handles.fill_id == request.fill_id) {
    NoteFill(*catalog_, region, {.made_region = true}, filler);
  }
  if (region->handles.fill_id != request.fill_id) {
    return absl::FailedPreconditionError(resources::Describe(region->name) +
                                         " was taken over by another writer");
  }
  return resources::OpenWith(*region, Access::kReadWrite);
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
  const auto held =
      std::make_shared<std::pair<std::shared_ptr<const void>, std::shared_ptr<const void>>>(
          region->memory, region->fill ? region->fill->at_work : nullptr);
  return RegionView{
      {held, &region->memory->mapping()}, region->memory->size(), region->memory->retained()};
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
