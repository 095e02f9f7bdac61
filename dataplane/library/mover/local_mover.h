#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>

#include "dataplane/base/fifo.h"
#include "dataplane/library/channel/local_channel.h"
#include "dataplane/library/mover/bounce_buffer.h"
#include "dataplane/library/mover/mover.h"
#include "dataplane/library/mover/peer_regions.h"
#include "dataplane/ring/handover_copy.h"

namespace weft {

// Moves bulk between two endpoints of one node. Ordinary memory goes through a bounce buffer: the
// sender's shared one within a domain, and the pair's between two domains or when that is full.
// Within a domain, the receiver maps the sender's regions and copies straight from them.
class LocalMover final : public Mover {
 public:
  // All of these outlive the mover. `trimmer` may be null.
  LocalMover(LocalChannel& channel, SharedBounceBuffer& shared_buffer, PeerRegions& peer_regions,
             Trimmer* trimmer)
      : channel_(channel),
        shared_buffer_(shared_buffer),
        peer_regions_(peer_regions),
        trimmer_(trimmer) {}
  ~LocalMover() override;

  std::optional<Loan> LendInPlace(Payload& source, bool announcing) override;
  std::optional<Loan> LendCopy(Payload& source) override;
  bool Reclaim(uint64_t /*op*/, Payload& /*source*/, uint64_t /*key*/) override { return true; }
  void Abort(uint64_t op, Payload& source) override;
  Fetched Fetch(const Loan& loan, uint64_t op, Payload& destination) override;
  void Skip(const Loan& loan) override;
  Instant Tick(Instant now) override;

 private:
  // One slot of a buffer that the peer fills.
  struct Slot {
    std::atomic<uint32_t>* holder;
    ConstBytes bytes;
  };

  // The pair's buffer that the endpoint on `side` fills.
  BounceSlots PairSlots(size_t side) const;
  // Sends the region's descriptor, unless the peer has it already.
  bool Share(const std::shared_ptr<const RegionHandle>& region);
  std::optional<Loan> LendFrom(BounceBuffer& buffer, Payload& source);
  std::optional<Slot> FindSlot(const Loan& loan) const;
  Fetched FetchFromRegion(const Loan& loan, Payload& destination);

  LocalChannel& channel_;
  SharedBounceBuffer& shared_buffer_;
  PeerRegions& peer_regions_;
  Trimmer* const trimmer_;
  std::optional<BounceBuffer> pair_buffer_;  // It is made when it is first needed.
  Fifo<BounceBuffer::Ticket> lent_;          // The peer returns slots in this order.
  HandoverCopy copy_;
  std::unordered_map<RegionKey, std::weak_ptr<const RegionHandle>> shared_with_peer_;
};

}  // namespace weft
