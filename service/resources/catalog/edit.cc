#include "service/resources/catalog/edit.h"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

// `scope` is a fabric or a domain.
ShareConfig ShareOf(const Entry& scope) {
  const QuotaUsage limits = DescribeQuota(scope);
  return {.fabric = scope.fabric().fabric_id,
          .domain = Shorten(scope.name).domain,
          .weight = limits.weight,
          .max_bytes_per_second = limits.max_bytes_per_second};
}

bool HasShare(const Entry& entry) {
  return entry.kind() == Kind::kFabric || entry.kind() == Kind::kDomain;
}

// Tells the poller, and the programs that map the region.
void ShowGeneration(const Entry& entry) {
  const v1::Region& region = entry.region();
  entry.signs->generation = region.generation();
  entry.memory->SetStamp(StampOf(region.generation(), IsReadable(region)));
}

absl::Status DeletedMeanwhile(const Entry& entry) {
  return Error(kAborted, "the parent of ", Describe(entry.name), " was deleted meanwhile");
}

}  // namespace

FabricId FabricIdOf(const std::string& fabric) {
  return std::max<FabricId>(1, XXH3_64bits(fabric.data(), fabric.size()));
}

Edit::Edit(Catalog& catalog, Scope scope) : catalog_(catalog) {
  if (scope == Scope::kProvisioning) {
    provisioning_lock_ = std::unique_lock(catalog.provisioning_mutex);
  }
  lock_ = std::unique_lock(catalog.mutex);
}

Edit::~Edit() {
  lock_.unlock();
  if (provisioning_lock_) provisioning_lock_.unlock();
  withdrawals_.clear();
  if (!withdrawing_endpoints_.empty()) {
    const std::lock_guard lock(catalog_.mutex);
    for (const EndpointId id : withdrawing_endpoints_) catalog_.withdrawing_endpoints.erase(id);
    catalog_.endpoints_withdrawn.NotifyAll();
  }
  if (revocations_.empty()) return;
  const std::lock_guard lock(catalog_.revocation_mutex);
  if (!catalog_.on_revoked) return;
  for (const Revocation& revocation : revocations_) catalog_.on_revoked(revocation);
}

void Edit::AwaitAtEnd(Dataplane::Withdrawal withdrawal) {
  withdrawals_.push_back(std::move(withdrawal));
}

absl::Status Edit::Claim(const EntryPtr& entry, Quota quota) {
  const Kind kind = entry->kind();
  Catalog::Table& table = catalog_.table(kind);
  if (const auto taken = table.find(entry->name); taken != table.end()) {
    if (taken->second->live()) {
      return Error(kAlreadyExists, Describe(entry->name), " already exists");
    }
    // A retry must not be told that its own first try has succeeded, or has failed.
    const bool retry = !entry->request_id.empty() && entry->request_id == taken->second->request_id;
    return Error(retry ? kAborted : kAlreadyExists, Describe(entry->name),
                 " is being created by another call");
  }
  if (kind == Kind::kFabric) {
    entry->fabric_id = FabricIdOf(Shorten(entry->name).fabric);
    if (const auto [other, added] = catalog_.fabrics_by_id.emplace(entry->fabric_id, entry);
        !added) {
      return Error(kAlreadyExists, "the name hashes to the id of ", Describe(other->second->name),
                   ": choose another");
    }
  } else {
    WEFT_ASSIGN_OR_RETURN(entry->parent,
                          catalog_.FindToUse(ParentKind(kind), ParentName(entry->name)));
    if (entry->parent->ephemeral() && !entry->ephemeral()) {
      return Error(kFailedPrecondition, Describe(entry->parent->name),
                   " is temporary, so nothing can be provisioned in it");
    }
    const FabricId fabric = entry->fabric().fabric_id;
    const Amounts footprint = FootprintOf(*entry, entry->resource);
    if (quota == Quota::kEnforced) {
      WEFT_RETURN_IF_ERROR(CheckQuotas(catalog_, *entry, UsageOf(*entry)));
      WEFT_RETURN_IF_ERROR(CheckLockable(catalog_, *entry, UsageOf(*entry).registered_bytes));
      WEFT_RETURN_IF_ERROR(catalog_.shared->Change(entry->holding, fabric, footprint));
    } else {
      catalog_.shared->Force(entry->holding, fabric, footprint);
    }
    Charge(*entry, UsageOf(*entry));
  }
  table.emplace(entry->name, entry);
  entry->stage = Entry::Stage::kClaimed;
  if (kind == Kind::kRegion && entry->ephemeral()) {
    catalog_.attachments.at(entry->handles.attachment).regions.insert(entry->name);
  }
  return absl::OkStatus();
}

