#include "dataplane/link/rdma/read_peer.h"

#include <algorithm>
#include <numeric>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

// The rails of `side` that can read from some rail of `other`.
std::vector<size_t> Capable(std::span<const RailAddress> side, std::span<const RailAddress> other) {
  std::vector<size_t> rails;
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

bool HasKeys(const Read& read, const ReadPath& path) {
  return (read.request.source.rails >> path.remote_rail & 1) != 0 &&
         (read.request.destination->rails() >> path.rail->index & 1) != 0;
}

}  // namespace

Result<std::shared_ptr<ReadPeer>> ReadPeer::Connect(
    std::shared_ptr<RdmaFabric> fabric, std::span<const std::shared_ptr<ProtectionDomain>> domains,
    std::span<const RailAddress> theirs) {
  if (theirs.size() > kMaxRails) {
    return Status(ErrorCode::kProtocolError,
                  Concat("the peer has more than ", kMaxRails, " rails"));
  }
  const std::vector<RailAddress> ours = fabric->DescribeRails();
  const std::vector<size_t> local = Capable(ours, theirs);
  const std::vector<size_t> remote = Capable(theirs, ours);
  if (local.empty()) return WhyNoReads(ours, theirs);

  auto peer = std::make_shared<ReadPeer>();
  peer->fabric = std::move(fabric);
  peer->rails.assign(theirs.begin(), theirs.end());
  // Going round both lists together uses each rail equally, and gives the peer the same pairs, so
  // that it holds the address handles that our reads need.
  const size_t pairs = std::lcm(local.size(), remote.size());
  Status failure;
  for (size_t i = 0; i < pairs; ++i) {
    const size_t from = local[i % local.size()];
    const size_t to = remote[i % remote.size()];
    if (!CanRead(ours[from], theirs[to])) continue;
    WEFT_RETURN_IF_ERROR(CheckRailAddress(domains[from]->info(), theirs[to]));
    Result<AddressHandle> handle = domains[from]->AddressOf(theirs[to]);
    if (!handle.ok()) {
      failure = handle.status();
      continue;
    }
    peer->paths.push_back({peer->fabric->read_rail(from), to, *std::move(handle)});
    peer->max_read_size =
        std::min({peer->max_read_size, ours[from].max_read_size, theirs[to].max_read_size});
  }
  if (peer->paths.empty()) return failure.ok() ? WhyNoReads(ours, theirs) : failure;
  peer->paths_per_rail_ = pairs / local.size();
  // So that many readers of one source do not all begin on its first rail.
  peer->next_path_ = RandomId() % peer->paths.size();
  return peer;
}

ReadPath* ReadPeer::NextPath(const Read& read, uint32_t pieces_per_rail, uint32_t piece_size,
                             Instant now, Instant& next_chance) {
  const uint32_t window = std::max(1U, pieces_per_rail / paths_per_rail_);
  for (size_t tried = 0; tried < paths.size(); ++tried) {
    ReadPath& path = paths[next_path_];
    if (++next_path_ == paths.size()) next_path_ = 0;
    const ReadRail& rail = *path.rail;
    // Short pieces may exceed the window's count, but leave half of the rail to other peers.
    const bool has_room = path.in_flight < window ||
                          (path.bytes_in_flight + piece_size <= uint64_t{window} * piece_size &&
                           rail.in_poller < rail.depth / 2);
    if (!(path.rest == Duration::zero() ? has_room : path.in_flight == 0) ||
        rail.state != ReadRail::State::kReady || rail.in_poller == rail.depth ||
        !HasKeys(read, path)) {
      continue;
    }
    if (path.rests_until <= now) return &path;
    next_chance = std::min(next_chance, path.rests_until);
  }
  return nullptr;
}

bool ReadPeer::HasHope(const Read& read, Instant now) const {
  return std::ranges::any_of(paths, [&](const ReadPath& path) {
    if (!HasKeys(read, path) || path.rail->state == ReadRail::State::kLost) return false;
    return path.down_since == 0 || (path.down_since <= read.started_at && path.rests_until <= now);
  });
}

bool ReadPeer::Update(std::span<const RailAddress> theirs) {
  if (theirs.size() != rails.size()) return false;
  for (size_t i = 0; i < rails.size(); ++i) {
    RailAddress same_device = theirs[i];
    same_device.queue_pair = rails[i].queue_pair;
    same_device.qkey = rails[i].qkey;
    if (same_device != rails[i]) return false;
  }
  for (const ReadPath& path : paths) {
    if (!CheckRailAddress(path.rail->device->info(), theirs[path.remote_rail]).ok()) return false;
  }
  for (ReadPath& path : paths) {
    if (theirs[path.remote_rail] == rails[path.remote_rail]) continue;
    ++path.epoch;
    path.rest = Duration::zero();
    path.rests_until = Instant();
    path.down_since = 0;
  }
  rails.assign(theirs.begin(), theirs.end());
  return true;
}

}  // namespace weft
