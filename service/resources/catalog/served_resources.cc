#include "service/resources/catalog/served_resources.h"

#include <functional>

#include "dataplane/base/check.h"
#include "service/resources/catalog/footprint.h"
#include "service/resources/catalog/quotas.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/text/quantity.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

// This secret is public on purpose, so that --dev gateways trust each other.
constexpr char kDevSecret[] = "weft-dev-shared-secret";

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

// Shows the region's generation to the dataplane, and to the programs that map the region.
void ShowGeneration(const Entry& entry) {
  const v1::Region& region = entry.region();
  entry.signs->generation = region.generation();
  entry.memory->SetStamp(StampOf(region.generation(), IsReadable(region)));
}

}  // namespace

FabricInfo ServedResources::DescribeFabric(const Entry& fabric) const {
  const auto& settings = std::get<v1::Fabric>(fabric.resource);
  uint32_t allowed = AllowsSharedMemory(settings) ? TransportBit(Transport::kShm) : 0;
  for (const Transport link : LinkPolicyOf(settings).allowed) allowed |= TransportBit(link);
  return {.id = fabric.fabric_id,
          .name = Shorten(fabric.name).fabric,
          .secret = dev_ && settings.secret().empty() ? kDevSecret : settings.secret(),
          .peer_timeout = FromProto(settings.peer_timeout()),
          .restart_grace = FromProto(settings.restart_grace()),
          .max_unexpected_messages = settings.max_unexpected_messages(),
          .direct_local = AllowsSharedMemory(settings),
          .inline_threshold = settings.inline_threshold_bytes(),
          .transports = allowed & dataplane_->transports()};
}

EntryPtr ServedResources::FindRegion(RegionKey key) const {
  const auto found = regions_by_key_.find(key);
  return found == regions_by_key_.end() ? nullptr : found->second;
}

absl::Status ServedResources::CheckLockable(const Entry& entry, uint64_t bytes) const {
  if (bytes <= lockable_bytes_ ||
      (DescribeFabric(entry.fabric()).transports & TransportBit(Transport::kEfa)) == 0) {
    return absl::OkStatus();
  }
  return Error(kResourceExhausted, Describe(entry.name), " needs ", text::FormatSize(bytes),
               ", and the gateway's memlock limit (RLIMIT_MEMLOCK) lets it register ",
               text::FormatSize(lockable_bytes_),
               " with its EFA devices: start weftd after `ulimit -l unlimited` or with "
               "LimitMEMLOCK=infinity, "
               "or leave efa out of the fabric's transport policy");
}

void ServedResources::ServeFabric(Entry& entry) {
  const FabricInfo info = DescribeFabric(entry);
  const auto& fabric = std::get<v1::Fabric>(entry.resource);
  FabricConfig config{info.id, info.name, info.peer_timeout, info.restart_grace,
                      LinkPolicyOf(fabric)};
  config.secret = info.secret;
  config.receive_queue = {fabric.preposted_buffers(), fabric.buffer_groups()};
  dataplane_->SetFabric(config);
  shared_->SetFabric(info.id, info.name, DescribeQuota(entry));
  profiles_.SetFabric(info.id, info.name, fabric.profile());
  entry.served = true;
}

absl::Status ServedResources::Serve(const EntryPtr& entry) {
  const Handles& handles = entry->handles;
  if (HasShare(*entry)) dataplane_->SetShare(ShareOf(*entry));
  if (entry->kind() == Kind::kFabric) ServeFabric(*entry);
  if (entry->kind() != Kind::kRegion) return absl::OkStatus();
  const FabricId fabric = entry->fabric().fabric_id;
  if (entry->memory != nullptr) {
    const uint64_t other_writes = entry->signs == nullptr ? 0 : entry->signs->other_writes.load();
    entry->signs = std::make_shared<FillSigns>();
    entry->signs->other_writes = other_writes + 1;  // A last one may not have been counted.
    ShowGeneration(*entry);
    WEFT_RETURN_IF_ERROR(ToCanonical(
        dataplane_->AddRegion({.fabric = fabric,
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
    dataplane_->ReserveRegion(fabric, handles.read_key, handles.write_key);
  } else {
    return absl::OkStatus();
  }
  entry->served = true;
  regions_by_key_[handles.read_key] = entry;
  regions_by_key_[handles.write_key] = entry;
  return absl::OkStatus();
}

ServedResources::Withdrawal ServedResources::UpdateRegion(const Entry& region) {
  Withdrawal withdrawal =
      dataplane_->SetRegionReadable(region.handles.write_key, IsReadable(region.region()));
  // This comes second, or a reader could learn a generation whose fill has yet to begin.
  ShowGeneration(region);
  return withdrawal;
}

ServedResources::Withdrawal ServedResources::Withdraw(Entry& entry) {
  if (!std::exchange(entry.served, false)) return nullptr;
  if (entry.kind() == Kind::kFabric) return dataplane_->RemoveFabric(entry.fabric_id);
  if (entry.memory != nullptr) entry.memory->SetLiveKey(0);
  regions_by_key_.erase(entry.handles.read_key);
  regions_by_key_.erase(entry.handles.write_key);
  return dataplane_->RemoveRegion(entry.handles.write_key);
}

void ServedResources::Forget(const Entry& entry) {
  if (entry.kind() == Kind::kFabric) {
    profiles_.RemoveFabric(entry.fabric_id);
    shared_->RemoveFabric(entry.fabric_id);
  }
  if (HasShare(entry)) {
    dataplane_->RemoveShare(entry.fabric().fabric_id, Shorten(entry.name).domain);
  }
}

ShardNumber ServedResources::ChooseShard(const Entry& endpoint, const UplinkFiles& uplink) {
  return dataplane_->ChooseShard(endpoint.fabric().fabric_id, uplink.numa_node);
}

absl::Status ServedResources::AddEndpoint(const Entry& endpoint, const Opening& opening,
                                          UplinkFiles& uplink) {
  const FabricId fabric = endpoint.fabric().fabric_id;
  WEFT_RETURN_IF_ERROR(ToCanonical(dataplane_->AddEndpoint(
      {.fabric = fabric,
       .id = opening.id,
       .uplink = opening.uplink,
       .doorbell = std::move(uplink.doorbell),
       .capabilities = opening.limits.capabilities,
       .domain = Shorten(endpoint.name).domain,
       .uplink_fd = std::move(uplink.file),
       .charge_staging = std::bind_front(ChargeMapping, shared_, fabric)})));
  profiles_.AddEndpoint(fabric, opening.id, opening.uplink);
  return absl::OkStatus();
}

ServedResources::Withdrawal ServedResources::RemoveEndpoint(FabricId fabric, EndpointId id) {
  Withdrawal withdrawal = dataplane_->RemoveEndpoint(id);
  profiles_.RemoveEndpoint(fabric, id);
  return withdrawal;
}

}  // namespace weft::resources
