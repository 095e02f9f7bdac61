#include "service/resources/catalog/edit.h"

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/endpoint_ids.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

absl::Status DeletedMeanwhile(const Entry& entry) {
  return Error(kAborted, "the parent of ", Describe(entry.name), " was deleted meanwhile");
}

}  // namespace

void Editor::OnRevoked(std::function<void(const Revocation&)> handler) {
  const std::lock_guard lock(revocation_mutex_);
  on_revoked_ = std::move(handler);
}

void Editor::OnEndpointClosed(std::function<void(const EndpointInfo&)> handler) {
  const std::lock_guard lock(mutex_);
  on_endpoint_closed_ = std::move(handler);
}

void Editor::AwaitWithdrawal(EndpointId id) {
  std::unique_lock lock(mutex_);
  endpoints_withdrawn_.Wait(lock, [&] { return !withdrawing_endpoints_.contains(id); });
}

Edit::Edit(Editor& editor, Scope scope) : editor_(editor), tables_(editor.tables_) {
  if (scope == Scope::kProvisioning) {
    provisioning_lock_ = std::unique_lock(editor.provisioning_mutex_);
  }
  lock_ = editor.Lock();
}

Edit::~Edit() {
  lock_.unlock();
  if (provisioning_lock_) provisioning_lock_.unlock();
  withdrawals_.clear();
  if (!withdrawing_endpoints_.empty()) {
    const auto lock = editor_.Lock();
    for (const EndpointId id : withdrawing_endpoints_) editor_.withdrawing_endpoints_.erase(id);
    editor_.endpoints_withdrawn_.NotifyAll();
  }
  if (revocations_.empty()) return;
  const std::lock_guard lock(editor_.revocation_mutex_);
  if (!editor_.on_revoked_) return;
  for (const Revocation& revocation : revocations_) editor_.on_revoked_(revocation);
}

absl::Status Edit::Claim(const EntryPtr& entry, Quota quota) {
  WEFT_RETURN_IF_ERROR(tables_.catalog.Place(*entry));
  if (entry->kind() != Kind::kFabric) {
    const FabricId fabric = entry->fabric().fabric_id;
    const Amounts footprint = FootprintOf(*entry, entry->resource);
    const Usage usage = UsageOf(*entry);
    if (quota == Quota::kEnforced) {
      WEFT_RETURN_IF_ERROR(CheckQuotas(tables_.shared->refusals(), *entry, usage));
      WEFT_RETURN_IF_ERROR(tables_.served.CheckLockable(*entry, usage.registered_bytes));
      WEFT_RETURN_IF_ERROR(tables_.shared->Change(entry->holding, fabric, footprint));
    } else {
      tables_.shared->Force(entry->holding, fabric, footprint);
    }
    Charge(*entry, usage);
  }
  tables_.catalog.Add(entry);
  if (entry->kind() == Kind::kRegion && entry->ephemeral()) {
    tables_.attachments.at(entry->handles.attachment).regions.insert(entry->name);
  }
  return absl::OkStatus();
}

absl::StatusOr<EntryPtr> Edit::ClaimEphemeral(AttachmentId owner, std::string_view id,
                                              const Resource& wanted) {
  const Kind kind = KindOf(wanted);
  const std::string chosen =
      id.empty() ? KindName(kind).substr(0, 1) + "-" + HexId(RandomId()) : std::string(id);
  WEFT_RETURN_IF_ERROR(CheckId("name", chosen));
  WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, tables_.attachments.DomainOf(owner));
  WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(ChildName(domain->name, kind, chosen), wanted));
  if (auto* endpoint = std::get_if<v1::Endpoint>(&made)) endpoint->set_ephemeral(true);
  if (auto* region = std::get_if<v1::Region>(&made)) region->set_ephemeral(true);
  auto entry = std::make_shared<Entry>(std::move(made));
  entry->handles.attachment = owner;
  WEFT_RETURN_IF_ERROR(Claim(entry));
  return entry;
}

absl::Status Edit::Disown(Entry& region) {
  const AttachmentId owner = std::exchange(region.handles.attachment, 0);
  absl::Status room = tables_.shared->Change(region.holding, region.fabric().fabric_id,
                                             FootprintOf(region, region.resource));
  if (room.ok()) {
    tables_.attachments.at(owner).regions.erase(region.name);
  } else {
    region.handles.attachment = owner;
  }
  return room;
}

