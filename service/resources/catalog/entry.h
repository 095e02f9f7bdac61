// One resource as the gateway holds it, and what follows from that resource alone. Whoever reads an
// entry that others can reach holds Editor::Lock.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/model/settings.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/resources/storage/region_memory.h"
#include "service/resources/storage/store.h"

namespace weft::resources {

// A program's hold on an endpoint.
struct Opening {
  AttachmentId attachment = 0;
  EndpointId id = 0;
  EndpointLimits limits;
  std::shared_ptr<const Mapping> uplink;  // Null while the endpoint is only reserved.
  PodName pod;
  Holding reserved;  // The opening's footprint, until there is an uplink to keep that.
};

// How a region's current fill began.
struct Fill {
  v1::Region::State earlier_state = v1::Region::STATE_INCOMPLETE;
  bool made_region = false;
  bool exclusive = false;  // It is a stream of this process, which nobody may take over.
  // Only a fill from another gateway has this, since that gateway may die without a word.
  std::optional<Instant> last_sign_of_life;
  // Whoever reads the whole region for the fill holds a copy, which excuses the lack of new bytes.
  std::shared_ptr<const bool> at_work = std::make_shared<bool>();
};

// The memory of a region that is not retained, which one of these programs may still map.
struct AwaitedMemory {
  RegionKey key = 0;  // As the last process left it in the trailer.
  std::set<AttachmentId> programs;
};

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
  Usage usage;          // What it and all that it holds count against quotas.
  Holding holding;      // What it takes of the shared resources.
  bool served = false;  // The dataplane knows of this fabric or region.

  FabricId fabric_id = 0;                // Only a fabric has this.
  uint64_t failed_transfers = 0;         // Only a domain has this.
  std::optional<Opening> opening;        // Only an endpoint has this, and only a region the rest.
  std::shared_ptr<RegionMemory> memory;  // Null while the region is reserved, or found no room.
  std::shared_ptr<FillSigns> signs;      // Null until the region has been served.
  std::optional<AwaitedMemory> awaited;
  std::optional<Fill> fill;  // The latest fill that began in this process.
};

using EntryPtr = std::shared_ptr<Entry>;

// The resource with its usage and its address, and without its secret or token.
Resource Render(const Entry& entry, const IpPort& gateway);
// `endpoint` must have an opening.
EndpointInfo DescribeOpening(const Entry& endpoint);
bool IsRunningTransfer(const Entry& entry);

// Whether programs and peers may use the region.
bool IsReadable(const v1::Region& region);
// Fails, saying why, if the region is only reserved or could not be given memory.
absl::Status CheckHasMemory(const Entry& region);
// DATA_LOSS, saying why, unless the region is ready.
absl::Status CheckWhole(const Entry& region);
// Gives the key that `access` earns, with no check.
OpenedRegion OpenWith(const Entry& region, Access access);
// Gives the key that the region's policy allows to its own domain, or to the rest of its fabric.
absl::StatusOr<OpenedRegion> OpenByPolicy(const Entry& region, bool same_domain);
// Gives a region keys that nobody holds.
void DrawKeys(Handles& handles);

}  // namespace weft::resources
