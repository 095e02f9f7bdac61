// Sends and receives: matching, unexpected messages, the rendezvous of long ones, and the quick
// paths of short ones.
//
// May use: dataplane/base, dataplane/formats, dataplane/library/core, dataplane/ring.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/send_backlog.h"

namespace weft {

// Makes an operation of the program's send. The call has been checked, and the queue has room.
Op& MakeSend(Operations& operations, PeerState& peer, const ConstBuffers& message, uint64_t size,
             const SendOptions& options, bool report);

// Puts sends into their channels, in order. Each goes whole if it can, and else as an envelope.
class Sends {
 public:
  Sends(uint32_t inline_threshold, RegionFinder& regions, SendBacklog& backlog, Endings& endings)
      : inline_threshold_(inline_threshold),
        regions_(regions),
        backlog_(backlog),
        endings_(endings) {}

  // The send goes now, or waits in the peer's list.
  void Start(PeerState& peer, Op& send);
  // Tries the first send of that list. False if it must go on waiting.
  bool SendFirst(PeerState& peer);

 private:
  bool SendWhole(PeerState& peer, Op& send);
  void SendInParts(PeerState& peer, Op& send);
  void OnSentWhole(PeerState& peer, Op& send);
  // Returns those bytes of the payload in one piece, or nothing if a region under it was refilled.
  std::optional<ConstBytes> BytesOf(Payload& payload, uint64_t offset, size_t size);
  static bool SendEnvelope(PeerState& peer, Op& send);

  const uint32_t inline_threshold_;
  RegionFinder& regions_;
  SendBacklog& backlog_;
  Endings& endings_;
  std::vector<std::byte> gathered_;  // A scattered message is put together here.
};

}  // namespace weft