absl::Status Edit::Enlarge(Entry& region, uint64_t size) {
  if (region.stage != Entry::Stage::kClaimed) return DeletedMeanwhile(region);
  const Usage more{.registered_bytes = size - region.usage.registered_bytes};
  WEFT_RETURN_IF_ERROR(CheckQuotas(tables_.shared->refusals(), region, more));
  WEFT_RETURN_IF_ERROR(tables_.served.CheckLockable(region, size));
  v1::Region larger = region.region();
  larger.set_size_bytes(size);
  WEFT_RETURN_IF_ERROR(tables_.shared->Change(region.holding, region.fabric().fabric_id,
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
  tables_.watchers.Announce(entry, nullptr);
}

absl::Status Edit::Save(const Entry& entry, const Resource& resource, const Handles& handles) {
  const Record record{entry.name, Serialize(resource), entry.request_id, handles};
  if (entry.ephemeral()) return tables_.reservations.Put(record);
  WEFT_CHECK(provisioning_lock_.owns_lock());
  lock_.unlock();
  absl::Status status = tables_.store->Put(record);
  lock_.lock();
  return status;
}

absl::Status Edit::Revise(const EntryPtr& entry, Resource resource, const Handles& handles) {
  if (entry->parent != nullptr) {
    WEFT_RETURN_IF_ERROR(tables_.shared->Change(entry->holding, entry->fabric().fabric_id,
                                                FootprintOf(*entry, resource)));
  }
  if (absl::Status saved = Save(*entry, resource, handles); !saved.ok()) {
    Recount(*entry);
    return saved;
  }
  return Apply(entry, std::move(resource), handles);
}

absl::Status Edit::ReviseOrApply(const EntryPtr& entry, const Resource& resource,
                                 const Handles& handles) {
  absl::Status stored = Revise(entry, resource, handles);
  if (!stored.ok()) Apply(entry, resource, handles).IgnoreError();
  return stored;
}

void Edit::Recount(Entry& entry) {
  if (entry.parent == nullptr || entry.stage == Entry::Stage::kRemoved) return;
  tables_.shared->Force(entry.holding, entry.fabric().fabric_id,
                        FootprintOf(entry, entry.resource));
}

absl::Status Edit::Apply(const EntryPtr& entry, Resource resource, const Handles& handles) {
  const auto* fabric = std::get_if<v1::Fabric>(&resource);
  // Peers that proved the old secret must prove the new one, and old keys must stop working.
  if (fabric != nullptr ? fabric->secret() != std::get<v1::Fabric>(entry->resource).secret()
                        : handles.write_key != entry->handles.write_key) {
    AwaitAtEnd(tables_.served.Withdraw(*entry));
  }
  const Resource before = std::exchange(entry->resource, std::move(resource));
  entry->handles = handles;
  Recount(*entry);
  if (entry->kind() == Kind::kTransfer && !IsRunningTransfer(*entry)) Refund(*entry, entry->usage);
  absl::Status status;
  if (entry->kind() != Kind::kRegion || !entry->served) {
    status = Serve(entry);
  } else if (entry->memory != nullptr) {
    AwaitAtEnd(tables_.served.UpdateRegion(*entry));
  }
  tables_.watchers.Announce(*entry, &before);
  return status;
}

void Edit::DropMemory(Entry& region) {
  region.awaited.reset();
  AwaitAtEnd(tables_.served.Withdraw(region));
  if (region.memory == nullptr) return;
  released_.push_back(std::exchange(region.memory, nullptr));
}

absl::Status Edit::Delete(const EntryPtr& entry, Disposal disposal) {
  if (!entry->ephemeral()) {
    WEFT_CHECK(provisioning_lock_.owns_lock());
    tables_.catalog.set_being_deleted(entry->name);
    lock_.unlock();
    absl::Status erased = tables_.store->Erase(entry->name, disposal);
    lock_.lock();
    tables_.catalog.set_being_deleted("");
    if (!erased.ok()) return erased;
  }
  const std::string reason = Describe(entry->name) + " was deleted";
  const std::vector<AttachmentId> attachments = tables_.attachments.Within(*entry);
  std::vector<EntryPtr> doomed = tables_.catalog.Descendants(*entry);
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
      tables_.attachments.at(entry->handles.attachment).regions.erase(entry->name);
      if (was_live) tables_.reservations.Release(entry->name);
    }
  } else if (entry->kind() == Kind::kFabric) {
    AwaitAtEnd(tables_.served.Withdraw(*entry));
  }
  tables_.served.Forget(*entry);
  Refund(*entry, entry->usage);
  entry->holding = {};
  entry->stage = Entry::Stage::kRemoved;
  if (was_live) tables_.watchers.Announce(*entry, &entry->resource);
  tables_.catalog.Erase(*entry);
}

