// The bytes of the Copier's jobs: where they lie, whose share they use, and copying them.
#include <algorithm>

#include "dataplane/gateway/bulk/copier.h"

namespace weft::gateway {
namespace {

// Tens of microseconds of copying, after which everything else gets its turn.
constexpr uint64_t kLocalTurn = 256 * kKiB;
constexpr uint64_t kContendedLocalTurn = 64 * kKiB;
// What a small copy is charged.
constexpr size_t kLeastLocalCharge = 1 * kKiB;

}  // namespace

Memory Copier::LocalMemory(const Job& job, uint64_t offset, uint64_t length) {
  // Launch checked the whole range, so once this holds the sum cannot overflow.
  if (!RangeFits(offset, length, job.remote.length)) return {ErrorCode::kOutOfRange};
  offset += job.local_offset;
  const FabricId fabric = job.peer->fabric().id;
  if (job.kind == Job::Kind::kPush) {
    return job.uplink == nullptr
               ? regions_.ForReading(fabric, job.local_key, offset, length)
               : regions_.InLoan(fabric, job.uplink->layout(), job.uplink->staging(), job.local_key,
                                 offset, length);
  }
  return job.uplink != nullptr && job.local_key == kStagingKey
             ? RegionTable::InStaging(job.uplink->staging(), offset, length)
             : targets_.Resolve(*job.peer, {job.grantor, job.local_key, offset, length},
                                Access::kWrite);
}

ErrorCode Copier::OnPullData(RequestId id, const PullData& data) {
  const Job* job = Find(id);
  if (job == nullptr) return ErrorCode::kCancelled;
  const Memory to = LocalMemory(*job, 0, job->remote.length);
  pacer_.OnSettled(id, data.size);
  return to.ok() ? regions_.Touch(to, [&] { data.CopyTo(to.data); }) : to.error;
}

void Copier::OnPullDone(RequestId id, ErrorCode error) {
  Job* job = Find(id);
  if (job == nullptr) return;
  // A burst is read just after its check, when the grant may have expired. So the bytes count only
  // if an empty pull then finds the grant still valid.
  if (error == ErrorCode::kOk && job->reads_grant() && job->remote.length != 0 &&
      !std::exchange(job->confirming, true)) {
    if (job->peer->StartPull(id, {job->remote.name, job->remote.offset, 0})) return;
    error = ErrorCode::kTryAgain;
  }
  Finish(id, Vetted(error));
}

ErrorCode Copier::CheckDestination(RequestId id) {
  const Job* job = Find(id);
  if (job == nullptr) return ErrorCode::kCancelled;
  const Memory to = LocalMemory(*job, 0, job->remote.length);
  return to.ok() ? regions_.CheckPresent(to, job->remote.length) : to.error;
}

void Copier::OnReadDone(RequestId id, ErrorCode error) {
  if (Find(id) == nullptr) return;
  Finish(id, error == ErrorCode::kOk ? CheckDestination(id) : Vetted(error));
}

Exposure Copier::Expose(const PeerGateway& peer, const PullSource& source) {
  Exposure exposure = ExposureOf(ResolveSource(peer, source), OwnerOf(peer, source));
  exposure.lasting |= source.name[0] == kRegionSource;  // The peer has the region's key.
  return exposure;
}

Memory Copier::ResolveSource(const PeerGateway& peer, const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  if (owner == kPushSource) {
    const Job* job = Find(key);
    if (job == nullptr || job->peer != &peer || job->kind != Job::Kind::kPush || job->cancelled) {
      return {ErrorCode::kCancelled};
    }
    return LocalMemory(*job, source.offset, source.length);
  }
  const Memory memory =
      targets_.Resolve(peer, {owner, key, source.offset, source.length}, Access::kRead);
  // Senders withdraw offers in the ordinary course of things.
  if (owner == kRegionSource || IsGrantKey(key))
    targets_.CountRefusal(peer, pull, owner, memory.error);
  return memory;
}

Uplink* Copier::OwnerOf(const PeerGateway& peer, const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  if (owner == kRegionSource) return nullptr;
  if (owner != kPushSource) return uplinks_.Find(peer.fabric().id, owner);
  const Job* job = Find(key);
  return job == nullptr ? nullptr : job->uplink;
}

void Copier::OnSourceRead(const PeerGateway& peer, const PullSource& source, uint64_t bytes) {
  Uplink* uplink = OwnerOf(peer, source);
  if (uplink != nullptr) uplink->stats.bytes_sent += bytes;
  if (peer.is_local()) return;
  if (uplink != nullptr) {
    uplink->share()->Count(Direction::kSent, bytes);
  } else if (const SharePtr share = ShareOfSource(peer, source)) {
    share->Count(Direction::kSent, bytes);
  }
}

SharePtr Copier::ShareOfSource(const PeerGateway& peer, const PullSource& source) {
  // Checked first, or whoever could name a domain's endpoint could spend its cap.
  const Memory memory = ResolveSource(peer, source);
  if (!memory.ok()) return nullptr;
  const Uplink* owner = OwnerOf(peer, source);
  return owner != nullptr ? owner->share() : memory.region->share;
}

const SharePtr& Copier::PayerOf(const Job& job, const Memory& local) {
  if (job.uplink != nullptr) return job.uplink->share();
  // Within the node, a write counts against the writer, not against the domain that it writes to.
  if (job.origin == Job::Origin::kPeer && job.peer->is_local()) {
    if (const Job* push = Find(job.request)) return push->share;
  }
  return local.region->share;
}

uint64_t Copier::AllowPull(RequestId id, uint64_t wanted, uint64_t rest) {
  const Job* job = Find(id);
  return job == nullptr ? wanted
                        : pacer_.Allow(id, *job->peer, job->share, job->remote, wanted, rest);
}

void Copier::QueueLocalPull(RequestId id, const SharePtr& domain) {
  const auto [entry, added] = local_lanes_.try_emplace(domain.get(), domain);
  LocalLane& lane = entry->second;
  if (added)
    lane.queue_entry.serve = [this, &lane](Instant /*now*/, uint64_t most) {
      return ServeLocalLane(lane, most);
    };
  lane.pulls.push_back(id);
  local_queue_.Add(lane.queue_entry);
}

uint64_t Copier::ServeLocalLane(LocalLane& lane, uint64_t most) {
  most = std::min(most, local_queue_.IsContended(Now()) ? kContendedLocalTurn : kLocalTurn);
  uint64_t spent = 0;
  while (spent < most && !lane.pulls.empty()) {
    const RequestId id = lane.pulls.front();
    lane.pulls.pop_front();
    if (Find(id) == nullptr) continue;
    const size_t size = CopyLocalPiece(id, most);
    lane.queue_entry.domain()->Count(Direction::kLocal, size);
    spent += std::max(size, kLeastLocalCharge);
    if (Find(id) != nullptr) lane.pulls.push_back(id);
  }
  if (lane.pulls.empty()) {
    local_lanes_.erase(lane.queue_entry.domain().get());
  } else {
    local_queue_.Add(lane.queue_entry);
  }
  return spent;
}

size_t Copier::CopyLocalPiece(RequestId id, size_t most) {
  Job* job = Find(id);
  if (job == nullptr) return 0;
  const uint64_t length = job->remote.length;
  const Memory from = ResolveSource(*job->peer, job->remote);
  const Memory to = LocalMemory(*job, 0, length);
  if (!from.ok() || !to.ok()) {
    Finish(id, from.ok() ? to.error : from.error);
    return 0;
  }
  const size_t size = std::min<uint64_t>(most, length - job->copied);
  // Pieces go from the end where they would otherwise overwrite what has yet to be read.
  const bool backwards = to.region == from.region && to.data > from.data &&
                         static_cast<uint64_t>(to.data - from.data) < length;
  const uint64_t offset = backwards ? length - job->copied - size : job->copied;
  ErrorCode error = regions_.Copy(to, from, offset, size);
  if (error == ErrorCode::kOk && job->reads_grant()) {
    error = ResolveSource(*job->peer, job->remote).error;  // It may have expired meanwhile.
  }
  OnSourceRead(*job->peer, job->remote, size);
  job->copied += size;
  if (error != ErrorCode::kOk || job->copied == length) Finish(id, error);
  return size;
}

}  // namespace weft::gateway