absl::Status Edit::Enlarge(Entry& region, uint64_t size) {
  if (region.stage != Entry::Stage::kClaimed) return DeletedMeanwhile(region);
  const Usage more{.registered_bytes = size - region.usage.registered_bytes};
  WEFT_RETURN_IF_ERROR(CheckQuotas(catalog_, region, more));
  WEFT_RETURN_IF_ERROR(CheckLockable(catalog_, region, size));
  v1::Region larger = region.region();
  larger.set_size_bytes(size);
  WEFT_RETURN_IF_ERROR(catalog_.shared->Change(region.holding, region.fabric().fabric_id,
                                               FootprintOf(region, larger)));
  Charge(region, more);
  std::get<v1::Region>(region.resource).set_size_bytes(size);
  return absl::OkStatus();
}

absl::Status Edit::Commit(const EntryPtr& entry) {
  if (entry->stage != Entry::Stage::kClaimed) return DeletedMeanwhile(*entry);
  // The store comes last because it is the one step whose undoing could fail.
  absl::Status status = Serve(entry);
  if (status.ok()) status = Save(*entry, entry->resource, entry->handles);
  if (!status.ok()) {
    Remove(entry);
    return status;
  }
  Publish(*entry);
  return absl::OkStatus();
}

void Edit::Publish(Entry& entry) {
  entry.stage = Entry::Stage::kLive;
  Announce(entry, nullptr);
}

absl::Status Edit::Save(const Entry& entry, const Resource& resource, const Handles& handles) {
  const Record record{entry.name, Serialize(resource), entry.request_id, handles};
  if (entry.ephemeral()) return catalog_.reservations->Put(record);
  WEFT_CHECK(provisioning_lock_.owns_lock());
  lock_.unlock();
  absl::Status status = catalog_.store->Put(record);
  lock_.lock();
  return status;
}

absl::Status Edit::Revise(const EntryPtr& entry, Resource resource, const Handles& handles) {
  if (entry->parent != nullptr) {
    WEFT_RETURN_IF_ERROR(catalog_.shared->Change(entry->holding, entry->fabric().fabric_id,
                                                 FootprintOf(*entry, resource)));
  }
  if (absl::Status saved = Save(*entry, resource, handles); !saved.ok()) {
    Recount(*entry);
    return saved;
  }
  return Apply(entry, std::move(resource), handles);
}

void Edit::Recount(Entry& entry) {
  if (entry.parent == nullptr || entry.stage == Entry::Stage::kRemoved) return;
  catalog_.shared->Force(entry.holding, entry.fabric().fabric_id,
                         FootprintOf(entry, entry.resource));
}

absl::Status Edit::Apply(const EntryPtr& entry, Resource resource, const Handles& handles) {
  const auto* fabric = std::get_if<v1::Fabric>(&resource);
  // Peers that proved the old secret must prove the new one, and old keys must stop working.
  if (fabric != nullptr ? fabric->secret() != std::get<v1::Fabric>(entry->resource).secret()
                        : handles.write_key != entry->handles.write_key) {
    Withdraw(*entry);
  }
  const Resource before = std::exchange(entry->resource, std::move(resource));
  entry->handles = handles;
  Recount(*entry);
  if (entry->kind() == Kind::kTransfer && !IsRunningTransfer(*entry)) Refund(*entry, entry->usage);
  absl::Status status;
  if (entry->kind() != Kind::kRegion || !entry->served) {
    status = Serve(entry);
  } else if (entry->memory != nullptr) {
    AwaitAtEnd(
        catalog_.dataplane->SetRegionReadable(handles.write_key, IsReadable(entry->region())));
    // Only now, or a reader could learn a generation whose fill has yet to begin.
    ShowGeneration(*entry);
  }
  Announce(*entry, &before);
  return status;
}

