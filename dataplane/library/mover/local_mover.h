#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "dataplane/library/channel/local_channel.h"
#include "dataplane/library/channel/sleep_state.h"
#include "dataplane/library/mover/mover.h"
#include "dataplane/ring/handover_copy.h"

namespace weft {

// Moves bulk between two endpoints of one node. Ordinary memory goes through the pair's bounce
// buffer. Within a domain, the receiver maps the sender's regions and copies straight from them.
class LocalMover final : public Mover {
 public:
  // `channel` outlives the mover.
  LocalMover(LocalChannel& channel, SleepState& sleep);

  std::optional<Loan> LendInPlace(Payload& source, bool announcing) override;
  std::optional<Loan> LendCopy(Payload& source) override;
  bool Reclaim(const Payload& /*source*/, uint64_t /*key*/) override { return true; }
  // A send here fails only when its peer is dead, has let go, or will see that we have closed.
  void Abort(uint64_t /*op*/, Payload& /*source*/) override {}
  Fetched Fetch(const Loan& loan, uint64_t op, Payload& destination) override;
  void Skip(const Loan& loan) override;
  Instant Tick(Instant now) override;

 private:
  // The buffer that the endpoint on `side` writes.
  std::byte* BounceBuffer(size_t side) const {
    return channel_.pairing().memory.data() + PairLayout::BounceOffset(side);
  }
  // Sends the region's descriptor, unless the peer has it already.
  bool Share(const std::shared_ptr<const RegionHandle>& region);
  void OnPacket(const Packet& packet);
  Fetched FetchFromBounceBuffer(const Loan& loan, Payload& destination);
  Fetched FetchFromRegion(const Loan& loan, Payload& destination);

  LocalChannel& channel_;
  SleepState& sleep_;
  HandoverCopy copy_;
  uint32_t slots_filled_ = 0;
  uint32_t slots_emptied_ = 0;
  std::unordered_map<RegionKey, std::weak_ptr<const RegionHandle>> shared_with_peer_;
  std::unordered_map<RegionKey, MemoryObject> shared_by_peer_;
};

}  // namespace weft
