#include "dataplane/gateway/node/pins.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "dataplane/link/rdma/read_peer.h"

namespace weft::gateway {
namespace {

// A region is pinned in parts, so that reading a little of a huge one locks little.
constexpr size_t kRegionPartBytes = 64 * kMiB;
// Less than this of a loan or a grant would be gone before all devices had registered it.
constexpr size_t kLeastBriefBytesOnAllRails = 16 * kMiB;
// It is well below the shortest linger, so that no pin stays much longer than it may.
constexpr Duration kSweepInterval = std::chrono::milliseconds(250);

Pin::Terms TermsOf(FabricId id, const std::shared_ptr<RdmaFabric>& fabric,
                   const Pins::Wanted& wanted, RailMask near_rails) {
  Pin::Terms terms{.fabric = fabric,
                   .fabric_id = id,
                   .mapping = wanted.object.mapping().get(),
                   .memory = wanted.object.bytes(),
                   .rails = near_rails,
                   .for_peers = wanted.use != Pins::Use::kDestination};
  switch (wanted.object.kind()) {
    case MemoryKind::kSealed:
    case MemoryKind::kFile:
      break;
    case MemoryKind::kStaging:
      // Each part of the area is pinned once, whole. A program's copies cannot fill more than the
      // devices that carry its messages.
      return terms;
  }
  std::byte* const base = wanted.object.bytes().data();
  const size_t begin = (wanted.at - base) / kRegionPartBytes * kRegionPartBytes;
  const size_t bounds_begin = wanted.bounds.data() - base;
  terms.memory = {base + std::max(begin, bounds_begin),
                  base + std::min(begin + kRegionPartBytes, bounds_begin + wanted.bounds.size())};
  terms.brief = wanted.use == Pins::Use::kBriefSource;
  if (!terms.brief || wanted.bounds.size() >= kLeastBriefBytesOnAllRails) {
    terms.rails = fabric->reading_rails();
  }
  return terms;
}

}  // namespace

Pins::Handle Pins::Acquire(Instant now, const PeerGateway& peer, const Wanted& wanted) {
  const ReadPeer& reads = *peer.reads();
  const Pin::Terms terms = TermsOf(peer.fabric().id, reads.fabric(), wanted, reads.near_rails());
  if (known_.size() > PinTable::kMaxPins) known_.clear();
  std::weak_ptr<Pin>& known = known_[terms.key()];
  Handle pin = known.lock();
  if (pin != nullptr && pin->state() != Pin::State::kRevoked && !pin->is_queued_ahead()) {
    pin->Touch(now);
    return pin;
  }
  next_sweep_ = std::min(next_sweep_, now + kSweepInterval);
  known = pin = table_.Acquire(now, peer.fabric().name, terms, wanted.object.mapping());
  // The other parts of a region are likely to be wanted next.
  if (!terms.brief && terms.memory.size() != wanted.object.bytes().size() && pin != nullptr &&
      pin->state() == Pin::State::kRegistering) {
    Prepare(now, peer.fabric(), reads.fabric(), wanted.object, wanted.use);
  }
  return pin;
}

void Pins::Prepare(Instant now, const FabricConfig& config,
                   const std::shared_ptr<RdmaFabric>& fabric, const MemoryObject& region, Use use) {
  const MutableBytes bytes = region.bytes();
  for (size_t at = 0; at < bytes.size(); at += kRegionPartBytes) {
    const Pin::Terms terms = TermsOf(config.id, fabric, {region, bytes, &bytes[at], use}, 0);
    if (!table_.Prepare(now, config.name, terms, region.mapping())) return;
  }
}

void Pins::Revoke(const Handle& pin, const Pending& pending) {
  ReportOnShard(pending, [&](const Pending& held) { table_.Revoke(pin, held); });
}

void Pins::RevokeWhere(const std::function<bool(const Pin::Terms&)>& matches,
                       const Pending& pending) {
  ReportOnShard(pending, [&](const Pending& held) { table_.RevokeWhere(matches, held); });
}

void Pins::ReportOnShard(const Pending& pending,
                         const std::function<void(const Pending&)>& revoke) {
  const auto copy = std::make_shared<std::optional<Pending>>(pending);
  const Pending held = WhenReleased([&calls = calls_, copy] {
    if (*copy) calls.Release(*std::move(*copy));
  });
  revoke(held);
  // Where no pin has kept it, the report need not wait for the next pass.
  if (held.use_count() == 1) copy->reset();
}

void Pins::Sweep(Instant now) { next_sweep_ = table_.Sweep(now) ? now + kSweepInterval : kNever; }

}  // namespace weft::gateway
