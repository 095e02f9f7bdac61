// Brings back what an earlier process stored and reserved.
#include <spdlog/spdlog.h>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/provisioning/set_aside.h"
#include "service/resources/regions/region_handover.h"
#include "service/resources/regions/regions.h"
#include "service/resources/sharing/capacities.h"
#include "service/resources/storage/parked_memory.h"

namespace weft::resources {
namespace {

// The kernel's id of the boot in which retained regions on a disk were last served.
constexpr char kBootRecord[] = "boot";

absl::StatusOr<EntryPtr> ReadEntry(const Record& record) {
  WEFT_ASSIGN_OR_RETURN(Resource resource, Deserialize(record.name, record.body));
  if (auto* region = std::get_if<v1::Region>(&resource);
      region != nullptr && region->state() == v1::Region::STATE_FILLING) {
    region->set_state(v1::Region::STATE_INCOMPLETE);
  }
  auto entry = std::make_shared<Entry>(std::move(resource));
  entry->request_id = record.request_id;
  entry->handles = record.handles;
  return entry;
}

absl::Status RestoreEntry(Edit& edit, const EntryPtr& entry) {
  WEFT_RETURN_IF_ERROR(edit.Claim(entry, Edit::Quota::kIgnored));
  edit.Publish(*entry);
  return edit.Serve(entry);
}

// Writes nothing before every record has been read, so that a damaged store stays as it was.
absl::Status RestoreProvisioned(Catalog& catalog, const std::string& state_dir,
                                std::vector<Record>& records, std::string& last_boot) {
  WEFT_ASSIGN_OR_RETURN(catalog.store, MirroredStore::Open(state_dir, records));
  if (records.empty()) {
    WEFT_RETURN_IF_ERROR(catalog.store->Settle(records));
    catalog.gateway_id = HexId(RandomId());
    return catalog.store->Put({kNodeRecord, catalog.gateway_id});
  }
  Edit edit(catalog);
  for (const Record& record : records) {  // In order of name, parents come first.
    if (record.name == kNodeRecord) {
      catalog.gateway_id = record.body;
      continue;
    }
    if (record.name == kBootRecord) {
      last_boot = record.body;
      continue;
    }
    const absl::StatusOr<EntryPtr> entry = ReadEntry(record);
    const absl::Status status = entry.ok() ? RestoreEntry(edit, *entry) : entry.status();
    if (!status.ok()) return catalog.store->Damaged(MessageOf(status));
  }
  return catalog.gateway_id.empty() ? catalog.store->Damaged("it lacks the gateway's id")
                                    : catalog.store->Settle(records);
}

absl::Status RestoreMemory(Catalog& catalog) {
  std::vector<std::pair<EntryPtr, std::string>> lost;
  for (const auto& [name, region] : catalog.table(Kind::kRegion)) {
    if (!region->region().retain()) continue;
    absl::StatusOr<std::shared_ptr<RegionMemory>> memory =
        RegionMemory::Reopen(catalog.pool, region->fabric().fabric_id, region->handles.memory_id,
                             region->region().size_bytes());
    if (absl::IsDataLoss(memory.status())) {
      lost.emplace_back(region, memory.status().message());
      continue;
    }
    // The bytes may well be there still, so starting without them would destroy them.
    if (!memory.ok()) {
      return Error(memory.status().code(), Describe(name), ": ", memory.status().message());
    }
    region->memory = *std::move(memory);
    WEFT_RETURN_IF_ERROR(Edit(catalog).Serve(region));
  }
  for (const auto& [region, cause] : lost) ReplaceLostMemory(catalog, region, nullptr, cause);
  return absl::OkStatus();
}

void DistrustFilesOfOtherBoots(Catalog& catalog, const std::string& last_boot) {
  const std::string boot = BootId();
  if (!catalog.pool->on_disk() || boot == last_boot) return;
  // Without the record, the next process checks again.
  if (CheckRegionsAfterReboot(catalog)) catalog.store->Put({kBootRecord, boot}).IgnoreError();
}

absl::Status RestoreReservation(Catalog& catalog, const Record& record) {
  Edit edit(catalog);
  if (IsReservedCharge(record)) return RestoreCharge(catalog, record);
  const AttachmentId owner = record.handles.attachment;
  if (record.name == AttachmentRecordName(owner)) {
    const size_t space = record.body.find(' ');  // A pod may follow the domain.
    const std::string name = record.body.substr(0, space);
    WEFT_RETURN_IF_ERROR(CheckName("domain", Kind::kDomain, name));
    WEFT_ASSIGN_OR_RETURN(const EntryPtr domain, catalog.Find(Kind::kDomain, name));
    Attachment& held = catalog.attachments[owner] = {.domain = domain, .reserved = true};
    catalog.shared->Force(held.holding, domain->fabric().fabric_id, FootprintOfAttachment());
    if (space != std::string::npos) {
      held.pod = PodName::Parse(record.body.substr(space + 1)).value_or(PodName());
    }
    return absl::OkStatus();
  }
  if (!catalog.attachments.contains(owner)) return absl::NotFoundError("its attachment is gone");
  WEFT_ASSIGN_OR_RETURN(EntryPtr entry, ReadEntry(record));
  const auto* endpoint = std::get_if<v1::Endpoint>(&entry->resource);
  if (endpoint == nullptr) return RestoreEntry(edit, entry);

  Opening opening{owner, record.handles.endpoint_id, LimitsOf(*endpoint)};
  if (endpoint->ephemeral()) {
    WEFT_RETURN_IF_ERROR(edit.Claim(entry, Edit::Quota::kIgnored));
  } else {
    WEFT_ASSIGN_OR_RETURN(entry, catalog.Find(Kind::kEndpoint, record.name));
  }
  catalog.dataplane->ReserveEndpoint(entry->fabric().fabric_id, opening.id);
  // Its bound on unexpected payload follows in a record of its own.
  Charge(*entry, {.channel_bytes = UsageOfOpening(*entry).channel_bytes});
  catalog.shared->Force(opening.reserved, entry->fabric().fabric_id, FootprintOfOpening());
  edit.AddOpening(entry, opening);
  return absl::OkStatus();
}

absl::Status OpenReservations(Catalog& catalog, const std::string& path,
                              std::vector<Record>& records) {
  auto store = Store::Open(path, Store::Role::kReservations, records);
  if (absl::IsDataLoss(store.status())) {
    // It is never synced, so a power cut may tear it. That ended the programs that it lists, too.
    spdlog::warn("{} is damaged: starting with no reservations", path);
    for (const char* suffix : {"-wal", ""}) unlink((path + suffix).c_str());
    store = Store::Open(path, Store::Role::kReservations, records);
  }
  WEFT_ASSIGN_OR_RETURN(catalog.reservations, std::move(store));
  return absl::OkStatus();
}

absl::Status EnsureDefaults(Catalog& catalog) {
  const std::pair<std::string, Resource> defaults[] = {
      {"fabrics/default", v1::Fabric()}, {DomainName("default", "default"), v1::Domain()}};
  for (const auto& [name, blank] : defaults) {
    Edit edit(catalog, Edit::Scope::kProvisioning);
    if (catalog.Find(KindOf(blank), name).ok()) continue;
    WEFT_ASSIGN_OR_RETURN(Resource resource, MakeResource(name, blank));
    const auto entry = std::make_shared<Entry>(std::move(resource));
    WEFT_RETURN_IF_ERROR(edit.Claim(entry));
    WEFT_RETURN_IF_ERROR(edit.Commit(entry));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Catalog>> RestoreCatalog(const ResourceOptions& options,
                                                        std::unique_ptr<Dataplane> dataplane) {
  auto catalog = std::make_unique<Catalog>();
  catalog->dev = options.dev;
  catalog->lockable_bytes = options.lockable_bytes;
  catalog->dataplane = std::move(dataplane);
  SetProcessCapacities(*catalog->shared);
  std::string last_boot;
  std::vector<Record> provisioned;
  WEFT_RETURN_IF_ERROR(RestoreProvisioned(*catalog, options.state_dir, provisioned, last_boot));
  std::vector<Record> reserved;
  WEFT_RETURN_IF_ERROR(
      OpenReservations(*catalog, options.state_dir + "/reservations.db", reserved));
  WEFT_ASSIGN_OR_RETURN(catalog->pool,
                        MemoryPool::Open(options, catalog->gateway_id, catalog->shared));
  WEFT_RETURN_IF_ERROR(AccountForFiles(*catalog, options, provisioned));
  WEFT_RETURN_IF_ERROR(RestoreMemory(*catalog));
  DistrustFilesOfOtherBoots(*catalog, last_boot);
  for (const Record& record : reserved) {  // In order of name, attachments come first.
    // It fails if the last process died between deleting a resource and forgetting its users.
    if (!RestoreReservation(*catalog, record).ok()) {
      catalog->reservations->Erase(record.name).IgnoreError();
    }
  }
  if (options.dev) WEFT_RETURN_IF_ERROR(EnsureDefaults(*catalog));
  return catalog;
}

}  // namespace weft::resources
