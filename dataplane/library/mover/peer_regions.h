#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "dataplane/base/clock.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/address.h"
#include "dataplane/library/buffers/region_handle.h"
#include "dataplane/library/channel/paired_channels.h"
#include "dataplane/library/channel/sleep_state.h"
#include "dataplane/memory/memory_object.h"

namespace weft {

// The regions that local peers send from, mapped so that an endpoint can copy straight from them.
// Their descriptors come by its doorbell, which no other domain holds. That matters, because
// another domain's file could be truncated under us.
class PeerRegions {
 public:
  PeerRegions(EndpointId self, PairedChannels& channels, SleepState& sleep)
      : self_(self), channels_(channels), sleep_(sleep) {}

  // Sends one of our regions to the peer that `doorbell` wakes. False if there is no room for it.
  bool Share(int doorbell, const RegionHandle& region) const;
  // Reads the endpoint's doorbell, and maps what has come.
  void ReadDoorbell();
  // Returns null unless `peer` has shared the region.
  const MemoryObject* Find(EndpointId peer, RegionKey key);
  void Forget(EndpointId peer);
  // Unmaps the regions that their owners have closed, and returns when to look again.
  Instant Tick(Instant now);

 private:
  void OnPacket(const Packet& packet);

  const EndpointId self_;
  PairedChannels& channels_;
  SleepState& sleep_;
  std::map<std::pair<EndpointId, RegionKey>, MemoryObject> regions_;
};

}  // namespace weft
