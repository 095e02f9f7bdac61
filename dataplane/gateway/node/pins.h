// One shard's way to the node's pins. It decides what a pin covers, finds those that it has used
// before without a lock, and has reports made on the shard's own thread.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "dataplane/gateway/node/call_queue.h"
#include "dataplane/gateway/node/pin_table.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/memory/memory_object.h"

namespace weft::gateway {

class Pins {
 public:
  using Handle = PinTable::Handle;

  enum class Use : uint8_t {
    kDestination,    // Our own reads land in it, and peers cannot reach it.
    kLastingSource,  // Peers read it, and may do so at any time.
    kBriefSource,    // Peers read it, but only while it is lent or granted.
  };
  struct Wanted {
    const MemoryObject& object;
    MutableBytes bounds;      // The pin must not reach beyond this range of the object.
    std::byte* at = nullptr;  // The pin must hold this byte.
    Use use = Use::kDestination;
  };

  Pins(PinTable& table, CallQueue& calls) : table_(table), calls_(calls) {}

  // These four mean what PinTable's do. `peer` must have reads().
  Handle Acquire(Instant now, const PeerGateway& peer, const Wanted& wanted);
  // It begins the pins of a whole region, for as many parts as there is room to spare.
  void Prepare(Instant now, const FabricConfig& config, const std::shared_ptr<RdmaFabric>& fabric,
               const MemoryObject& region, Use use);
  void Revoke(const Handle& pin, const Pending& pending);
  void RevokeWhere(const std::function<bool(const Pin::Terms&)>& matches, const Pending& pending);

  void Poll(Instant now) {
    if (now >= next_sweep_) Sweep(now);
  }
  Instant NextDeadline() const { return next_sweep_; }
  uint64_t revocations() const { return table_.revocations(); }

 private:
  // Runs `revoke` with something that a job may release, and that then releases `pending` here.
  void ReportOnShard(const Pending& pending, const std::function<void(const Pending&)>& revoke);
  void Sweep(Instant now);

  PinTable& table_;
  CallQueue& calls_;
  absl::flat_hash_map<Pin::Key, std::weak_ptr<Pin>> known_;
  Instant next_sweep_ = kNever;
};

}  // namespace weft::gateway
