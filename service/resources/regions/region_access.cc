#include "service/resources/regions/region_access.h"

#include "dataplane/base/check.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/regions/region_fills.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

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

// Each term only rises, so the sum stands still only if all of them do.
std::optional<uint64_t> CountChanges(const Entry& region) {
  if (region.ephemeral() || region.signs == nullptr || region.memory->IsShared()) {
    return std::nullopt;
  }
  return region.region().generation() + region.memory->times_shared() + region.signs->other_writes;
}

}  // namespace

absl::StatusOr<OpenedRegion> RegionAccess::OpenRegion(const ShortName& name,
                                                      Requester requester) const {
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, catalog_.FindChecked(Kind::kRegion, name));
  if (requester == Requester::kPeer) return OpenByPolicy(*region, /*same_domain=*/false);
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  WEFT_RETURN_IF_ERROR(CheckWhole(*region));
  return OpenWith(*region, Access::kReadWrite);
}

absl::StatusOr<OpenedRegion> RegionAccess::BeginFill(const ShortName& name,
                                                     const FillRequest& request,
                                                     Requester requester) {
  if (request.fill_id == 0) {
    return BadField("fill_id", "use a random number other than 0");
  }
  const Filler filler = requester == Requester::kPeer ? Filler::kPeer : Filler::kTransfer;
  const auto check = [&](const Entry& entry) {
    return CheckDestination(entry, request, requester);
  };
  EntryPtr region;
  bool claimed = false;
  {
    Edit edit(editor_);
    absl::StatusOr<EntryPtr> found = catalog_.FindChecked(Kind::kRegion, name);
    claimed = absl::IsNotFound(found.status());
    if (claimed) found = ClaimDestination(edit, name, request, requester);
    WEFT_ASSIGN_OR_RETURN(region, std::move(found));
    if (!claimed) WEFT_RETURN_IF_ERROR(check(*region));
  }
  WEFT_RETURN_IF_ERROR(claimed ? allocator_.Allocate(region)
                               : fills_.Start(region, request.fill_id, filler, check).status());
  const auto lock = editor_.Lock();
  if (claimed && region->handles.fill_id == request.fill_id) {
    fills_.Note(region, {.made_region = true}, filler);
  }
  if (region->handles.fill_id != request.fill_id) {
    return absl::FailedPreconditionError(Describe(region->name) +
                                         " was taken over by another writer");
  }
  OpenedRegion opened = OpenWith(*region, Access::kReadWrite);
  opened.was_incomplete = region->fill && !region->fill->made_region &&
                          region->fill->earlier_state == v1::Region::STATE_INCOMPLETE;
  return opened;
}

absl::Status RegionAccess::EndFill(const ShortName& name, uint64_t fill_id, FillOutcome outcome) {
  std::unique_lock lock = editor_.Lock();
  const absl::StatusOr<EntryPtr> region = catalog_.FindChecked(Kind::kRegion, name);
  lock.unlock();
  if (absl::IsNotFound(region.status()) && outcome == FillOutcome::kUntouched) {
    return absl::OkStatus();
  }
  return region.ok() ? fills_.Finish(*region, fill_id, outcome) : region.status();
}

absl::StatusOr<RegionView> RegionAccess::ViewRegion(const ShortName& name, RegionKey key) const {
  const auto lock = editor_.Lock();
  WEFT_ASSIGN_OR_RETURN(const EntryPtr region, catalog_.FindChecked(Kind::kRegion, name));
  if (key != region->handles.read_key && key != region->handles.write_key) {
    return absl::NotFoundError(Describe(region->name) + " was replaced, or its keys have changed");
  }
  WEFT_RETURN_IF_ERROR(CheckHasMemory(*region));
  if (region->region().state() == v1::Region::STATE_MEMORY_LOST) return CheckWhole(*region);
  const auto held =
      std::make_shared<std::pair<std::shared_ptr<const void>, std::shared_ptr<const void>>>(
          region->memory, region->fill ? region->fill->at_work : nullptr);
  const RegionMemory& memory = *region->memory;
  return RegionView{.mapping = {held, &memory.mapping()},
                    .size = memory.size(),
                    .guarded = memory.retained(),
                    .on_disk = memory.retained() && allocator_.pool()->on_disk(),
                    .changes = CountChanges(*region)};
}

void RegionAccess::ReportRegionFaulted(RegionKey key) {
  std::unique_lock lock = editor_.Lock();
  const EntryPtr region = served_.FindRegion(key);
  if (region == nullptr) return;
  std::shared_ptr<RegionMemory> memory = region->memory;
  lock.unlock();
  allocator_.ReplaceLostMemory(region, std::move(memory), "its file lost pages");
}

}  // namespace weft::resources
