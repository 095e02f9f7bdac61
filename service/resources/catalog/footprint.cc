#include "service/resources/catalog/footprint.h"

#include <utility>

#include "dataplane/formats/uplink_layout.h"

namespace weft::resources {
namespace {

using enum Shared;

// These estimate the gateway's own memory for each thing, rounded well up: the tables here, the
// kernel's objects and page tables, and a part of each scrape.
constexpr uint64_t kEntryBytes = 4 * kKiB;
constexpr uint64_t kDomainBytes = 16 * kKiB;
constexpr uint64_t kLabelBytes = 256;  // A label takes this besides its text.
constexpr uint64_t kAttachmentBytes = 4 * kKiB;
constexpr uint64_t kOpeningBytes = 24 * kKiB;

// The poller keeps an open endpoint's memory and its doorbell.
constexpr uint64_t kUplinkDescriptors = 2;

}  // namespace

Amounts FootprintOf(const Entry& entry, const Resource& resource) {
  // Only labels make the size vary, so that a change of access is never refused for lack of room.
  Amounts amounts{{kGatewayMemory, entry.kind() == Kind::kDomain ? kDomainBytes : kEntryBytes},
                  {kStoredResources, entry.ephemeral() ? 0 : 1}};
  for (const auto& [key, value] : LabelsOf(resource)) {
    amounts[kGatewayMemory] += kLabelBytes + key.size() + value.size();
  }
  if (const auto* region = std::get_if<v1::Region>(&resource)) {
    amounts[kDescriptors] = 1;
    amounts[kMappings] = 1;
    amounts[kAddressSpace] = RegionFileSize(region->size_bytes());
  } else if (const auto* transfer = std::get_if<v1::Transfer>(&resource)) {
    amounts[kTransfers] = transfer->state() == v1::Transfer::STATE_RUNNING ? 1 : 0;
  }
  return amounts;
}

Amounts FootprintOfAttachment() {
  return {{kAttachments, 1}, {kDescriptors, 1}, {kGatewayMemory, kAttachmentBytes}};
}

Amounts FootprintOfOpening(size_t files_for_peers) {
  return {{kDescriptors, kUplinkDescriptors + files_for_peers},
          {kMappings, 1},
          {kAddressSpace, UplinkLayout::kMappedBytes},
          {kGatewayMemory, kOpeningBytes}};
}

std::shared_ptr<const Mapping> WithHolding(std::shared_ptr<const Mapping> mapping,
                                           Holding holding) {
  // In this order, the memory is unmapped before its share is free.
  const auto both = std::make_shared<std::pair<Holding, std::shared_ptr<const Mapping>>>(
      std::move(holding), std::move(mapping));
  return {both, both->second.get()};
}

std::shared_ptr<const Mapping> ChargeMapping(const std::shared_ptr<SharedResources>& shared,
                                             FabricId fabric,
                                             std::shared_ptr<const Mapping> mapping) {
  absl::StatusOr<Holding> holding =
      shared->Take(fabric, {{kMappings, 1}, {kAddressSpace, mapping->size()}});
  return holding.ok() ? WithHolding(std::move(mapping), *std::move(holding)) : nullptr;
}

}  // namespace weft::resources
