#include "dataplane/library/mover/peer_regions.h"

#include <sys/mman.h>

#include <span>
#include <string_view>

#include "dataplane/formats/pair_layout.h"

namespace weft {
namespace {

// Each takes one of the 65,530 mappings that Linux allows a process by default.
constexpr size_t kMaxPeerRegions = 16384;
// How long the memory of a region that its owner closed may stay mapped in a sleeping peer.
constexpr Duration kUnmapInterval = std::chrono::seconds(1);

}  // namespace

bool PeerRegions::Share(int doorbell, const RegionHandle& region) const {
  const SharedRegion shared{self_, region.key, region.size};
  const std::string_view packet(reinterpret_cast<const char*>(&shared), sizeof shared);
  const int fd = region.fd.get();
  return SendPacket(doorbell, packet, {&fd, 1}).ok();
}

void PeerRegions::ReadDoorbell() {
  channels_.ReadDoorbell([this](const Packet& packet) { OnPacket(packet); });
}

void PeerRegions::OnPacket(const Packet& packet) {
  ConstBytes bytes = std::as_bytes(std::span(packet.bytes));
  SharedRegion region{};
  if (packet.fds.size() != 1 || !Take(bytes, region) || regions_.size() >= kMaxPeerRegions) return;
  Result<MemoryObject> memory = MemoryObject::MapRegion(packet.fds[0].get(), region.size);
  if (!memory.ok()) return;
  // The program never asked for this memory, so its core dumps and its children do without.
  for (const int advice : {MADV_DONTDUMP, MADV_DONTFORK}) {
    madvise(memory->mapping()->data(), memory->mapping()->size(), advice);
  }
  regions_.insert_or_assign({region.sender, region.key}, *std::move(memory));
}

const MemoryObject* PeerRegions::Find(EndpointId peer, RegionKey key) {
  auto region = regions_.find({peer, key});
  if (region == regions_.end() || !region->second.IsLive(key)) {
    ReadDoorbell();
    // That may have discarded a ring which was meant for a thread that sleeps.
    sleep_.Disarm();
    region = regions_.find({peer, key});
  }
  return region != regions_.end() ? &region->second : nullptr;
}

void PeerRegions::Forget(EndpointId peer) {
  regions_.erase(regions_.lower_bound({peer, 0}), regions_.upper_bound({peer, UINT64_MAX}));
}

Instant PeerRegions::Tick(Instant now) {
  std::erase_if(regions_,
                [](const auto& entry) { return !entry.second.IsLive(entry.first.second); });
  return regions_.empty() ? kNever : now + kUnmapInterval;
}

}  // namespace weft
