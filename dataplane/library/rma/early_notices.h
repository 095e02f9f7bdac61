#pragma once

#include <cstdint>
#include <vector>

#include "dataplane/formats/uplink_layout.h"
#include "dataplane/library/core/peers.h"

namespace weft {

// The peers' writes that the program has heard of by an EarlyNotice, until their usual notices
// come. Each holds its NoticeSlot for so long, which keeps a repeated push off the program's
// memory.
class EarlyNotices {
 public:
  EarlyNotices(UplinkLayout layout, const Peers& peers) : layout_(layout), peers_(peers) {}

  // One peer gets only a part of the slots.
  bool HasRoom(const PeerState& peer) const;
  void Add(const PeerState& peer, uint64_t id);
  // Frees the write's slot, if it has one. True if the program has heard of that write.
  bool Remove(EndpointId writer, uint64_t id);
  bool empty() const { return heard_.empty(); }

 private:
  struct Heard {
    Peer peer;
    EndpointId writer;
    uint64_t id;
  };

  void FreeSlot(EndpointId writer, uint64_t id) const;

  UplinkLayout layout_;
  const Peers& peers_;
  std::vector<Heard> heard_;
};

}  // namespace weft
