#include "service/resources/resource_manager.h"

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/thread.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/sharing/capacities.h"

namespace weft::resources {
namespace {

// Holds the kernel's id of the boot in which retained regions on a disk were last served.
constexpr char kBootRecord[] = "boot";
// How often to look for regions that wait for a peer or a program that has died.
constexpr std::chrono::milliseconds kTimerInterval(250);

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
absl::Status RestoreProvisioned(Tables& tables, const std::vector<Record>& records,
                                std::string& gateway_id, std::string& last_boot) {
  MirroredStore& store = *tables.store;
  if (records.empty()) {
    WEFT_RETURN_IF_ERROR(store.Settle(records));
    gateway_id = HexId(RandomId());
    return store.Put({kNodeRecord, gateway_id});
  }
  Editor editor(tables);
  Edit edit(editor);
  for (const Record& record : records) {  // In order of name, parents come first.
    if (record.name == kNodeRecord) {
      gateway_id = record.body;
    } else if (record.name == kBootRecord) {
      last_boot = record.body;
    } else {
      const absl::StatusOr<EntryPtr> entry = ReadEntry(record);
      const absl::Status status = entry.ok() ? RestoreEntry(edit, *entry) : entry.status();
      if (!status.ok()) return store.Damaged(MessageOf(status));
    }
  }
  return gateway_id.empty() ? store.Damaged("it lacks the gateway's id") : store.Settle(records);
}

absl::Status RestoreReservation(Editor& editor, Tables& tables, const Record& record) {
  Edit edit(editor);
  if (Openings::IsCharge(record)) return tables.openings.RestoreCharge(record, tables.catalog);
  if (AttachmentTable::IsAttachment(record)) {
    return tables.attachments.Restore(record, tables.catalog);
  }
  const AttachmentId owner = record.handles.attachment;
  if (!tables.attachments.contains(owner)) return absl::NotFoundError("its attachment is gone");
  WEFT_ASSIGN_OR_RETURN(EntryPtr entry, ReadEntry(record));
  const auto* endpoint = std::get_if<v1::Endpoint>(&entry->resource);
  if (endpoint == nullptr) return RestoreEntry(edit, entry);

  Opening opening{owner, record.handles.endpoint_id, LimitsOf(*endpoint)};
  if (endpoint->ephemeral()) {
    WEFT_RETURN_IF_ERROR(edit.Claim(entry, Edit::Quota::kIgnored));
  } else {
    WEFT_ASSIGN_OR_RETURN(entry, tables.catalog.Find(Kind::kEndpoint, record.name));
  }
  tables.served.dataplane().ReserveEndpoint(entry->fabric().fabric_id, opening.id);
  // Its bound on unexpected payload follows in a record of its own.
  Charge(*entry, {.channel_bytes = UsageOfOpening(*entry).channel_bytes});
  tables.shared->Force(opening.reserved, entry->fabric().fabric_id,
                       FootprintOfOpening(UplinkFiles::kMostForPeers));
  edit.AddOpening(entry, opening);
  return absl::OkStatus();
}

absl::Status EnsureDefaults(Editor& editor, const Catalog& catalog) {
  const std::pair<std::string, Resource> defaults[] = {
      {"fabrics/default", v1::Fabric()}, {DomainName("default", "default"), v1::Domain()}};
  for (const auto& [name, blank] : defaults) {
    Edit edit(editor, Edit::Scope::kProvisioning);
    if (catalog.Find(KindOf(blank), name).ok()) continue;
    WEFT_ASSIGN_OR_RETURN(Resource resource, MakeResource(name, blank));
    const auto entry = std::make_shared<Entry>(std::move(resource));
    WEFT_RETURN_IF_ERROR(edit.Claim(entry));
    WEFT_RETURN_IF_ERROR(edit.Commit(entry));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<ResourceManager>> ResourceManager::Open(
    const ResourceOptions& options, std::unique_ptr<Dataplane> dataplane) {
  const auto shared = std::make_shared<SharedResources>();
  SetProcessCapacities(*shared);
  std::vector<Record> provisioned;
  WEFT_ASSIGN_OR_RETURN(auto store, MirroredStore::Open(options.state_dir, provisioned));
  std::unique_ptr<Tables> tables(
      new Tables{shared, std::move(store), {options, std::move(dataplane), shared}});
  std::string gateway_id;
  std::string last_boot;
  WEFT_RETURN_IF_ERROR(RestoreProvisioned(*tables, provisioned, gateway_id, last_boot));
  std::vector<Record> reserved;
  WEFT_RETURN_IF_ERROR(tables->reservations.Open(options.state_dir + "/reservations.db", reserved));
  WEFT_ASSIGN_OR_RETURN(const auto pool, MemoryPool::Open(options, gateway_id, shared));
  WEFT_ASSIGN_OR_RETURN(auto files,
                        RetainedFiles::Open(options, pool, provisioned, tables->store->sequence()));
  tables->store->KeepInStep(*files);

  std::unique_ptr<ResourceManager> manager(
      new ResourceManager(options, gateway_id, std::move(tables), pool, std::move(files)));
  WEFT_RETURN_IF_ERROR(manager->Start(options.dev, last_boot, reserved));
  return manager;
}

ResourceManager::ResourceManager(const ResourceOptions& options, const std::string& gateway_id,
                                 std::unique_ptr<Tables> tables,
                                 const std::shared_ptr<MemoryPool>& pool,
                                 std::unique_ptr<RetainedFiles> files)
    : files_(std::move(files)),
      tables_(std::move(tables)),
      editor_(*tables_),
      lookup_(gateway_id, editor_, catalog(), tables_->management, tables_->served),
      allocator_(editor_, pool),
      fills_(editor_, tables_->served, allocator_),
      handover_(editor_, catalog(), tables_->attachments, allocator_,
                ParkedMemory(*pool, options.state_dir, gateway_id)),
      region_access_(editor_, catalog(), tables_->served, allocator_, fills_),
      streams_(editor_, catalog(), allocator_, fills_),
      attachments_(options.dev, editor_, catalog(), tables_->attachments, tables_->management,
                   tables_->served, shared().refusals(), handover_),
      endpoints_(editor_, catalog(), tables_->attachments, tables_->openings, tables_->management,
                 lookup_),
      program_regions_(editor_, catalog(), tables_->attachments, tables_->management,
                       tables_->served, handover_),
      drafts_(editor_, catalog(), tables_->attachments, pool),
      set_aside_(editor_, catalog(), tables_->management, *tables_->store, *files_, allocator_,
                 streams_),
      backups_(gateway_id, options.dev, editor_, catalog(), *files_, allocator_, streams_),
      provisioner_(editor_, catalog(), tables_->attachments, tables_->management, tables_->served,
                   tables_->watchers, allocator_, streams_, set_aside_) {}

absl::Status ResourceManager::Start(bool dev, const std::string& last_boot,
                                    const std::vector<Record>& reserved) {
  WEFT_RETURN_IF_ERROR(set_aside_.AccountForFiles());
  WEFT_RETURN_IF_ERROR(handover_.ReopenRetained());
  const std::string boot = BootId();
  if (allocator_.pool()->on_disk() && boot != last_boot && handover_.CheckAfterReboot()) {
    tables_->store->Put({kBootRecord, boot}).IgnoreError();  // The next process would check again.
  }
  for (const Record& record : reserved) {  // In order of name, attachments come first.
    // It fails if the last process died between deleting a resource and forgetting its users.
    if (!RestoreReservation(editor_, *tables_, record).ok()) {
      tables_->reservations.Erase(record.name).IgnoreError();
    }
  }
  if (dev) WEFT_RETURN_IF_ERROR(EnsureDefaults(editor_, catalog()));

  restored_ = true;
  tables_->served.dataplane().OnRegionFaulted(
      [this](RegionKey key) { region_access_.ReportRegionFaulted(key); });
  handover_.RecoverUnretained();
  Result<std::thread> timer = StartQuietThread("weft-regions", [this] {
    while (!stopping_.Wait(Now() + kTimerInterval)) {
      fills_.EndSilent(Now());
      handover_.StopAwaiting(0);
    }
  });
  if (!timer.ok()) return ToCanonical(timer.status());
  timer_ = *std::move(timer);
  return absl::OkStatus();
}

ResourceManager::~ResourceManager() {
  if (!restored_) return;
  tables_->served.dataplane().OnRegionFaulted(nullptr);
  stopping_.Open();
  if (timer_.joinable()) timer_.join();
  handover_.HandOver();
}

}  // namespace weft::resources