absl::Status Edit::Open(const EntryPtr& endpoint, AttachmentId attachment,
                        std::string_view gateway_id, UplinkFiles& uplink) {
  const Usage more = UsageOfOpening(*endpoint);
  WEFT_RETURN_IF_ERROR(CheckQuotas(tables_.shared->refusals(), *endpoint, more));
  WEFT_ASSIGN_OR_RETURN(Holding holding,
                        tables_.shared->Take(endpoint->fabric().fabric_id,
                                             FootprintOfOpening(uplink.files_for_peers)));
  uplink.memory = WithHolding(std::move(uplink.memory), std::move(holding));
  const EndpointId id = NewEndpointId(gateway_id, tables_.served.ChooseShard(*endpoint, uplink));
  const Opening opening{attachment, id, LimitsOf(std::get<v1::Endpoint>(endpoint->resource)),
                        uplink.memory};
  absl::Status status = tables_.openings.Reserve(*endpoint, opening, more.unexpected_bytes);
  // The dataplane comes last, since taking the endpoint from it would mean waiting under the lock.
  if (status.ok()) status = tables_.served.AddEndpoint(*endpoint, opening, uplink);
  if (!status.ok()) {
    tables_.reservations.Erase(endpoint->name).IgnoreError();
    return status;
  }
  Charge(*endpoint, more);
  AddOpening(endpoint, opening);
  return absl::OkStatus();
}

absl::Status Edit::Reopen(const EntryPtr& endpoint, UplinkFiles& uplink) {
  Opening opening = endpoint->opening.value_or(Opening());
  if (opening.uplink != nullptr) {
    return absl::AlreadyExistsError(Describe(endpoint->name) + " is already open");
  }
  uplink.memory = WithHolding(std::move(uplink.memory), std::exchange(opening.reserved, {}));
  opening.uplink = uplink.memory;
  WEFT_RETURN_IF_ERROR(tables_.served.AddEndpoint(*endpoint, opening, uplink));
  AddOpening(endpoint, opening);
  return absl::OkStatus();
}

void Edit::AddOpening(const EntryPtr& endpoint, Opening opening) {
  Attachment& holder = tables_.attachments.at(opening.attachment);
  tables_.openings.Add(opening.id, endpoint);
  holder.endpoints.insert(opening.id);
  opening.pod = holder.pod;
  endpoint->opening = std::move(opening);
  if (endpoint->live()) {
    tables_.watchers.Announce(*endpoint, &endpoint->resource);
  } else {
    Publish(*endpoint);
  }
}

void Edit::CloseOpening(const EntryPtr& endpoint) {
  if (endpoint->ephemeral()) {
    Remove(endpoint);
  } else {
    EndOpening(*endpoint);
    tables_.watchers.Announce(*endpoint, &endpoint->resource);
  }
}

void Edit::EndOpening(Entry& endpoint) {
  if (!endpoint.opening) return;
  const EndpointInfo info = DescribeOpening(endpoint);
  endpoint.opening.reset();
  AwaitAtEnd(tables_.served.RemoveEndpoint(info.fabric, info.id));
  editor_.withdrawing_endpoints_.insert(info.id);
  withdrawing_endpoints_.push_back(info.id);
  tables_.openings.Erase(info.id);
  tables_.attachments.at(info.attachment).endpoints.erase(info.id);
  if (info.uplink == nullptr) return;
  if (editor_.on_endpoint_closed_) editor_.on_endpoint_closed_(info);
  released_.push_back(info.uplink);
}

void Edit::SetPod(AttachmentId id, const PodName& pod) {
  if (!tables_.attachments.contains(id) || tables_.attachments.at(id).pod == pod) return;
  for (const EndpointId held : tables_.attachments.at(id).endpoints) {
    const EntryPtr endpoint = tables_.openings.Find(held);
    if (endpoint->opening) endpoint->opening->pod = pod;
    tables_.watchers.Announce(*endpoint, &endpoint->resource);
  }
  tables_.attachments.SetPod(id, pod);
}

void Edit::RemoveReserved(AttachmentId id) {
  if (!tables_.attachments.contains(id)) return;
  const Attachment held = tables_.attachments.at(id);
  for (const EndpointId each : held.endpoints) {
    const EntryPtr endpoint = tables_.openings.Find(each);
    if (DescribeOpening(*endpoint).uplink == nullptr) CloseOpening(endpoint);
  }
  for (const std::string& name : held.regions) {
    const EntryPtr region = tables_.catalog.table(Kind::kRegion).at(name);
    if (region->memory == nullptr) Remove(region);
  }
}

void Edit::RemoveAttachment(AttachmentId id) {
  if (!tables_.attachments.contains(id)) return;
  const Attachment held = tables_.attachments.at(id);
  // Endpoints go first: what they still have to relay may refer to the regions.
  for (const EndpointId endpoint : held.endpoints) CloseOpening(tables_.openings.Find(endpoint));
  for (const std::string& region : held.regions) {
    Remove(EntryPtr(tables_.catalog.table(Kind::kRegion).at(region)));
  }
  tables_.attachments.Erase(id);
}

void Edit::RevokeAttachment(AttachmentId id, const std::string& reason) {
  for (const EndpointId endpoint : tables_.attachments.at(id).endpoints) {
    revocations_.push_back({id, endpoint, reason});
  }
  RemoveAttachment(id);
  revocations_.push_back({id, 0, reason});
}

ClaimGuard::~ClaimGuard() {
  Edit edit(editor_);
  if (entry_->stage == Entry::Stage::kClaimed) edit.Remove(entry_);
}

}  // namespace weft::resources