absl::Status Edit::Serve(const EntryPtr& entry) {
  const Handles& handles = entry->handles;
  if (HasShare(*entry)) catalog_.dataplane->SetShare(ShareOf(*entry));
  if (entry->kind() == Kind::kFabric) {
    const FabricInfo info = catalog_.DescribeFabric(*entry);
    const auto& fabric = std::get<v1::Fabric>(entry->resource);
    FabricConfig config{info.id, info.name, info.peer_timeout, info.restart_grace,
                        LinkPolicyOf(fabric)};
    config.secret = info.secret;
    config.receive_queue = {fabric.preposted_buffers(), fabric.buffer_groups()};
    catalog_.dataplane->SetFabric(config);
    catalog_.shared->SetFabric(info.id, info.name, DescribeQuota(*entry));
    catalog_.profiles.SetFabric(info.id, info.name, fabric.profile());
    entry->served = true;
    return absl::OkStatus();
  }
  if (entry->kind() != Kind::kRegion) return absl::OkStatus();
  const FabricId fabric = entry->fabric().fabric_id;
  if (entry->memory != nullptr) {
    entry->signs = std::make_shared<FillSigns>();
    ShowGeneration(*entry);
    WEFT_RETURN_IF_ERROR(ToCanonical(catalog_.dataplane->AddRegion(
        {.fabric = fabric,
         .domain = Shorten(entry->name).domain,
         .read_key = handles.read_key,
         .write_key = handles.write_key,
         .mapping = ShareMapping(entry->memory),
         .size = entry->memory->size(),
         .guarded = entry->memory->retained(),
         .readable = IsReadable(entry->region()),
         .peers_may_read = entry->region().fabric_access() != v1::ACCESS_NONE,
         .fills = entry->signs})));
    entry->memory->SetLiveKey(handles.write_key);
  } else if (entry->ephemeral() || entry->awaited) {
    catalog_.dataplane->ReserveRegion(fabric, handles.read_key, handles.write_key);
  } else {
    return absl::OkStatus();
  }
  entry->served = true;
  catalog_.regions_by_key[handles.read_key] = entry;
  catalog_.regions_by_key[handles.write_key] = entry;
  return absl::OkStatus();
}

void Edit::Withdraw(Entry& entry) {
  if (!std::exchange(entry.served, false)) return;
  if (entry.kind() == Kind::kFabric) {
    AwaitAtEnd(catalog_.dataplane->RemoveFabric(entry.fabric_id));
    return;
  }
  if (entry.memory != nullptr) entry.memory->SetLiveKey(0);
  AwaitAtEnd(catalog_.dataplane->RemoveRegion(entry.handles.write_key));
  catalog_.regions_by_key.erase(entry.handles.read_key);
  catalog_.regions_by_key.erase(entry.handles.write_key);
}

void Edit::DropMemory(Entry& region) {
  region.awaited.reset();
  Withdraw(region);
  if (region.memory == nullptr) return;
  released_.push_back(std::exchange(region.memory, nullptr));
}

absl::Status Edit::Delete(const EntryPtr& entry, Disposal disposal) {
  if (!entry->ephemeral()) {
    WEFT_CHECK(provisioning_lock_.owns_lock());
    catalog_.being_deleted = entry->name;
    lock_.unlock();
    absl::Status erased = catalog_.store->Erase(entry->name, disposal);
    lock_.lock();
    catalog_.being_deleted.clear();
    if (!erased.ok()) return erased;
  }
  const std::string reason = Describe(entry->name) + " was deleted";
  const std::vector<AttachmentId> attachments = catalog_.AttachmentsWithin(*entry);
  std::vector<EntryPtr> doomed = catalog_.Descendants(*entry);
  doomed.push_back(entry);
  for (const EntryPtr& each : doomed) {
    if (const std::optional<Opening>& opening = each->opening) {
      revocations_.push_back({opening->attachment, opening->id, reason});
    }
    Remove(each);
  }
  for (const AttachmentId id : attachments) RevokeAttachment(id, reason);
  return absl::OkStatus();
}

void Edit::Remove(const EntryPtr& entry) {
  released_.push_back(entry);
  const bool was_live = entry->live();
  EndOpening(*entry);
  if (entry->kind() == Kind::kRegion) {
    DropMemory(*entry);
    if (entry->ephemeral()) {
      catalog_.attachments.at(entry->handles.attachment).regions.erase(entry->name);
      if (was_live) EraseReservation(entry->name);
    }
  } else if (entry->kind() == Kind::kFabric) {
    Withdraw(*entry);
    catalog_.fabrics_by_id.erase(entry->fabric_id);
    catalog_.profiles.RemoveFabric(entry->fabric_id);
    catalog_.shared->RemoveFabric(entry->fabric_id);
  }
  if (HasShare(*entry)) {
    catalog_.dataplane->RemoveShare(entry->fabric().fabric_id, Shorten(entry->name).domain);
  }
  Refund(*entry, entry->usage);
  entry->holding = {};
  entry->stage = Entry::Stage::kRemoved;
  if (was_live) Announce(*entry, &entry->resource);
  catalog_.table(entry->kind()).erase(entry->name);
}

