// The state behind ResourceManager and Provisioner. Edit (edit.h) changes it.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dataplane/base/waiting.h"
#include "service/resources/catalog/dataplane.h"
#include "service/resources/catalog/profiles.h"
#include "service/resources/catalog/watch.h"
#include "service/resources/model/settings.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/resources/storage/mirrored_store.h"
#include "service/resources/storage/region_memory.h"
#include "service/resources/storage/store.h"

namespace weft::resources {

// A program's hold on an endpoint.
struct Opening {
  AttachmentId attachment = 0;
  EndpointId id = 0;
  EndpointLimits limits;
  std::shared_ptr<const Mapping> uplink;  // Null while it is only reserved.
  PodName pod;                            // Its attachment's.
  Holding reserved;                       // Its footprint, until there is an uplink to keep that.
};

// How a region's current fill began.
struct Fill {
  v1::Region::State earlier_state = v1::Region::STATE_INCOMPLETE;
  bool made_region = false;
  bool exclusive = false;  // It is a stream of this process, which nobody may take over.
  // Only for a fill from another gateway, which may die without a word.
  std::optional<Instant> last_sign_of_life;
  // Shared by whoever reads the whole region for it, during which no bytes arrive.
  std::shared_ptr<const bool> at_work = std::make_shared<bool>();
};

// The memory of a region that is not retained, which one of these programs may still map.
struct AwaitedMemory {
  RegionKey key = 0;  // As the last process left it in the trailer.
  std::set<AttachmentId> programs;
};

// One resource.
struct Entry {
  // A claimed entry holds its name and quota while it is being made, and is not shown.
  enum class Stage : uint8_t { kNew, kClaimed, kLive, kRemoved };

  explicit Entry(Resource stored) : name(NameOf(stored)), resource(std::move(stored)) {}

  Kind kind() const { return KindOf(resource); }
  const v1::Region& region() const { return std::get<v1::Region>(resource); }
  bool live() const { return stage == Stage::kLive; }
  bool ephemeral() const { return handles.attachment != 0; }
  const Entry& fabric() const { return parent == nullptr ? *this : parent->fabric(); }

  const std::string name;
  Resource resource;  // As stored: with a fabric's secret, and without usage or attachment.
  std::string request_id;
  Handles handles;
  Stage stage = Stage::kNew;
  std::shared_ptr<Entry> parent;
  Usage usage;          // Its own, and that of all that it holds.
  Holding holding;      // Its footprint.
  bool served = false;  // The dataplane knows of this fabric or region.

  FabricId fabric_id = 0;                // A fabric's.
  uint64_t failed_transfers = 0;         // A domain's.
  std::optional<Opening> opening;        // An endpoint's.
  std::shared_ptr<RegionMemory> memory;  // A region's. Null while it is reserved, or has none.
  std::shared_ptr<FillSigns> signs;      // A region's, once it has been served.
  std::optional<AwaitedMemory> awaited;
  std::optional<Fill> fill;  // The latest of this process.
};
using EntryPtr = std::shared_ptr<Entry>;

struct Attachment {
  EntryPtr domain;
  bool reserved = false;
  std::set<EndpointId> endpoints;
  std::set<std::string> regions;
  PodName pod;
  Holding holding;
};

// The resource as callers see it.
Resource Render(const Entry& entry, const IpPort& gateway);
// `endpoint` has an opening.
EndpointInfo DescribeOpening(const Entry& endpoint);
// Whether programs and peers may use it.
bool IsReadable(const v1::Region& region);

absl::Status NotFound(std::string_view name);
std::string AttachmentRecordName(AttachmentId id);

// Each mutex guards the members below it, and `mutex` the entries too. That one is never held
// across anything slow. Changes to provisioned resources also hold `provisioning_mutex`, which is
// taken first, so that they can let go of `mutex` while the disk syncs.
class Catalog {
 public:
  using Table = std::map<std::string, EntryPtr, std::less<>>;

  Table& table(Kind kind) { return tables_[static_cast<size_t>(kind)]; }
  const Table& table(Kind kind) const { return tables_[static_cast<size_t>(kind)]; }

  // A live entry. The error names the outermost part of `name` that is missing.
  absl::StatusOr<EntryPtr> Find(Kind kind, std::string_view name) const;
  // The same, with ABORTED while it is being deleted.
  absl::StatusOr<EntryPtr> FindToUse(Kind kind, std::string_view name) const;
  // What a fabric or a domain holds, claimed or live, with children before their parents.
  std::vector<EntryPtr> Descendants(const Entry& entry) const;
  // The attachments to a domain, or to any domain of a fabric.
  std::vector<AttachmentId> AttachmentsWithin(const Entry& entry) const;
  FabricInfo DescribeFabric(const Entry& fabric) const;
  Resource Show(const Entry& entry) const;

  // Fixed once it is restored.
  bool dev = false;
  uint64_t lockable_bytes = UINT64_MAX;
  std::string gateway_id;
  std::string state_dir;
  std::unique_ptr<Dataplane> dataplane;
  const std::shared_ptr<SharedResources> shared = std::make_shared<SharedResources>();
  std::shared_ptr<MemoryPool> pool;
  std::shared_ptr<RetainedFiles> files;

  std::mutex provisioning_mutex;
  std::unique_ptr<MirroredStore> store;

  mutable std::mutex mutex;
  std::unique_ptr<Store> reservations;
  std::map<FabricId, EntryPtr> fabrics_by_id;
  std::map<EndpointId, EntryPtr> endpoints_by_id;
  std::map<RegionKey, EntryPtr> regions_by_key;  // By both keys.
  // These two may hold regions that have moved on, until RegionTimer next looks.
  std::set<EntryPtr> awaited_regions;
  std::set<EntryPtr> filled_by_peers;
  // Who paid for the memory that two endpoints share. By both orders of their ids.
  std::map<std::pair<EndpointId, EndpointId>, EndpointId> pair_payers;
  std::map<AttachmentId, Attachment> attachments;
  std::vector<std::weak_ptr<Watch>> watches;
  Profiles profiles;
  bool follows_manifests = false;
  std::map<std::string, std::string> manifest_faults;  // See Provisioner::SetManifestFaults.
  std::string being_deleted;  // While the store erases it, nothing new may come to depend on it.
  std::function<void(const EndpointInfo&)> on_endpoint_closed;

  // Closed, but a device may still touch their memory. Guarded by `mutex`.
  std::set<EndpointId> withdrawing_endpoints;
  Condition endpoints_withdrawn;

  std::mutex revocation_mutex;
  std::function<void(const Revocation&)> on_revoked;

 private:
  std::array<Table, kKindCount> tables_;
};

// What a program means by "ID" or "F/D/ID". PERMISSION_DENIED outside its own fabric.
absl::StatusOr<ShortName> NameWithin(const Catalog& catalog, AttachmentId attachment,
                                     std::string_view text);

// Opens the stores and brings back what they hold.
absl::StatusOr<std::unique_ptr<Catalog>> RestoreCatalog(const ResourceOptions& options,
                                                        std::unique_ptr<Dataplane> dataplane);

}  // namespace weft::resources
