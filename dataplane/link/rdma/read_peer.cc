#include "dataplane/link/rdma/read_peer.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"

namespace weft {
namespace {

// The rails of `side` that can read from some rail of `other`.
std::vector<uint8_t> Capable(std::span<const RailAddress> side,
                             std::span<const RailAddress> other) {
  std::vector<uint8_t> rails;
  for (size_t i = 0; i < side.size(); ++i) {
    if (std::ranges::any_of(other, [&](const RailAddress& b) { return CanRead(side[i], b); })) {
      rails.push_back(i);
    }
  }
  return rails;
}

Status WhyNoReads(std::span<const RailAddress> ours, std::span<const RailAddress> theirs) {
  const char* reason = "EFA's first generation (part 0xefa0) cannot read from later ones";
  if (Capable(theirs, theirs).empty()) reason = "the peer's devices have no RDMA read";
  if (Capable(ours, ours).empty()) reason = "this node's devices have no RDMA read";
  return {ErrorCode::kInvalidArgument, reason};
}

// Does nothing if there is such a path already.
void AddPath(ReadPeer::Paths& paths, RailPair rails, bool spare) {
  if (std::ranges::count(paths, rails, &ReadPath::rails) != 0) return;
  paths.push_back(std::make_unique<ReadPath>(ReadPath{rails, spare}));
}

// Gives each path its address handle, and drops those that can have none. Returns one reason.
Status MakeHandles(const RdmaFabric& fabric, std::span<const RailAddress> theirs,
                   ReadPeer::Paths& paths) {
  RailMask used = 0;
  for (const auto& path : paths) used |= BitOf(path->rails.ours);
  const RailOutcome made = OnRails(fabric.tenant(), used, [&](size_t rail) -> Status {
    const ProtectionDomain& domain = *fabric.domain(rail);
    for (const auto& path : paths) {
      const RailAddress& other = theirs[path->rails.theirs];
      if (path->rails.ours != rail || !CanRead(AddressOfDevice(domain.info()), other)) continue;
      WEFT_ASSIGN_OR_RETURN(path->handle, domain.AddressOf(other));
    }
    return {};
  });
  std::erase_if(paths, [](const auto& path) { return path->handle == nullptr; });
  return made.failure;
}

}  // namespace

Result<std::shared_ptr<ReadPeer>> ReadPeer::Connect(std::shared_ptr<ReadRails> ours,
                                                    std::span<const RailAddress> theirs,
                                                    std::span<const RailPair> near) {
  if (theirs.size() > kMaxRails) {
    return Status(ErrorCode::kProtocolError,
                  Concat("the peer has more than ", kMaxRails, " rails"));
  }
  auto peer = std::make_shared<ReadPeer>();
  peer->ours = std::move(ours);
  peer->rails.assign(theirs.begin(), theirs.end());
  for (const RailPair& pair : near) {
    if (pair.theirs < theirs.size()) AddPath(peer->paths, pair, /*spare=*/false);
  }
  const RdmaFabric& fabric = *peer->fabric();
  const Status failure = MakeHandles(fabric, theirs, peer->paths);
  const std::vector<RailAddress> own = fabric.DescribeRails();
  if (peer->paths.empty()) return failure.ok() ? WhyNoReads(own, theirs) : failure;
  for (const auto& path : peer->paths) peer->near_rails_ |= BitOf(path->rails.ours);
  for (const std::span<const RailAddress> side : {std::span(own), theirs}) {
    for (const RailAddress& rail : side) {
      if (rail.max_read_size != 0)
        peer->max_read_size = std::min(peer->max_read_size, rail.max_read_size);
    }
  }
  peer->Review();
  return peer;
}

ReadPeer::Paths ReadPeer::MakeWidePaths(const RdmaFabric& fabric,
                                        std::span<const RailAddress> theirs) {
  const std::vector<RailAddress> own = fabric.DescribeRails();
  const std::vector<uint8_t> local = Capable(own, theirs);
  const std::vector<uint8_t> remote = Capable(theirs, own);
  Paths paths;
  // Going round both lists together uses each rail equally.
  for (size_t i = 0; i < std::lcm(local.size(), remote.size()); ++i) {
    AddPath(paths, {local[i % local.size()], remote[i % remote.size()]}, /*spare=*/false);
  }
  // That gives each rail one path if the numbers are equal, so neighbours stand in for each other.
  for (size_t i = 0; local.size() == remote.size() && i < local.size(); i += 2) {
    const size_t neighbour = (i + 1) % local.size();
    AddPath(paths, {local[i], remote[neighbour]}, /*spare=*/true);
    AddPath(paths, {local[neighbour], remote[i]}, /*spare=*/true);
  }
  // The near paths serve where a device refuses.
  MakeHandles(fabric, theirs, paths).IgnoreError();
  return paths;
}

void ReadPeer::AddWidePaths(Paths wide) {
  const size_t near_count = paths.size();
  for (const auto& path : paths) path->spare = true;
  for (auto& path : wide) {
    const auto near =
        std::ranges::find(paths.begin(), paths.begin() + near_count, path->rails, &ReadPath::rails);
    if (near == paths.begin() + near_count) {
      paths.push_back(std::move(path));
    } else {
      (*near)->spare = path->spare;
    }
  }
  Review();
  // So that many readers of one source do not all begin on its first rail.
  next_ = RandomId() % std::max<size_t>(in_turn_.size(), 1);
}

void ReadPeer::Review() {
  RailMask used = 0;
  RailMask ours_down = 0;
  RailMask theirs_down = 0;
  size_t usual = 0;
  for (const auto& path : paths) {
    if (path->spare) continue;
    ++usual;
    used |= BitOf(path->rails.ours);
    if (path->down_since == 0) continue;
    ours_down |= BitOf(path->rails.ours);
    theirs_down |= BitOf(path->rails.theirs);
  }
  in_turn_.clear();
  for (const auto& path : paths) {
    if (!path->spare || HasRail(ours_down, path->rails.ours) ||
        HasRail(theirs_down, path->rails.theirs)) {
      in_turn_.push_back(path.get());
    }
  }
  if (next_ >= in_turn_.size()) next_ = 0;
  paths_per_rail_ = used == 0 ? 1 : usual / std::popcount(used);
}

inline const ReadRail* ReadPeer::RailFor(const ReadPath& path, const ReadSegment& segment,
                                         Instant now) const {
  const ReadRail* const rail = ours->at(path.rails.ours);
  const bool usable = rail != nullptr && HasRail(segment.source->rails, path.rails.theirs) &&
                      HasRail(segment.destination->rails(), path.rails.ours) &&
                      (!rail->borrowed || rail->device->IsLeftIdle(now));
  return usable ? rail : nullptr;
}

inline bool ReadPeer::HasRoom(const ReadPath& path, const ReadRail& rail,
                              const RdmaReaderOptions& options) const {
  if (rail.state != ReadRail::State::kReady || rail.in_flight == rail.depth) return false;
  if (path.in_flight == 0 || path.rest != Duration::zero()) return path.in_flight == 0;
  const uint32_t window = std::max(1U, options.pieces_per_rail / paths_per_rail_);
  // Short pieces may exceed the window's count, but leave half of the rail to other peers.
  return path.in_flight < window ||
         (path.bytes_in_flight <= uint64_t{window - 1} * options.piece_size &&
          rail.in_flight < rail.depth / 2);
}

ReadPath* ReadPeer::NextPath(const ReadSegment& segment, const RdmaReaderOptions& options,
                             Instant now, Instant& next_chance) {
  bool any_works = false;
  const auto takes = [&](const ReadPath& path) {
    const ReadRail* const rail = RailFor(path, segment, now);
    if (rail == nullptr) return false;
    any_works |= path.down_since == 0 && rail->state != ReadRail::State::kLost;
    if (!HasRoom(path, *rail, options)) return false;
    if (path.rests_until > now) next_chance = std::min(next_chance, path.rests_until);
    return path.rests_until <= now;
  };
  for (size_t left = in_turn_.size(); left != 0; --left) {
    ReadPath* const path = in_turn_[next_];
    if (++next_ == in_turn_.size()) next_ = 0;
    if (takes(*path)) return path;
  }
  if (any_works) return nullptr;
  const auto spare = std::ranges::find_if(paths, [&](const auto& path) { return takes(*path); });
  return spare != paths.end() ? spare->get() : nullptr;
}

bool ReadPeer::HasHope(const Read& read, const ReadSegment& segment, Instant now) const {
  return std::ranges::any_of(paths, [&](const auto& path) {
    const ReadRail* const rail = RailFor(*path, segment, now);
    if (rail == nullptr || rail->state == ReadRail::State::kLost) return false;
    return path->down_since == 0 ||
           (path->down_since <= read.started_at && path->rests_until <= now);
  });
}

bool ReadPeer::Update(std::span<const RailAddress> theirs) {
  if (theirs.size() != rails.size()) return false;
  for (size_t i = 0; i < rails.size(); ++i) {
    RailAddress same_device = theirs[i];
    same_device.queue_pair = rails[i].queue_pair;
    same_device.qkey = rails[i].qkey;
    if (same_device != rails[i] || !CheckRailAddress(fabric()->device(0).info(), theirs[i]).ok()) {
      return false;
    }
  }
  for (const auto& path : paths) {
    if (theirs[path->rails.theirs] == rails[path->rails.theirs]) continue;
    ++path->epoch;
    path->rest = Duration::zero();
    path->rests_until = Instant();
    path->down_since = 0;
  }
  rails.assign(theirs.begin(), theirs.end());
  Review();
  return true;
}

}  // namespace weft