void Edit::AddOpening(const EntryPtr& endpoint, Opening opening) {
  catalog_.endpoints_by_id[opening.id] = endpoint;
  catalog_.attachments.at(opening.attachment).endpoints.insert(opening.id);
  if (opening.uplink != nullptr) {
    catalog_.profiles.AddEndpoint(endpoint->fabric().fabric_id, opening.id, opening.uplink);
  }
  opening.pod = catalog_.attachments.at(opening.attachment).pod;
  endpoint->opening = std::move(opening);
  if (endpoint->live()) {
    Announce(*endpoint, &endpoint->resource);
  } else {
    Publish(*endpoint);
  }
}

void Edit::CloseOpening(const EntryPtr& endpoint) {
  if (endpoint->ephemeral()) {
    Remove(endpoint);
  } else {
    EndOpening(*endpoint);
    Announce(*endpoint, &endpoint->resource);
  }
}

void Edit::EndOpening(Entry& endpoint) {
  if (!endpoint.opening) return;
  const EndpointInfo info = DescribeOpening(endpoint);
  endpoint.opening.reset();
  AwaitAtEnd(catalog_.dataplane->RemoveEndpoint(info.id));
  catalog_.withdrawing_endpoints.insert(info.id);
  withdrawing_endpoints_.push_back(info.id);
  RefundOpening(catalog_, endpoint, info.id);
  catalog_.endpoints_by_id.erase(info.id);
  catalog_.attachments.at(info.attachment).endpoints.erase(info.id);
  EraseReservation(endpoint.name);
  if (info.uplink == nullptr) return;
  if (catalog_.on_endpoint_closed) catalog_.on_endpoint_closed(info);
  catalog_.profiles.RemoveEndpoint(info.fabric, info.id);
  released_.push_back(info.uplink);
}

void Edit::RemoveAttachment(AttachmentId id) {
  const auto found = catalog_.attachments.find(id);
  if (found == catalog_.attachments.end()) return;
  const Attachment held = found->second;
  // Endpoints go first: what they still have to relay may refer to the regions.
  for (const EndpointId endpoint : held.endpoints) {
    CloseOpening(EntryPtr(catalog_.endpoints_by_id.at(endpoint)));
  }
  for (const std::string& region : held.regions) {
    Remove(EntryPtr(catalog_.table(Kind::kRegion).at(region)));
  }
  catalog_.attachments.erase(found);
  EraseReservation(AttachmentRecordName(id));
}

void Edit::RevokeAttachment(AttachmentId id, const std::string& reason) {
  for (const EndpointId endpoint : catalog_.attachments.at(id).endpoints) {
    revocations_.push_back({id, endpoint, reason});
  }
  RemoveAttachment(id);
  revocations_.push_back({id, 0, reason});
}

void Edit::EraseReservation(const std::string& name) {
  // Letting go cannot be refused. The next process frees what nobody resumes.
  if (const absl::Status status = catalog_.reservations->Erase(name); !status.ok()) {
    spdlog::warn("the reservation of {} stays on disk: {}", name, MessageOf(status));
  }
}

void Edit::Announce(const Entry& entry, const Resource* before) {
  std::shared_ptr<const Resource> shown;
  for (const std::weak_ptr<Watch>& weak : catalog_.watches) {
    const std::shared_ptr<Watch> watch = weak.lock();
    if (watch == nullptr) continue;
    const bool was_covered = before != nullptr && watch->Covers(*before);
    const bool is_covered = entry.live() && watch->Covers(entry.resource);
    if (!was_covered && !is_covered) continue;
    if (shown == nullptr) shown = std::make_shared<const Resource>(catalog_.Show(entry));
    const Change::Type present = was_covered ? Change::Type::kUpdated : Change::Type::kCreated;
    watch->Push({is_covered ? present : Change::Type::kDeleted, shown});
  }
}

ClaimGuard::~ClaimGuard() {
  Edit edit(catalog_);
  if (entry_->stage == Entry::Stage::kClaimed) edit.Remove(entry_);
}

void DrawKeys(Handles& handles) {
  handles.read_key = RandomId();
  handles.write_key = RandomId();
}

}  // namespace weft::resources
